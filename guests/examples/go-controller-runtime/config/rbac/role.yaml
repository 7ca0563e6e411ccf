---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - create
  - get
  - list
  - update
  - watch
- apiGroups:
  - apps
  resources:
  - deployments
  verbs:
  - create
  - get
  - list
  - update
  - watch
- apiGroups:
  - events.k8s.io
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - web.example.com
  resources:
  - websites
  verbs:
  - get
  - list
  - update
  - watch
- apiGroups:
  - web.example.com
  resources:
  - websites/finalizers
  - websites/status
  verbs:
  - update
