# Gives each member of the guestbook its own greeting, and member-2 a single replica.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceOverride
metadata:
  name: greeting
  namespace: guestbook
spec:
  placement: {name: guestbook}
  resourceSelectors:
    - {group: '', version: v1, kind: ConfigMap, name: settings}
  policy:
    overrideRules:
      - clusterSelector: {clusterSelectorTerms: []}
        jsonPatchOverrides:
          - {op: replace, path: /data/greeting, value: 'Hello from ${MEMBER-CLUSTER-NAME}'}
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ResourceOverride
metadata:
  name: replicas
  namespace: guestbook
spec:
  placement: {name: guestbook}
  resourceSelectors:
    - {group: apps, version: v1, kind: Deployment, name: web}
  policy:
    overrideRules:
      - clusterSelector:
          clusterSelectorTerms:
            - labelSelector: {matchLabels: {kubernetes-fleet.io/member-name: member-2}}
        jsonPatchOverrides:
          - {op: replace, path: /spec/replicas, value: 1}
