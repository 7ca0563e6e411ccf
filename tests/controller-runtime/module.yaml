apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: comparison
