# A member, as `wasmfleet join` registers it, with labels and a taint added. It joins once its own host runs.
apiVersion: cluster.kubernetes-fleet.io/v1beta1
kind: MemberCluster
metadata:
  name: eu-1
  labels: {env: prod, region: eu}
spec:
  identity: {kind: ServiceAccount, namespace: fleet-system, name: member-eu-1}
  taints:
    - {key: gpu, value: 'true', effect: NoSchedule}
