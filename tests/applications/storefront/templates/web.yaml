apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  {{- if .Values.upgraded }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  template:
    metadata:
      labels: {app: web}
    spec:
      serviceAccountName: web
      containers:
        - name: web
          image: web:{{ if .Values.upgraded }}2{{ else }}1{{ end }}
          ports: [{name: http, containerPort: 8080}]
          resources:
            requests: {cpu: 1000m, memory: 0.5Gi}
          env:
            {{- if .Values.upgraded }}
            - {name: ADDED, value: first}
            {{- else }}
            - {name: DROPPED, value: first}
            {{- end }}
            - {name: KEPT, value: <a&b>}
          volumeMounts: [{name: pages, mountPath: /pages}]
        {{- if not .Values.upgraded }}
        - {name: logger, image: logger:1}
        {{- end }}
      volumes:
        - name: pages
          {{- if .Values.upgraded }}
          emptyDir: {}
          {{- else }}
          configMap: {name: pages}
          {{- end }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: web
imagePullSecrets: [{name: registry}]
{{- if not .Values.upgraded }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: pages
data:
  index.html: <h1>Café</h1>
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: web
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}
  minReplicas: 2
  maxReplicas: {{ if .Values.upgraded }}20{{ else }}10{{ end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: web
spec:
  {{- if .Values.upgraded }}
  maxUnavailable: 25%
  selector:
    matchLabels: {app: web}
  {{- else }}
  minAvailable: 1
  selector:
    matchLabels: {app: web, track: stable}
  {{- end }}
