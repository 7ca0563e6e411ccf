# `wasmfleet deploy` applies this, with module.wasm as the source. The policy is attached only as listed here.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: my-guest
spec:
  config:
    exempt: [registry.example.com/sandbox/]
  policies:
    - name: pinned-images
      point: admission
      match:
        namespaces: [default]
        rules:
          - {apiGroups: [apps], resources: [deployments], verbs: [create, update]}
