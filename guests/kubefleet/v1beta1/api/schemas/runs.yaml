runs:
  - &taskType {type: string, enum: [TimedWait, Approval]}
  - &task
    type: object
    required: [type]
    properties:
      type: *taskType
      waitTime:
        description: For TimedWait, in hours, minutes and seconds, such as 1h30m.
        type: string
        pattern: '^0|([0-9]+(\.[0-9]+)?(s|m|h))+$'
  - &approvalHasNoWait
    rule: "self.all(task, task.type != 'Approval' || !has(task.waitTime))"
    message: an Approval takes no waitTime
  - &stages
    type: object
    required: [stages]
    properties:
      stages:
        description: They run in this order. Each picked member must be in exactly one.
        type: array
        maxItems: 31
        items:
          type: object
          required: [name]
          properties:
            name: {type: string, maxLength: 63, pattern: '^[a-z0-9]+$'}
            labelSelector:
              <<: *labelSelector
              description: The stage's members. An empty selector matches all, and a missing one none.
            sortingLabelKey:
              description: Members go in the order of this label's integer value, and otherwise by name.
              type: string
            maxConcurrency:
              description: How many members change at a time. A percentage is rounded down, to at least 1.
              x-kubernetes-int-or-string: true
              anyOf: [{type: integer}, {type: string}]
              default: 1
              pattern: '^(100|[1-9][0-9]?)%$'
              x-kubernetes-validations:
                - {rule: type(self) != int || self >= 1, message: maxConcurrency must be at least 1}
            beforeStageTasks:
              type: array
              maxItems: 1
              items: *task
              x-kubernetes-validations:
                - *approvalHasNoWait
                - {rule: "self.all(task, task.type != 'TimedWait')", message: a TimedWait can only come after a stage}
            afterStageTasks:
              description: They run side by side.
              type: array
              maxItems: 2
              items: *task
              x-kubernetes-validations:
                - *approvalHasNoWait
                - rule: "self.all(task, task.type != 'TimedWait' || has(task.waitTime))"
                  message: a TimedWait needs a waitTime
  - &taskStatus
    type: object
    required: [type]
    properties: {type: *taskType, approvalRequestName: *string, conditions: *conditions}
  - &stageStatus
    type: object
    required: [stageName, clusters]
    properties:
      stageName: *string
      startTime: *time
      endTime: *time
      conditions: *conditions
      beforeStageTaskStatus: {type: array, maxItems: 1, items: *taskStatus}
      afterStageTaskStatus: {type: array, maxItems: 2, items: *taskStatus}
      clusters:
        type: array
        items:
          type: object
          required: [clusterName]
          properties:
            clusterName: *string
            conditions: *conditions
            clusterResourceOverrideSnapshots: *strings
            resourceOverrideSnapshots: *namespacedNames

ClusterStagedUpdateStrategy:
  <<: *withAlpha
  scope: Cluster
  shortNames: [csus]
  schema: &stagedStrategy
    description: The stages in which a run updates members. A run copies them when it begins.
    required: [spec]
    properties: {spec: *stages}

StagedUpdateStrategy:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [sus]
  schema: *stagedStrategy

ClusterStagedUpdateRun:
  <<: *withAlpha
  scope: Cluster
  shortNames: [csur]
  columns: &runColumns
    - {name: Placement, type: string, jsonPath: .spec.placementName}
    - {name: Resource-Snapshot-Index, type: string, jsonPath: .status.resourceSnapshotIndexUsed}
    - {name: Policy-Snapshot-Index, type: string, jsonPath: .status.policySnapshotIndexUsed}
    - {name: Initialized, type: string, jsonPath: '.status.conditions[?(@.type=="Initialized")].status'}
    - {name: Progressing, type: string, jsonPath: '.status.conditions[?(@.type=="Progressing")].status'}
    - {name: Succeeded, type: string, jsonPath: '.status.conditions[?(@.type=="Succeeded")].status'}
    - *age
    - {name: Strategy, type: string, priority: 1, jsonPath: .spec.stagedRolloutStrategyName}
  schema: &run
    description: Moves the members of an External placement to one resource snapshot, stage by stage.
    required: [spec]
    x-kubernetes-validations:
      - {rule: size(self.metadata.name) <= 63, message: metadata.name max length is 63}
    properties:
      spec:
        type: object
        required: [placementName, stagedRolloutStrategyName]
        properties:
          placementName:
            type: string
            maxLength: 255
            x-kubernetes-validations: [{rule: self == oldSelf, message: placementName is immutable}]
          stagedRolloutStrategyName:
            type: string
            x-kubernetes-validations: [{rule: self == oldSelf, message: stagedRolloutStrategyName is immutable}]
          resourceSnapshotIndex:
            description: An earlier snapshot to go back to. Without this, the run takes the hub's objects as they are.
            type: string
            x-kubernetes-validations: [{rule: self == oldSelf, message: resourceSnapshotIndex is immutable}]
          state:
            description: Initialize only makes the plan. Stop lets the members that are under way finish.
            type: string
            default: Initialize
            enum: [Initialize, Run, Stop]
        x-kubernetes-validations:
          - rule: oldSelf.state != 'Initialize' || self.state != 'Stop'
            message: 'invalid state transition: cannot transition from Initialize to Stop'
          - rule: oldSelf.state != 'Run' || self.state != 'Initialize'
            message: 'invalid state transition: cannot transition from Run to Initialize'
          - rule: oldSelf.state != 'Stop' || self.state != 'Initialize'
            message: 'invalid state transition: cannot transition from Stop to Initialize'
      status:
        type: object
        properties:
          conditions: *conditions
          policySnapshotIndexUsed: *string
          policyObservedClusterCount: {type: integer}
          resourceSnapshotIndexUsed: *string
          appliedStrategy: *applyStrategy
          stagedUpdateStrategySnapshot: *stages
          stagesStatus: {type: array, items: *stageStatus}
          deletionStageStatus:
            <<: *stageStatus
            description: The members that the policy no longer picks. They lose the objects after the last stage.

StagedUpdateRun:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [sur]
  columns: *runColumns
  schema: *run

ClusterApprovalRequest:
  <<: *withAlpha
  scope: Cluster
  shortNames: [careq]
  columns: &approvalColumns
    - {name: Update-Run, type: string, jsonPath: .spec.parentStageRollout}
    - {name: Stage, type: string, jsonPath: .spec.targetStage}
    - {name: Approved, type: string, jsonPath: '.status.conditions[?(@.type=="Approved")].status'}
    - *age
  schema: &approvalRequest
    description: A run waits until this has the condition Approved, which `wasmfleet approve` sets.
    required: [spec]
    properties:
      spec:
        type: object
        required: [parentStageRollout, targetStage]
        properties: {parentStageRollout: *string, targetStage: *string}
        x-kubernetes-validations: [{rule: self == oldSelf, message: The spec field is immutable}]
      status: {type: object, properties: {conditions: *conditions}}

ApprovalRequest:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [areq]
  columns: *approvalColumns
  schema: *approvalRequest
