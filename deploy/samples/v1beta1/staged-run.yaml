# Updates member-1, waits for an approval, and then updates the others. The guestbook's strategy must be External.
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterStagedUpdateStrategy
metadata:
  name: canary-first
spec:
  stages:
    - name: canary
      labelSelector: {matchLabels: {kubernetes-fleet.io/member-name: member-1}}
      afterStageTasks: [{type: Approval}]
    - name: rest
      labelSelector:
        matchExpressions: [{key: kubernetes-fleet.io/member-name, operator: NotIn, values: [member-1]}]
      maxConcurrency: 50%
---
apiVersion: placement.kubernetes-fleet.io/v1beta1
kind: ClusterStagedUpdateRun
metadata:
  name: release-1
spec:
  placementName: guestbook
  stagedRolloutStrategyName: canary-first
  state: Run
