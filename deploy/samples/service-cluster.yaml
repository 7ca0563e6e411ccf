# A remote cluster to keep an eye on. It turns ready once its Secret exists:
#   kubectl config view --context eu-1 --minify --flatten > kubeconfig
#   kubectl create secret generic eu-1-kubeconfig --from-file=kubeconfig
apiVersion: kubecarrier.io/v1alpha1
kind: ServiceCluster
metadata:
  name: eu-1
  namespace: default
spec:
  kubeconfigSecret: {name: eu-1-kubeconfig}
  metadata: {displayName: Europe 1}
