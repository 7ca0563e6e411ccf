snapshots:
  - &decision
    type: object
    required: [clusterName, selected, reason]
    properties:
      clusterName: *string
      selected: {type: boolean}
      reason: *string
      clusterScore:
        type: object
        properties:
          affinityScore: {type: integer, format: int32}
          priorityScore: {description: 'The spread score, which counts first.', type: integer, format: int32}

ClusterSchedulingPolicySnapshot:
  <<: *placementGroup
  scope: Cluster
  shortNames: [csps]
  columns: [*generation, *age]
  schema: &policySnapshot
    description: A placement's policy at one time, with what the scheduler made of it.
    required: [spec]
    properties:
      spec:
        type: object
        required: [policyHash]
        properties:
          policy: *policy
          policyHash: {type: string, format: byte}
      status:
        type: object
        required: [observedCRPGeneration]
        properties:
          observedCRPGeneration: *int64
          conditions: *conditions
          targetClusters:
            description: The picked members, and why some of the others were not picked.
            type: array
            maxItems: 1000
            items: *decision

SchedulingPolicySnapshot:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [sps]
  versions: [v1beta1]
  columns: [*generation, *age]
  schema: *policySnapshot

ClusterResourceSnapshot:
  <<: *placementGroup
  scope: Cluster
  shortNames: [crs]
  columns: [*generation, *age]
  schema: &resourceSnapshot
    description: A placement's objects at one time, or a part of them. It holds the values of their Secrets.
    required: [spec]
    properties:
      spec:
        type: object
        required: [selectedResources]
        properties:
          selectedResources: {type: array, items: *manifest}
      status: {type: object, properties: {conditions: *conditions}}

ResourceSnapshot:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [rs]
  versions: [v1beta1]
  columns: [*generation, *age]
  schema: *resourceSnapshot

ClusterResourceBinding:
  <<: *placementGroup
  scope: Cluster
  shortNames: [crb]
  columns: &bindingColumns
    - {name: WorkSynchronized, type: string, jsonPath: '.status.conditions[?(@.type=="WorkSynchronized")].status'}
    - {name: ResourcesApplied, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].status'}
    - {name: ResourceAvailable, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Available")].status'}
    - *age
  schema: &binding
    description: Ties a placement to one member and one resource snapshot. Deleting it removes the objects from that member.
    required: [spec]
    properties:
      spec:
        type: object
        required: [state, targetCluster, clusterDecision, schedulingPolicySnapshotName, resourceSnapshotName]
        properties:
          state: {description: 'Scheduled, Bound or Unscheduled.', type: string}
          targetCluster: *string
          clusterDecision: *decision
          schedulingPolicySnapshotName: *string
          resourceSnapshotName: {description: Empty until the rollout reaches this member., type: string}
          applyStrategy: *applyStrategy
          clusterResourceOverrideSnapshots: *strings
          resourceOverrideSnapshots: *namespacedNames
      status:
        type: object
        properties: {<<: *troubles, conditions: *conditions}

ResourceBinding:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [rb]
  versions: [v1beta1]
  columns: *bindingColumns
  schema: *binding
