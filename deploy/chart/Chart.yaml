apiVersion: v2
name: wasmfleet
description: A Kubernetes operator whose controllers are sandboxed, hot-swappable WebAssembly components
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: '>=1.28.0-0'
keywords: [operator, webassembly, multi-cluster]
