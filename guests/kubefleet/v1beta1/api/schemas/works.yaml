works:
  - &workId
    ordinal: {description: The manifest's index in the Work., type: integer}
    group: *string
    version: *string
    kind: *string
    resource: *string
    namespace: *string
    name: *string

Work:
  <<: *placementGroup
  scope: Namespaced
  schema:
    description: Objects for the member that this namespace belongs to.
    properties:
      spec:
        type: object
        properties:
          workload:
            type: object
            properties:
              manifests: {type: array, items: *manifest}
          applyStrategy: *applyStrategy
          reportBackStrategy: *reportBackStrategy
      status:
        type: object
        required: [conditions]
        properties:
          conditions: *conditionList
          manifestConditions:
            description: One entry for each manifest.
            type: array
            items:
              type: object
              required: [identifier, conditions]
              properties:
                identifier: {type: object, required: [ordinal], properties: *workId}
                conditions: *conditionList
                driftDetails:
                  type: object
                  required: [observationTime, firstDriftedObservedTime, observedInMemberClusterGeneration]
                  properties:
                    observationTime: *time
                    firstDriftedObservedTime: *time
                    observedInMemberClusterGeneration: *int64
                    observedDrifts: *differences
                diffDetails:
                  type: object
                  required: [observationTime, firstDiffedObservedTime]
                  properties:
                    observationTime: *time
                    firstDiffedObservedTime: *time
                    observedInMemberClusterGeneration: *int64
                    observedDiffs: *differences
                backReportedStatus:
                  type: object
                  required: [observationTime]
                  properties: {observationTime: *time, observedStatus: *manifest}

AppliedWork:
  <<: *placementGroup
  scope: Cluster
  schema:
    description: Owns what a Work put on this member. Deleting it deletes those objects.
    required: [spec]
    properties:
      spec:
        type: object
        required: [workName, workNamespace]
        properties:
          workName: *string
          workNamespace: {description: The Work's namespace on the hub., type: string}
      status:
        type: object
        properties:
          appliedResources:
            description: Each object is recorded before it is made, and gets its uid afterwards.
            type: array
            items: {type: object, required: [ordinal], properties: {<<: *workId, uid: *string}}
