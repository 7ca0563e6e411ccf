# For the hub. A placement with the annotation wasmfleet.dev/pick: "2" goes to two members.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: pick
spec:
  source: {builtin: example-policies}
  config:
    pick: {resource: cpu, minimum: 2}
  permissions:
    - {apiGroups: [fleet.azure.com], resources: [memberclusters], verbs: [list]}
    - {apiGroups: [cluster.kubernetes-fleet.io], resources: [memberclusters], verbs: [list]}
  policies:
    - {name: pick, point: fleet/clusters, order: 900}
