{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "wasmfleet.metadata" (list . "" .Values.serviceMonitor.labels) | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "wasmfleet.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - {port: metrics, interval: {{ .Values.serviceMonitor.interval }}}
{{- end }}

{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "wasmfleet.metadata" (list . "" .Values.prometheusRule.labels) | nindent 2 }}
spec:
  {{- .Files.Get "files/alerts.yaml" | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "wasmfleet.metadata" (list . "-dashboard" .Values.dashboard.labels) | nindent 2 }}
data:
  wasmfleet.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
