# Replaces placement.yaml. A change goes to one member at a time, and stops where it does not become available.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: guestbook
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: guestbook}
  strategy:
    rollingUpdate: {maxUnavailable: 1, maxSurge: 1}
