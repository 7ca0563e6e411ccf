{{- if and (ne .Values.role "engine") (dig "enabled" true (.Values.crdGuard | default dict)) (.Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy") }}
{{- $name := printf "%s.%s-crd-guard" .Release.Namespace (include "wasmfleet.name" .) }}
{{- range .Files.Get "files/crd-guard.yaml" | replace "wasmfleet-crd-guard" $name | splitList "\n---\n" }}
{{- $object := fromYaml . }}
{{- $_ := set $object.metadata "labels" (include "wasmfleet.labels" $ | fromYaml) }}
{{- /* The CRDs and the workloads outlive the release, so their guard does too. */}}
{{- $_ := set $object.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
---
{{ toYaml $object }}
{{- end }}
{{- end }}
