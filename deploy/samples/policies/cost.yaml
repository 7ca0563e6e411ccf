# For the hub. PickN prefers the members whose label cost is lowest.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: cost
spec:
  source: {builtin: example-policies}
  config:
    cost: {label: cost, weight: 100}
  policies:
    - {name: cost, point: fleet/scores}
