apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: agent
spec:
  selector:
    matchLabels: {app: agent}
  template:
    metadata:
      labels: {app: agent}
    spec:
      serviceAccountName: agent
      priorityClassName: platform
      tolerations: [{operator: Exists}]
      containers:
        - name: agent
          image: agent:{{ if .Values.upgraded }}2{{ else }}1{{ end }}
          ports:
            - {name: dns, containerPort: 53, protocol: UDP}
            {{- if not .Values.upgraded }}
            - {name: dns-tcp, containerPort: 53}
            {{- end }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: platform
  labels: {test: platform}
value: 1000
---
apiVersion: platform.test/v1
kind: Rule
metadata:
  name: disk
spec:
  {{- if .Values.upgraded }}
  ratio: 0.75
  targets: [b]
  {{- else }}
  severity: high
  ratio: 0.9
  targets: [a, b]
  {{- end }}
---
apiVersion: v1
kind: ResourceQuota
metadata:
  name: platform
spec:
  hard:
    pods: {{ if .Values.upgraded }}200{{ else }}100{{ end }}
    {{- if not .Values.upgraded }}
    requests.memory: 1.5Ti
    {{- end }}
---
apiVersion: v1
kind: LimitRange
metadata:
  name: platform
spec:
  limits: [{type: Container, default: {memory: 256Mi}}]
