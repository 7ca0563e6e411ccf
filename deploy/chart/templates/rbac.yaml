{{- if .Values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "wasmfleet.serviceAccount" . | quote }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "wasmfleet.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}

{{- if .Values.rbac.create }}
{{- range $namespace, $rules := include "wasmfleet.rules" . | fromJson }}
{{- include "wasmfleet.grant" (list $ (include "wasmfleet.roleName" $) $namespace $rules) }}
{{- end }}

{{- /* Named after the Lease, so that Helm refuses a second release that would wait for it for ever. */}}
{{- $leases := include "wasmfleet.leases" . | fromJson }}
{{- $name := printf "wasmfleet:lease:%s:%s" $leases.namespace (first $leases.ids) }}
{{- $rules := list
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "create"))
  (dict "apiGroups" (list "coordination.k8s.io") "resources" (list "leases") "verbs" (list "get" "update") "resourceNames" $leases.ids) }}
{{- if has $leases.namespace (list .Release.Namespace "kube-system") }}
{{- include "wasmfleet.grant" (list . $name $leases.namespace $rules) }}
{{- else }}
{{- /* A Role needs its namespace, and one that the chart made would be deleted with it. So the host makes it. */}}
{{- $rules = append $rules (dict "apiGroups" (list "") "resources" (list "namespaces") "verbs" (list "create")) }}
{{- include "wasmfleet.grant" (list . $name "" $rules) }}
{{- end }}
{{- end }}
