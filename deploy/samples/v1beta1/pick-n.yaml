# Places a namespace on two production members, in different regions, and prefers those with the most nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: reports
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterResourcePlacement
metadata:
  name: reports
spec:
  resourceSelectors:
    - {group: '', version: v1, kind: Namespace, name: reports}
  policy:
    placementType: PickN
    numberOfClusters: 2
    affinity:
      clusterAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          clusterSelectorTerms:
            - labelSelector: {matchLabels: {env: prod}}
        preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 50
            preference:
              propertySorter: {name: kubernetes-fleet.io/node-count, sortOrder: Descending}
    topologySpreadConstraints:
      - {topologyKey: region, maxSkew: 1, whenUnsatisfiable: DoNotSchedule}
