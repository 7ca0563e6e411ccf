# `wasmfleet deploy` applies this, with module.wasm as the source. The guest gets only these permissions.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: my-guest
spec:
  config:
    namespace: default
  permissions:
    - apiGroups: [""]
      resources: [configmaps]
      namespaces: [default]
      verbs: [get, list, create, update]
