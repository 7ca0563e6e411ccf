{{- if and (eq .Values.role "member") .Values.member.hub.server }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasmfleet.metadata" (list . "-hub") | nindent 2 }}
data:
  kubeconfig: |
    {{- include "wasmfleet.hubKubeconfig" . | nindent 4 }}
{{- end }}
