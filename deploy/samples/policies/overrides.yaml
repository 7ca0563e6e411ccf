# For the hub. Members with these labels get their own registry and replica count.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: overrides
spec:
  source: {builtin: example-policies}
  config:
    overrides:
      - memberLabels: {tier: edge}
        registry: mirror.example.com
        replicas: 1
  policies:
    - {name: overrides, point: fleet/manifests}
