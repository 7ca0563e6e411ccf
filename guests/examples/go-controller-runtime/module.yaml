# `wasmfleet deploy` applies this, with module.wasm as the source. It has no permissions, so the guest gets those of
# its +kubebuilder:rbac markers, once you have agreed to them.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: my-guest
spec:
  config:
    dns: https://dns.example.com/v1/
