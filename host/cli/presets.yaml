# The builtin modules that each `--preset` creates, with their config. MEMBER_NAME stands for `--member-name`.
# A module with a fleetAPI is created only where that API is served.
hub:
  - name: member-cluster
    fleetAPI: v1alpha1
  - name: work-propagation
    fleetAPI: v1alpha1
  - name: fleet-membership
    fleetAPI: v1beta1
  - name: fleet-placement
    fleetAPI: v1beta1
  - name: fleet-scheduler
    fleetAPI: v1beta1
  - name: fleet-rollout
    fleetAPI: v1beta1
  - name: fleet-work-generator
    fleetAPI: v1beta1
  - name: multi-cluster-service
  - name: service-cluster
member:
  - name: internal-member-cluster
    fleetAPI: v1alpha1
    config: {memberName: MEMBER_NAME}
  - name: work-applier
    fleetAPI: v1alpha1
    config: {memberName: MEMBER_NAME}
  - name: fleet-agent
    fleetAPI: v1beta1
    config: {memberName: MEMBER_NAME}
  - name: fleet-applier
    fleetAPI: v1beta1
    config: {memberName: MEMBER_NAME}
# This one is chosen by `--accept-modules`.
modules:
  - name: fleet-installer
    fleetAPI: v1beta1
    config: {memberName: MEMBER_NAME, installsModules: true}
admission:
  - name: fleet-admission
guard-rail:
  - name: fleet-guard-rail
    builtin: fleet-admission
    config: {validation: false, guardRail: true}
simulated-node:
  - name: simulated-node
