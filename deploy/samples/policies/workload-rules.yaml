# For any cluster. Only images from these registries are admitted, and new workloads get these labels.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: workload-rules
spec:
  source: {builtin: example-policies}
  config:
    allowedRegistries: [registry.example.com, docker.io/library]
    defaultLabels: {cost-centre: shared}
  policies:
    - name: default-labels
      point: admission
      webhook: {mutating: true}
      match:
        rules:
          - {apiGroups: [apps], resources: [deployments, statefulsets, daemonsets], verbs: [create]}
          - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [create]}
        namespaceSelector:
          matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]
    - name: allowed-registries
      point: admission
      match:
        rules:
          - {apiGroups: [''], resources: [pods, pods/ephemeralcontainers, replicationcontrollers], verbs: [create, update]}
          - {apiGroups: [apps], resources: [deployments, replicasets, statefulsets, daemonsets], verbs: [create, update]}
          - {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [create, update]}
        namespaceSelector:
          matchExpressions: [{key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}]
