{{/* The KubeFleet APIs that the release serves, as a list. An engine serves none. */}}
{{- define "wasmfleet.fleetAPIs" -}}
{{- $apis := .Values.fleetAPI | default list -}}
{{- if kindIs "string" $apis }}{{ $apis = list $apis }}{{ end -}}
{{- if eq .Values.role "engine" -}}
  {{- if $apis }}{{ fail "fleetAPI needs role=hub or role=member" }}{{ end -}}
{{- else if not $apis -}}
  {{- $markers := ternary
    (list "cluster.kubernetes-fleet.io/v1beta1/MemberCluster" "fleet.azure.com/v1alpha1/MemberCluster")
    (list "placement.kubernetes-fleet.io/v1beta1/AppliedWork" "multicluster.x-k8s.io/v1alpha1/AppliedWork")
    (eq .Values.role "hub") -}}
  {{- range $markers -}}
    {{- if $.Capabilities.APIVersions.Has . }}{{ $apis = append $apis (index (splitList "/" .) 1) }}{{ end -}}
  {{- end -}}
  {{- $apis = $apis | default (list "v1alpha1") -}}
{{- end -}}
{{- toJson $apis -}}
{{- end -}}

{{/* The enabled Modules as the values describe them, by name: labels, annotations, spec, and a bundled one's CRDs. */}}
{{- define "wasmfleet.modules" -}}
{{- $bundled := .Files.Get "files/bundled.yaml" | replace "MEMBER_NAME" .Values.member.name | fromYaml -}}
{{- $narrowing := .Files.Get "files/narrowing.yaml" | fromYaml -}}
{{- $apis := include "wasmfleet.fleetAPIs" . | fromJsonArray -}}
{{- $presets := list .Values.role -}}
{{- if .Values.member.acceptModules -}}
  {{- if not (and (eq .Values.role "member") (has "v1beta1" $apis)) -}}
    {{- fail "member.acceptModules needs role=member and fleetAPI=v1beta1" -}}
  {{- end -}}
  {{- $presets = append $presets "modules" -}}
{{- end -}}
{{- $modules := dict -}}
{{- range $name := keys $bundled .Values.modules | uniq -}}
  {{- $base := get $bundled $name | default dict -}}
  {{- $given := get $.Values.modules $name | default dict | deepCopy -}}
  {{- $isServed := or (not $base.fleetAPI) (has $base.fleetAPI $apis) -}}
  {{- if dig "enabled" (or (not $base) (and (has $base.preset $presets) $isServed)) $given -}}
    {{- if not (or $base $given.source) -}}
      {{- fail (printf "modules.%s needs a source, as it is none of the bundled %s" $name (keys $bundled | sortAlpha | join ", ")) -}}
    {{- end -}}
    {{- if and (eq (dig "preset" "" $base) "member") (ne $.Values.role "member") -}}
      {{- fail (printf "modules.%s needs role=member" $name) -}}
    {{- end -}}
    {{- if and (eq (dig "preset" "" $base) "modules") (not $.Values.member.acceptModules) -}}
      {{- fail (printf "modules.%s needs member.acceptModules" $name) -}}
    {{- end -}}
    {{- $spec := $base.spec | default dict -}}
    {{- range $setting, $change := $base.bySetting -}}
      {{- if eq (toJson (get ($given.config | default dict) $setting)) (toJson $change.value) -}}
        {{- $_ := set $spec "permissions" (concat $spec.permissions $change.permissions) -}}
        {{- $policies := concat ($spec.policies | default list) $change.attached -}}
        {{- range $change.detached }}{{ $policies = without $policies . }}{{ end -}}
        {{- if $policies }}{{ $_ := set $spec "policies" $policies }}{{ end -}}
      {{- end -}}
    {{- end -}}
    {{- if hasKey $narrowing $name -}}
      {{- include "wasmfleet.narrow" (list $ (get $narrowing $name) $spec) -}}
    {{- end -}}
    {{- range $field, $value := omit $given "enabled" "labels" "annotations" "config" -}}
      {{- $_ := set $spec $field $value -}}
    {{- end -}}
    {{- $config := $spec.config | default dict -}}
    {{- range $key, $value := $given.config -}}
      {{- $_ := set $config $key $value -}}
    {{- end -}}
    {{- if eq $name "fleet-guard-rail" -}}
      {{- /* Or the host could not upgrade the fleet's CRDs. */ -}}
      {{- $host := printf "system:serviceaccount:%s:%s" $.Release.Namespace (include "wasmfleet.serviceAccount" $) -}}
      {{- $_ := set $config "whitelistedUsers" (append ($config.whitelistedUsers | default list) $host | uniq) -}}
    {{- end -}}
    {{- if $config }}{{ $_ := set $spec "config" $config }}{{ end -}}
    {{- $_ := set $modules $name (dict "labels" $given.labels "annotations" $given.annotations "spec" $spec "crds" $base.crds) -}}
  {{- end -}}
{{- end -}}
{{- toJson $modules -}}
{{- end -}}

{{/* Takes the root, a module's entry in narrowing.yaml, and its spec. Replaces its wildcards with placement.kinds. */}}
{{- define "wasmfleet.narrow" -}}
{{- $kinds := (first .).Values.placement.kinds -}}
{{- $module := index . 1 -}}
{{- $spec := last . -}}
{{- $rbac := "rbac.authorization.k8s.io" -}}
{{- $placesRBAC := not $kinds -}}
{{- if $kinds -}}
  {{- $resources := $module.ownResources | default dict -}}
  {{- $apis := list -}}
  {{- range prepend $kinds (dict "apiVersion" "v1" "kind" "Namespace" "resource" "namespaces") -}}
    {{- $group := regexReplaceAll "/?[^/]+$" .apiVersion "" -}}
    {{- /* Endpoints are placed only if no Service has their name. */ -}}
    {{- $needed := ternary (list .resource "services") (list .resource) (and (eq $module.job "select") (eq .resource "endpoints")) -}}
    {{- $_ := set $resources $group (concat (get $resources $group | default list) $needed | uniq) -}}
    {{- $apis = append $apis (printf "%s/%s" .apiVersion .kind) -}}
  {{- end -}}
  {{- $rules := list -}}
  {{- range $rule := $spec.permissions -}}
    {{- /* A wildcard is "*", or has a subresource after that. */ -}}
    {{- $resource := $rule.resources | default (list "") | first -}}
    {{- if hasPrefix "*" $resource -}}
      {{- range $group, $plurals := $resources -}}
        {{- $names := list -}}
        {{- range $plurals }}{{ $names = append $names (replace "*" . $resource) }}{{ end -}}
        {{- $rules = append $rules (dict "apiGroups" (list $group) "resources" $names "verbs" $rule.verbs) -}}
      {{- end -}}
    {{- else -}}
      {{- $rules = append $rules $rule -}}
    {{- end -}}
  {{- end -}}
  {{- $_ := set $spec "permissions" $rules -}}
  {{- if eq $module.job "select" -}}
    {{- $_ := set $spec "config" (dict "allowedPropagatingAPIs" (concat $apis ($module.alsoAllowed | default list) | uniq)) -}}
  {{- end -}}
  {{- $placesRBAC = hasKey $resources $rbac -}}
{{- end -}}
{{- if and $placesRBAC (eq $module.job "apply") -}}
  {{- /* The API server refuses a role or a binding that grants more than its writer has. */ -}}
  {{- $rule := dict "apiGroups" (list $rbac) "resources" (list "roles" "clusterroles") "verbs" (list "bind" "escalate") -}}
  {{- $_ := set $spec "permissions" (append $spec.permissions $rule | uniq) -}}
{{- end -}}
{{- end -}}

{{/* Takes the root and a name. The Module in the cluster, which only an upgrade can see. */}}
{{- define "wasmfleet.live" -}}
{{- $root := first . -}}
{{- if and $root.Release.IsUpgrade ($root.Capabilities.APIVersions.Has "wasmfleet.dev/v1alpha1/Module") -}}
{{- lookup "wasmfleet.dev/v1alpha1" "Module" "" (last .) | toJson -}}
{{- else -}}
{}
{{- end -}}
{{- end -}}

{{/*
Takes the root, a name and a spec. Returns the spec to apply, the hashes of the given one, and the fields that are kept.

Server-side apply would refuse the whole upgrade over one field that `wasmfleet deploy` or kubectl has changed. So a
field keeps its live value for as long as the values give what they gave the last time.
*/}}
{{- define "wasmfleet.withEdits" -}}
{{- $root := first . -}}
{{- $spec := last . | deepCopy -}}
{{- $live := include "wasmfleet.live" (initial .) | fromJson -}}
{{- $before := dig "metadata" "annotations" "wasmfleet.dev/rendered" "{}" $live | fromJson -}}
{{- $hashes := dict -}}
{{- $kept := list -}}
{{- range $field, $value := last . -}}
  {{- $hash := toJson $value | sha256sum | trunc 12 -}}
  {{- $_ := set $hashes $field $hash -}}
  {{- if and $root.Values.keepEdits (eq (get $before $field) $hash) (ne (toJson (get $live.spec $field)) (toJson $value)) -}}
    {{- $kept = append $kept $field -}}
    {{- $_ := unset $spec $field -}}
    {{- if hasKey $live.spec $field }}{{ $_ := set $spec $field (get $live.spec $field) }}{{ end -}}
  {{- end -}}
{{- end -}}
{{- dict "spec" $spec "hashes" $hashes "kept" $kept | toJson -}}
{{- end -}}
