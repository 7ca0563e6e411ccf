# The builtin modules that each `--preset` creates, with their config. MEMBER_NAME stands for `--member-name`.
hub:
  - name: member-cluster
  - name: work-propagation
  - name: multi-cluster-service
  - name: service-cluster
member:
  - name: internal-member-cluster
    config: {memberName: MEMBER_NAME}
  - name: work-applier
    config: {memberName: MEMBER_NAME}
admission:
  - name: fleet-admission
guard-rail:
  - name: fleet-guard-rail
    builtin: fleet-admission
    config: {validation: false, guardRail: true}
