apiVersion: v1
kind: ServiceAccount
metadata:
  name: agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platform
  labels: {test: platform}
aggregationRule:
  clusterRoleSelectors: [{matchLabels: {platform.test/aggregate: 'true'}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: platform:rules
  labels: {test: platform, platform.test/aggregate: 'true'}
rules:
  - {apiGroups: [platform.test], resources: [rules], verbs: [get{{ if .Values.upgraded }}, list{{ end }}]}
  - {nonResourceURLs: [/metrics], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: platform
  labels: {test: platform}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: platform}
subjects:
  - {kind: ServiceAccount, name: agent, namespace: {{ .Release.Namespace }}}
  {{- if not .Values.upgraded }}
  - {kind: Group, name: operators}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: agent
rules:
  - {apiGroups: [''], resources: [configmaps], resourceNames: [state], verbs: [get, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: agent
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: agent}
subjects: [{kind: ServiceAccount, name: agent}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: viewers
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: User, name: auditor}]
