{{- range $name, $module := include "wasmfleet.modules" . | fromJson }}
{{- $edited := include "wasmfleet.withEdits" (list $ $name $module.spec) | fromJson }}
---
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: {{ $name | quote }}
  labels:
    {{- include "wasmfleet.labels" $ | nindent 4 }}
    {{- with $.Values.class }}
    wasmfleet.dev/class: {{ quote . }}
    {{- end }}
    {{- with $module.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
  annotations:
    wasmfleet.dev/rendered: {{ toJson $edited.hashes | squote }}
    {{- with $module.annotations }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- toYaml $edited.spec | nindent 2 }}
{{- end }}
