apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: db
spec:
  serviceName: db
  replicas: {{ if .Values.upgraded }}2{{ else }}1{{ end }}
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: db}
  template:
    metadata:
      labels: {app: db}
    spec:
      containers:
        - name: db
          image: db:{{ if .Values.upgraded }}2{{ else }}1{{ end }}
          volumeMounts: [{name: data, mountPath: /data}]
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        storageClassName: datastore-data
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: 1Gi}}
---
apiVersion: v1
kind: Service
metadata:
  name: db
spec:
  clusterIP: None
  selector: {app: db}
  ports: [{port: 5432}]
---
# Too large for a record of what was applied. The upgrade drops a key.
apiVersion: v1
kind: Secret
metadata:
  name: seed
data:
  dump: {{ repeat 300000 (ternary "b" "a" .Values.upgraded) | b64enc }}
  {{- if not .Values.upgraded }}
  password: {{ b64enc "old" }}
  {{- end }}
