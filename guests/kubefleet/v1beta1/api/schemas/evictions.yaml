evictions:
  - &budget
    x-kubernetes-int-or-string: true
    anyOf: [{type: integer}, {type: string}]
    x-kubernetes-validations:
      - rule: "type(self) == int ? self >= 0 : self.matches('^(100|[0-9]{1,2})%$')"
        message: it must be a number from 0, without quotes, or a percentage

ClusterResourcePlacementEviction:
  <<: *placementGroup
  scope: Cluster
  shortNames: [crpe]
  versions: [v1alpha1, v1beta1]
  columns:
    - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
    - {name: Executed, type: string, jsonPath: '.status.conditions[?(@.type=="Executed")].status'}
  schema:
    description: Asks once for a placement's objects to be removed from a member. Taint the member, or it may be picked again.
    required: [spec]
    properties:
      spec:
        type: object
        required: [placementName, clusterName]
        properties:
          placementName:
            description: A ClusterResourcePlacement, or a ResourcePlacement as NAMESPACE/NAME.
            type: string
            maxLength: 255
            x-kubernetes-validations: [{rule: self == oldSelf, message: The PlacementName field is immutable}]
          clusterName:
            type: string
            maxLength: 255
            x-kubernetes-validations: [{rule: self == oldSelf, message: The ClusterName field is immutable}]
      status: {type: object, properties: {conditions: *conditionList}}

ClusterResourcePlacementDisruptionBudget:
  <<: *placementGroup
  scope: Cluster
  shortNames: [crpdb]
  versions: [v1alpha1, v1beta1]
  schema:
    description: Limits the evictions of the ClusterResourcePlacement of this name. It does not limit rollouts.
    required: [spec]
    properties:
      spec:
        type: object
        x-kubernetes-validations:
          - rule: '!has(self.minAvailable) || !has(self.maxUnavailable)'
            message: give minAvailable or maxUnavailable, and not both
        properties:
          minAvailable:
            <<: *budget
            description: How many members must stay available. A percentage is for PickN only, and is rounded up.
          maxUnavailable:
            <<: *budget
            description: For PickN, how many members may be unavailable. A percentage is rounded up.
