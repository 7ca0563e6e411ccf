# `wasmfleet deploy` applies this, with module.wasm as the source. It has no permissions, so the guest gets those of
# its +kubebuilder:rbac markers, once you have agreed to them.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: my-guest
spec:
  config:
    dns: https://dns.example.com/v1/
  # Without this, it also gets the HTTP rule that main.go asks for. With it, the host adds a token to each request.
  # http:
  #   - urls: [https://dns.example.com/v1/records/]
  #     methods: [PUT, DELETE]
  #     headers:
  #       - {name: Authorization, prefix: "Bearer ", secretKeyRef: {namespace: default, name: dns, key: token}}
