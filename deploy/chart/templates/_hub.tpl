{{/* A member's kubeconfig for a hub that is given by its server. It only names the files that hold the credentials. */}}
{{- define "wasmfleet.hubKubeconfig" -}}
{{- $hub := .Values.member.hub -}}
{{- if eq (empty $hub.tokenFile) (empty $hub.clientCertificateSecret) -}}
  {{- fail "member.hub.server needs one of member.hub.tokenFile and member.hub.clientCertificateSecret" -}}
{{- end -}}
apiVersion: v1
kind: Config
current-context: hub
contexts:
  - {name: hub, context: {cluster: hub, user: member}}
clusters:
  - name: hub
    cluster:
      server: {{ quote $hub.server }}
      {{- if $hub.insecureSkipTLSVerify }}
      {{- if $hub.caBundle }}{{ fail "member.hub takes a caBundle or insecureSkipTLSVerify, and not both" }}{{ end }}
      insecure-skip-tls-verify: true
      {{- else if $hub.caBundle }}
      certificate-authority-data: {{ b64enc $hub.caBundle }}
      {{- end }}
users:
  - name: member
    user:
      {{- if $hub.tokenFile }}
      tokenFile: {{ quote $hub.tokenFile }}
      {{- else }}
      client-certificate: /etc/wasmfleet/hub-client/tls.crt
      client-key: /etc/wasmfleet/hub-client/tls.key
      {{- end }}
{{- end -}}

{{/* What a member's Pod has for reaching its hub: volumes, the host's mounts, and perhaps a sidecar. */}}
{{- define "wasmfleet.hubAccess" -}}
{{- $hub := .Values.member.hub -}}
{{- if not .Values.member.name }}{{ fail "role=member needs member.name" }}{{ end -}}
{{- if and (not $hub.server) (or $hub.tokenFile $hub.clientCertificateSecret $hub.caBundle $hub.insecureSkipTLSVerify (not $hub.kubeconfigSecret)) -}}
  {{- fail "member.hub needs either a server, or a kubeconfigSecret and no other credentials" -}}
{{- end -}}
{{- if and $hub.tokenSidecar (not $hub.tokenFile) }}{{ fail "member.hub.tokenSidecar needs member.hub.tokenFile" }}{{ end -}}
volumes:
  - name: hub
    {{- if $hub.server }}
    configMap: {name: {{ include "wasmfleet.name" . }}-hub}
    {{- else }}
    secret: {secretName: {{ quote $hub.kubeconfigSecret }}}
    {{- end }}
  {{- with $hub.clientCertificateSecret }}
  - {name: hub-client, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- if $hub.tokenSidecar }}
  - {name: hub-token, emptyDir: {medium: Memory, sizeLimit: 1Mi}}
  {{- end }}
mounts:
  - {name: hub, mountPath: /etc/wasmfleet/hub, readOnly: true}
  {{- if $hub.clientCertificateSecret }}
  - {name: hub-client, mountPath: /etc/wasmfleet/hub-client, readOnly: true}
  {{- end }}
  {{- if $hub.tokenSidecar }}
  - {name: hub-token, mountPath: {{ dir $hub.tokenFile | quote }}, readOnly: true}
{{- $sidecar := mergeOverwrite (dict "name" "hub-token" "securityContext" (deepCopy .Values.securityContext)) $hub.tokenSidecar }}
{{- $mount := dict "name" "hub-token" "mountPath" (dir $hub.tokenFile) }}
sidecar: {{ set $sidecar "volumeMounts" (append ($sidecar.volumeMounts | default list) $mount) | toJson }}
  {{- end }}
{{- end -}}
