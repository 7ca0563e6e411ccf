{{- $leases := include "wasmfleet.leases" . | fromJson }}
{{- $hub := dict }}
{{- $annotations := deepCopy .Values.podAnnotations }}
{{- if eq .Values.role "member" }}
  {{- $hub = include "wasmfleet.hubAccess" . | fromYaml }}
  {{- if .Values.member.hub.server }}
    {{- $_ := set $annotations "wasmfleet.dev/hub-kubeconfig" (include "wasmfleet.hubKubeconfig" . | sha256sum) }}
  {{- end }}
{{- else if .Values.member.name }}
  {{- fail "member.name needs role=member" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "wasmfleet.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "wasmfleet.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "wasmfleet.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with $annotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "wasmfleet.serviceAccount" . | quote }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: wasmfleet
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --module-selector={{ with .Values.class }}wasmfleet.dev/class={{ . }}{{ else }}!wasmfleet.dev/class{{ end }}
            - --leader-elect
            - --leader-election-id={{ join "," $leases.ids }}
            - --leader-election-namespace={{ $leases.namespace }}
            - --leader-lease-duration={{ .Values.leaderElection.leaseDuration }}
            - --cache-dir=/var/cache/wasmfleet/compiled
            {{- /* To Kubernetes, a limit of zero is no limit. */}}
            {{- if regexMatch "^[0.]*[1-9]" (toString .Values.cache.sizeLimit) }}
            - --cache-size={{ .Values.cache.sizeLimit }}
            {{- end }}
            - --log-level={{ .Values.log.level }}
            - --log-format={{ .Values.log.format }}
            - --webhook-bind-address=:{{ .Values.webhook.port }}
            {{- with .Values.webhook.url }}
            - {{ printf "--webhook-url=%s" . | quote }}
            {{- else }}
            - --webhook-service={{ include "wasmfleet.name" . }}-webhook:443
            {{- end }}
            {{- with .Values.webhook.certificateSecret }}
            - --webhook-cert-secret={{ . }}
            {{- end }}
            {{- with .Values.otlpEndpoint }}
            - {{ printf "--otlp-endpoint=%s" . | quote }}
            {{- end }}
            {{- if $hub }}
            - --cluster=hub=/etc/wasmfleet/hub/kubeconfig
            {{- end }}
            {{- if .Values.member.acceptModules }}
            - --accept-modules
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            - {name: probes, containerPort: 8081}
            - {name: webhook, containerPort: {{ .Values.webhook.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: probes}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: probes}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: probes}
            periodSeconds: 5
            timeoutSeconds: 5
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          # The API server calls the webhook until it hears that the Pod is going.
          lifecycle:
            preStop: {sleep: {seconds: 5}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: cache, mountPath: /var/cache/wasmfleet}
            {{- with concat ($hub.mounts | default list) .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
        {{- with $hub.sidecar }}
        {{- list . | toYaml | nindent 8 }}
        {{- end }}
      volumes:
        - {name: cache, emptyDir: {sizeLimit: {{ .Values.cache.sizeLimit }}}}
        {{- with concat ($hub.volumes | default list) .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.spreadOver }}
      topologySpreadConstraints:
        {{- range . }}
        - topologyKey: {{ quote . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "wasmfleet.selector" $ | nindent 14 }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
