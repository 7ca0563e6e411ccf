{{- /* The webhook's is there before any Module needs it, so that `wasmfleet deploy` can attach an admission policy. */}}
{{- range $name, $port := dict "metrics" 8080 "webhook" 443 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "wasmfleet.metadata" (list $ (printf "-%s" $name) (dict "app.kubernetes.io/component" $name)) | nindent 2 }}
spec:
  selector:
    {{- include "wasmfleet.selector" $ | nindent 4 }}
  ports:
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
{{- end }}
