# Gives member-1 and member-2 the Service orders, and gives member-2 the endpoints that it has on member-1.
apiVersion: v1
kind: Namespace
metadata:
  name: shop
---
apiVersion: v1
kind: Service
metadata:
  name: orders
  namespace: shop
spec:
  selector: {app: orders}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: networking.karmada.io/v1alpha1
kind: MultiClusterService
metadata:
  name: orders
  namespace: shop
spec:
  types: [CrossCluster]
  # Karmada 1.9 and later spell these providerClusters and consumerClusters: [{name: member-1}]. Both spellings work.
  serviceProvisionClusters: [member-1]
  serviceConsumptionClusters: [member-2]
