# A member for MultiClusterServices. It turns ready once its Secret exists:
#   kubectl create secret generic eu-1-token -n fleet-system --from-file=token --from-file=caBundle=ca.crt
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: eu-1
spec:
  syncMode: Push
  apiEndpoint: https://eu-1.example.com:6443
  secretRef: {namespace: fleet-system, name: eu-1-token}
