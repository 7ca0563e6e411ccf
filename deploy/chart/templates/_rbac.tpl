{{/*
Takes a revision. What the host needs in its own cluster to run it, as rules that may have `namespaces`.
It follows `host_rules` in the engine.
*/}}
{{- define "wasmfleet.rulesOf" -}}
{{- $granted := .permissions | default list -}}
{{- range .connections -}}
  {{- $secrets := merge (pick . "namespaces") (dict "apiGroups" (list "") "resources" (list "secrets") "verbs" (list "get")) -}}
  {{- /* A Role needs its namespace, and the bundled connection names two that may come later or never. */ -}}
  {{- if eq (toJson .namespaces) (list "fleet-system" "karmada-cluster" | toJson) }}{{ $_ := unset $secrets "namespaces" }}{{ end -}}
  {{- with .secretNames }}{{ $_ := set $secrets "resourceNames" . }}{{ end -}}
  {{- $granted = append $granted $secrets -}}
{{- end -}}
{{- range .http -}}
  {{- $keys := list .caSecretKeyRef -}}
  {{- range .headers }}{{ $keys = append $keys .secretKeyRef }}{{ end -}}
  {{- range compact $keys -}}
    {{- $granted = append $granted (dict "namespaces" (list .namespace) "apiGroups" (list "") "resources" (list "secrets") "resourceNames" (list .name) "verbs" (list "get")) -}}
  {{- end -}}
{{- end -}}
{{- $rules := list -}}
{{- range $rule := $granted -}}
  {{- if not (or .cluster .connection .points) -}}
    {{- $rules = append $rules $rule -}}
    {{- $watched := list -}}
    {{- range .resources }}{{ if not (contains "/" .) }}{{ $watched = append $watched . }}{{ end }}{{ end -}}
    {{- /* The cache is filled by a list and a watch, and a repeated Event is a patch. */ -}}
    {{- if and $watched (or (has "get" .verbs) (has "list" .verbs)) -}}
      {{- if eq (len $watched) (len .resources) -}}
        {{- $rules = append (initial $rules) (set (deepCopy $rule) "verbs" (concat .verbs (list "list" "watch") | uniq)) -}}
      {{- else -}}
        {{- $rules = append $rules (merge (dict "resources" $watched "verbs" (list "list" "watch")) $rule) -}}
      {{- end -}}
    {{- end -}}
    {{- if and (has "events" $watched) (has "" .apiGroups) (has "create" .verbs) -}}
      {{- $rules = append $rules (merge (dict "apiGroups" (list "") "resources" (list "events") "verbs" (list "patch")) $rule) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- toJson $rules -}}
{{- end -}}

{{/* All the host's rules but those for its Leases, by namespace. "" stands for the whole cluster. */}}
{{- define "wasmfleet.rules" -}}
{{- $own := .Files.Get "files/host-rules.yaml" | fromYaml -}}
{{- $rules := append $own.always (set $own.secrets "namespaces" (list .Release.Namespace)) -}}
{{- $crds := $own.updateCRDs.resourceNames -}}
{{- range $name, $module := include "wasmfleet.modules" . | fromJson -}}
  {{- $crds = concat $crds ($module.crds | default list) -}}
  {{- range list $module.spec $module.spec.candidate | compact -}}
    {{- $rules = concat $rules (include "wasmfleet.rulesOf" . | fromJsonArray) -}}
  {{- end -}}
  {{- /* The live ones too: the host has to remove the webhook of a policy that this upgrade detaches. */ -}}
  {{- $live := include "wasmfleet.live" (list $ $name) | fromJson -}}
  {{- range concat ($module.spec.policies | default list) (dig "spec" "policies" list $live) -}}
    {{- if eq .point "admission" }}{{ $rules = append $rules $own.webhooks }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- $update := set $own.updateCRDs "resourceNames" (uniq $crds) -}}
{{- $rules = append $rules (ternary (omit $update "resourceNames") $update .Values.rbac.updateAnyCRD) -}}
{{- $byNamespace := dict -}}
{{- range $rule := concat $rules .Values.rbac.extraRules -}}
  {{- range $rule.namespaces | default (list "") -}}
    {{- $_ := set $byNamespace . (append (get $byNamespace . | default list) (omit $rule "namespaces") | uniq) -}}
  {{- end -}}
{{- end -}}
{{- toJson $byNamespace -}}
{{- end -}}

{{/* Takes the root, a name, a namespace or "", and rules. A role with its binding. */}}
{{- define "wasmfleet.grant" -}}
{{- $root := first . -}}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 2)) -}}
{{- $metadata := dict "name" (index . 1) "labels" (include "wasmfleet.labels" $root | fromYaml) -}}
{{- with index . 2 }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- range last . }}
  - {{ toJson . }}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ quote $metadata.name }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "wasmfleet.serviceAccount" $root | quote }}
    namespace: {{ quote $root.Release.Namespace }}
{{- end -}}
