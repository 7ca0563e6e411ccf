apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: datastore-data
  labels: {test: datastore}
provisioner: example.com/disks
---
{{- range list "data" "backups" "archive" }}
apiVersion: v1
kind: PersistentVolume
metadata:
  name: datastore-{{ . }}
  labels: {test: datastore, upgraded: {{ quote $.Values.upgraded }}}
spec:
  storageClassName: datastore-{{ . }}
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  hostPath: {path: /srv/{{ . }}}
  {{- if eq . "archive" }}
  claimRef: {namespace: {{ $.Release.Namespace }}, name: archive-2026}
  {{- end }}
---
{{- end }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: backups
  labels: {upgraded: {{ quote .Values.upgraded }}}
spec:
  storageClassName: datastore-backups
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
# Bound by its author, and named like a StatefulSet's claim.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: archive-2026
spec:
  storageClassName: datastore-archive
  volumeName: datastore-archive
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
