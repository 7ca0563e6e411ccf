placements:
  - &objectId
    group: *string
    version: *string
    kind: *string
    name: *string
    namespace: *string
    envelope:
      description: The envelope that carries the object.
      type: object
      required: [name]
      properties:
        name: *string
        namespace: *string
        type: {type: string, default: ConfigMap, enum: [ConfigMap, ClusterResourceEnvelope, ResourceEnvelope]}
  - &troubles
    failedPlacements:
      description: The objects that are not applied or not available, each with the member's condition.
      type: array
      maxItems: 100
      items:
        type: object
        required: [version, kind, name, condition]
        properties: {<<: *objectId, condition: *condition}
    driftedPlacements:
      description: The applied objects that have been changed on the member.
      type: array
      maxItems: 100
      items:
        type: object
        required: [version, kind, name, observationTime, firstDriftedObservedTime, targetClusterObservedGeneration]
        properties:
          <<: *objectId
          observationTime: *time
          firstDriftedObservedTime: *time
          targetClusterObservedGeneration: *int64
          observedDrifts: *differences
    diffedPlacements:
      description: The objects that are only compared or not adopted, and that differ from the hub's.
      type: array
      maxItems: 100
      items:
        type: object
        required: [version, kind, name, observationTime, firstDiffedObservedTime]
        properties:
          <<: *objectId
          observationTime: *time
          firstDiffedObservedTime: *time
          targetClusterObservedGeneration: *int64
          observedDiffs: *differences
  - &namespacedNames
    type: array
    items: {type: object, required: [name, namespace], properties: {name: *string, namespace: *string}}
  - &numberOrPercentage
    x-kubernetes-int-or-string: true
    anyOf: [{type: integer}, {type: string}]
    default: 25%
    pattern: '^((100|[0-9]{1,2})%|[0-9]+)$'
  - &placementSpec
    resourceSelectors:
      description: The hub's objects to place.
      type: array
      minItems: 1
      maxItems: 100
      items: &resourceSelector
        type: object
        required: [group, version, kind]
        properties:
          group: {description: Empty for the core group., type: string}
          version: *string
          kind: *string
          name: {description: One object. With no name and no labelSelector all are selected., type: string}
          labelSelector: *labelSelector
          selectionScope:
            description: What a Namespace brings along. It can be everything, nothing, or what the other selectors find in it.
            type: string
            default: NamespaceWithResources
            enum: [NamespaceWithResources, NamespaceOnly, NamespaceWithResourceSelectors]
    policy:
      <<: *policy
      x-kubernetes-validations:
        - {rule: self.placementType == oldSelf.placementType, message: placement type is immutable}
    strategy:
      type: object
      properties:
        type:
          description: Under External, members change only through staged update runs.
          type: string
          default: RollingUpdate
          enum: [RollingUpdate, External]
          x-kubernetes-validations:
            - {rule: oldSelf != 'External' || self == 'External', message: a strategy that is External stays so}
        rollingUpdate:
          type: object
          properties:
            maxUnavailable:
              <<: *numberOrPercentage
              description: How many of the members may be unavailable during a rollout. A percentage is rounded up.
            maxSurge:
              <<: *numberOrPercentage
              description: How many members beyond the wanted number may have the objects while they move.
            unavailablePeriodSeconds:
              description: How long a member counts as unavailable after a change whose availability cannot be tracked.
              type: integer
              default: 60
        applyStrategy: *applyStrategy
        deleteStrategy:
          type: object
          properties:
            propagationPolicy:
              description: With Abandon, the members keep the objects when the placement is deleted.
              type: string
              default: Delete
              enum: [Abandon, Delete]
        reportBackStrategy:
          <<: *reportBackStrategy
          x-kubernetes-validations:
            - {rule: self.type != 'Mirror' || has(self.destination), message: Mirror needs a destination}
    revisionHistoryLimit:
      description: How many snapshots of each kind are kept.
      type: integer
      format: int32
      default: 10
      minimum: 1
      maximum: 1000
    statusReportingScope:
      description: NamespaceAccessible copies a ClusterResourcePlacement's status into the namespace that it places.
      type: string
      default: ClusterScopeOnly
      enum: [ClusterScopeOnly, NamespaceAccessible]
  - &policyStays {rule: 'has(self.policy) || !has(oldSelf.policy)', message: a policy cannot be taken out again}
  - &placementStatus
    type: object
    properties:
      conditions: *conditions
      observedResourceIndex: {description: The index of the latest resource snapshot., type: string}
      selectedResources:
        type: array
        items: {type: object, required: [version, kind, name], properties: *objectId}
      placementStatuses:
        description: One entry for each picked member, and one with no name for each that is lacking.
        type: array
        items:
          type: object
          properties:
            <<: *troubles
            clusterName: *string
            observedResourceIndex: *string
            conditions: *conditionList
            applicableClusterResourceOverrides: *strings
            applicableResourceOverrides: *namespacedNames

ClusterResourcePlacement:
  <<: *placementGroup
  scope: Cluster
  shortNames: [crp]
  columns:
    - *generation
    - {name: Type, type: string, priority: 1, jsonPath: .spec.policy.placementType}
    - {name: Scheduled, type: string, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementScheduled")].status'}
    - {name: Scheduled-Gen, type: string, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementScheduled")].observedGeneration'}
    - {name: Work-Synchronized, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementWorkSynchronized")].status'}
    - {name: Work-Synchronized-Gen, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementWorkSynchronized")].observedGeneration'}
    - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementAvailable")].status'}
    - {name: Available-Gen, type: string, jsonPath: '.status.conditions[?(@.type=="ClusterResourcePlacementAvailable")].observedGeneration'}
    - *age
  schema:
    description: Copies objects of the hub to members, and rolls their changes out.
    required: [spec]
    properties:
      spec:
        type: object
        required: [resourceSelectors]
        properties: *placementSpec
        x-kubernetes-validations:
          - *policyStays
          - rule: self.statusReportingScope == oldSelf.statusReportingScope
            message: statusReportingScope is immutable
          - rule: self.statusReportingScope != 'NamespaceAccessible' || self.resourceSelectors.exists_one(s, s.kind == 'Namespace')
            message: NamespaceAccessible needs exactly one selector of the kind Namespace
          - rule: >-
              !self.resourceSelectors.exists(s, s.group == '' && s.kind == 'Namespace' && s.selectionScope == 'NamespaceWithResourceSelectors')
              || (self.resourceSelectors.exists_one(s, s.group == '' && s.kind == 'Namespace')
              && self.resourceSelectors.exists(s, s.group == '' && s.kind == 'Namespace' && has(s.name) && s.name != '' && !has(s.labelSelector)))
            message: NamespaceWithResourceSelectors needs exactly one selector of the kind Namespace, with a name and no labelSelector
      status: *placementStatus

ResourcePlacement:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [rp]
  columns:
    - *generation
    - {name: Type, type: string, priority: 1, jsonPath: .spec.policy.placementType}
    - {name: Scheduled, type: string, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementScheduled")].status'}
    - {name: Scheduled-Gen, type: string, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementScheduled")].observedGeneration'}
    - {name: Work-Synchronized, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementWorkSynchronized")].status'}
    - {name: Work-Synchronized-Gen, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementWorkSynchronized")].observedGeneration'}
    - {name: Available, type: string, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementAvailable")].status'}
    - {name: Available-Gen, type: string, jsonPath: '.status.conditions[?(@.type=="ResourcePlacementAvailable")].observedGeneration'}
    - *age
  schema:
    description: Copies objects of its own namespace to members that have that namespace, and rolls their changes out.
    required: [spec]
    properties:
      spec:
        type: object
        required: [resourceSelectors]
        properties: *placementSpec
        x-kubernetes-validations: [*policyStays]
      status: *placementStatus

ClusterResourcePlacementStatus:
  <<: *placementGroup
  scope: Namespaced
  shortNames: [crps]
  columns:
    - {name: Resource-Index, type: string, jsonPath: .sourceStatus.observedResourceIndex}
    - {name: Last-Updated, type: string, jsonPath: .lastUpdatedTime}
    - *age
  schema:
    description: The status of the ClusterResourcePlacement of this name, for users who can read only this namespace.
    required: [sourceStatus, lastUpdatedTime]
    properties: {sourceStatus: *placementStatus, lastUpdatedTime: *time}

ClusterResourceEnvelope:
  <<: *placementGroup
  scope: Cluster
  versions: [v1beta1]
  schema: &envelope
    description: Carries objects to members, without their taking effect on the hub.
    required: [data]
    properties:
      data:
        description: Whole objects, under keys of your choice. Each must have the envelope's own namespace, or none as it has.
        type: object
        minProperties: 1
        maxProperties: 50
        additionalProperties: {type: object, x-kubernetes-preserve-unknown-fields: true}

ResourceEnvelope:
  <<: *placementGroup
  scope: Namespaced
  versions: [v1beta1]
  schema: *envelope
