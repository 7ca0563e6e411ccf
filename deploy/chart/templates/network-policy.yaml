{{- with .Values.networkPolicy }}
{{- if .enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "wasmfleet.metadata" (list $ "") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "wasmfleet.selector" $ | nindent 6 }}
  policyTypes: [Ingress{{ if .egress }}, Egress{{ end }}]
  ingress:
    {{- range $port, $peers := dict "metrics" .metricsFrom "webhook" .webhookFrom }}
    - ports: [{port: {{ $port }}}]
      {{- with $peers }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with .egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
