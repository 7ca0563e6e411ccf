# A quota for the members' guestbook namespace, which does not limit the hub's. placement.yaml places it.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceEnvelope
metadata:
  name: quota
  namespace: guestbook
data:
  quota.yaml:
    apiVersion: v1
    kind: ResourceQuota
    metadata: {name: pods, namespace: guestbook}
    spec:
      hard: {pods: '20'}
