# Places the namespace guestbook, with all that is in it, on every member that has joined.
apiVersion: fleet.azure.com/v1alpha1
kind: ClusterResourcePlacement
metadata:
  name: guestbook
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: guestbook}
