policies:
  - &clusterTerm
    type: object
    properties:
      labelSelector: *labelSelector
      propertySelector:
        description: For a required term. A member that lacks a property fails every expression about it.
        type: object
        required: [matchExpressions]
        properties:
          matchExpressions:
            type: array
            items:
              type: object
              required: [name, operator, values]
              properties:
                name: *string
                operator: {description: 'Gt, Ge, Eq, Ne, Lt or Le.', type: string}
                values: {description: One quantity., type: array, maxItems: 1, items: *string}
      propertySorter:
        description: For a preferred term. The member that sorts first gets the whole weight, and the last gets none.
        type: object
        required: [name, sortOrder]
        properties:
          name: *string
          sortOrder: {description: Ascending or Descending., type: string}
  - &policy
    description: Which members get the objects. The default is all that have joined.
    type: object
    properties:
      placementType: {type: string, default: PickAll, enum: [PickAll, PickN, PickFixed]}
      clusterNames: {description: For PickFixed., type: array, maxItems: 100, items: *string}
      numberOfClusters: {description: For PickN., type: integer, format: int32, minimum: 0}
      affinity:
        type: object
        properties:
          clusterAffinity:
            type: object
            properties:
              requiredDuringSchedulingIgnoredDuringExecution:
                type: object
                required: [clusterSelectorTerms]
                properties:
                  clusterSelectorTerms:
                    description: A member must match one of these, if there are any.
                    type: array
                    maxItems: 10
                    items: *clusterTerm
              preferredDuringSchedulingIgnoredDuringExecution:
                description: For PickN. Each term that a member matches adds to its score.
                type: array
                items:
                  type: object
                  required: [weight, preference]
                  properties:
                    weight: {type: integer, format: int32, minimum: -100, maximum: 100}
                    preference: *clusterTerm
      topologySpreadConstraints:
        description: For PickN. They spread the picks over the values of a label.
        type: array
        items:
          type: object
          required: [topologyKey]
          properties:
            topologyKey: *string
            maxSkew: {type: integer, format: int32, default: 1, minimum: 1}
            whenUnsatisfiable: {description: 'DoNotSchedule, which is the default, or ScheduleAnyway.', type: string}
      tolerations:
        type: array
        maxItems: 100
        items:
          type: object
          properties:
            key: *string
            operator: {type: string, default: Equal, enum: [Equal, Exists]}
            value: *string
            effect: {type: string, enum: [NoSchedule]}
  - &applyStrategy
    description: How a member treats the objects.
    type: object
    properties:
      type:
        description: ReportDiff compares, and applies nothing.
        type: string
        default: ClientSideApply
        enum: [ClientSideApply, ServerSideApply, ReportDiff]
      comparisonOption:
        description: A partial comparison covers only the fields that the hub's object sets.
        type: string
        default: PartialComparison
        enum: [PartialComparison, FullComparison]
      whenToApply:
        description: IfNotDrifted reports an edit on the member, and leaves it until the hub's object changes.
        type: string
        default: Always
        enum: [Always, IfNotDrifted]
      whenToTakeOver:
        description: When to adopt an object that the member has already.
        type: string
        default: Always
        enum: [Always, IfNoDiff, Never]
      allowCoOwnership: {description: Adopt an object although it has another owner., type: boolean}
      serverSideApplyConfig:
        type: object
        properties:
          force: {description: Take over the fields that others manage., type: boolean}
  - &reportBackStrategy
    description: Mirror copies each object's status back to the hub.
    type: object
    required: [type]
    properties:
      type: {type: string, default: Disabled, enum: [Disabled, Mirror]}
      destination: {type: string, enum: [OriginalResource, WorkAPI]}
