{{/* Leaves room for a suffix within a Service's 63 characters. */}}
{{- define "wasmfleet.name" -}}
{{- $name := ternary .Release.Name (printf "%s-wasmfleet" .Release.Name) (contains "wasmfleet" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 53 | trimSuffix "-" -}}
{{- end -}}

{{/* Named after the class and not the release, so that Helm refuses a second release that would run the same Modules. */}}
{{- define "wasmfleet.roleName" -}}
{{- list "wasmfleet:host" .Values.class | compact | join ":" -}}
{{- end -}}

{{- define "wasmfleet.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (include "wasmfleet.name" .) -}}
{{- end -}}

{{- define "wasmfleet.selector" -}}
app.kubernetes.io/name: wasmfleet
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "wasmfleet.labels" -}}
{{ include "wasmfleet.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- with .Values.commonLabels }}
{{ toYaml . }}
{{- end }}
{{- end -}}

{{/* Takes the root, a suffix for the name, and perhaps more labels. */}}
{{- define "wasmfleet.metadata" -}}
{{- $root := first . -}}
name: {{ include "wasmfleet.name" $root }}{{ index . 1 }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "wasmfleet.labels" $root | nindent 2 }}
  {{- range slice . 2 | compact }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end -}}

{{/* A hub and a member take KubeFleet's Leases, so that its agents and ours never run together. */}}
{{- define "wasmfleet.leases" -}}
{{- $own := dict "namespace" .Release.Namespace "names" (list (include "wasmfleet.name" .)) -}}
{{- $leases := get (.Files.Get "files/leases.yaml" | fromYaml) .Values.role | default $own -}}
{{- with .Values.leaderElection -}}
{{- dict "namespace" (.namespace | default $leases.namespace) "ids" (.ids | default $leases.names) | toJson -}}
{{- end -}}
{{- end -}}
