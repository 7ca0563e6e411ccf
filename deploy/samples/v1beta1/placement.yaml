# Places the namespace of ../guestbook.yaml, with all that is in it, on every member that has joined.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: guestbook
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: guestbook}
