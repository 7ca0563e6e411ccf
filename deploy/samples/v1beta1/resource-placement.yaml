# An administrator places an empty namespace on every member. Its team then places single objects in it.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: team-a
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: team-a, selectionScope: NamespaceOnly}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: flags
  namespace: team-a
data:
  checkout: new
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourcePlacement
metadata:
  name: flags
  namespace: team-a
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: ConfigMap, name: flags}
  policy:
    placementType: PickFixed
    clusterNames: [member-1]
