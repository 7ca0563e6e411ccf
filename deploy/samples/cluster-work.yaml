# A Work of your own for the Cluster eu-1. A MultiClusterService writes its Works itself.
apiVersion: work.karmada.io/v1alpha1
kind: Work
metadata:
  name: payments
  namespace: karmada-es-eu-1
spec:
  workload:
    manifests:
      - apiVersion: v1
        kind: Service
        metadata: {name: payments, namespace: external}
        spec: {type: ExternalName, externalName: payments.example.com}
