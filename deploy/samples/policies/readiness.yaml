# For each member. A Job is available once it completes, and a custom resource once it is Ready.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: readiness
spec:
  source: {builtin: example-policies}
  config:
    readiness:
      kinds: [Certificate.cert-manager.io]
  policies:
    - {name: readiness, point: fleet/health}
