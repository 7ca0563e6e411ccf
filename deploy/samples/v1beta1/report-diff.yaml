# Compares the hub's namespace legacy with the one that members already have, and changes nothing there.
apiVersion: v1
kind: Namespace
metadata:
  name: legacy
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
  namespace: legacy
data:
  colour: blue
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: legacy
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: legacy}
  strategy:
    applyStrategy: {type: ReportDiff, whenToTakeOver: Never}
