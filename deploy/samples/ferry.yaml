# A ServiceCluster makes its own Ferry. Apply this to pause the one of service-cluster.yaml.
apiVersion: operator.kubecarrier.io/v1alpha1
kind: Ferry
metadata:
  name: eu-1
  namespace: default
spec:
  kubeconfigSecret: {name: eu-1-kubeconfig}
  paused: 'True'
