# For a provider with no kubelet, as in `wasmfleet up`: the slice that running Pods would give the Service orders.
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata:
  name: orders-pods
  namespace: shop
  labels:
    kubernetes.io/service-name: orders
    endpointslice.kubernetes.io/managed-by: sample
addressType: IPv4
ports: [{name: http, port: 8080}]
endpoints:
  - addresses: [10.1.0.11]
  - addresses: [10.1.0.12]
