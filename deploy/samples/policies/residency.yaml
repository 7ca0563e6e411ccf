# For the hub. A placement with this label goes only to members that have it with the same value.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: residency
spec:
  source: {builtin: example-policies}
  config:
    residency: {label: topology.kubernetes.io/region}
  policies:
    - {name: residency, point: fleet/clusters}
