{{- if .Values.podDisruptionBudget.enabled }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "wasmfleet.metadata" (list . "") | nindent 2 }}
spec:
  # Unlike minAvailable, this lets a node be drained when there is one replica.
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "wasmfleet.selector" . | nindent 6 }}
{{- end }}
