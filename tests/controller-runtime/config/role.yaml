# As controller-gen would write it. Secrets are left out, so that reading one is denied.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: manager-role
rules:
  - apiGroups: [""]
    resources: [configmaps, pods, serviceaccounts]
    verbs: [list, watch, create, update, patch, deletecollection]
  - apiGroups: [""]
    resources: [pods/eviction, serviceaccounts/token]
    verbs: [create]
  - apiGroups: [apps, batch, comparison.wasmfleet.dev, scheduling.k8s.io]
    resources: [deployments, deployments/scale, deployments/status, jobs, priorityclasses, widgets, widgets/status]
    verbs: ["*"]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
