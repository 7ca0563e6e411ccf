# Parts of schemas. build.rs makes a CRD of each top-level key that starts with a capital.
common:
  - &string {type: string}
  - &strings {type: array, items: *string}
  - &time {type: string, format: date-time}
  - &int64 {type: integer, format: int64}
  - &age {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
  - &generation {name: Gen, type: string, jsonPath: .metadata.generation}
  - &manifest {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
  - &placementGroup
    group: placement.kubernetes-fleet.io
    categories: [fleet, fleet-placement]
    versions: [v1, v1beta1]
  - &conditionList
    type: array
    items: &condition
      type: object
      required: [type, status, reason, message, lastTransitionTime]
      properties:
        type:
          type: string
          maxLength: 316
          pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])$'
        status: {type: string, enum: ['True', 'False', Unknown]}
        reason: {type: string, minLength: 1, maxLength: 1024, pattern: '^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$'}
        message: {type: string, maxLength: 32768}
        lastTransitionTime: *time
        observedGeneration: {type: integer, format: int64, minimum: 0}
  - &conditions
    <<: *conditionList
    x-kubernetes-list-type: map
    x-kubernetes-list-map-keys: [type]
  - &labelSelector
    type: object
    x-kubernetes-map-type: atomic
    properties:
      matchLabels: {type: object, additionalProperties: *string}
      matchExpressions:
        type: array
        x-kubernetes-list-type: atomic
        items:
          type: object
          required: [key, operator]
          properties:
            key: *string
            operator: {description: 'In, NotIn, Exists or DoesNotExist.', type: string}
            values: {type: array, x-kubernetes-list-type: atomic, items: *string}
  - &differences
    description: At most 100. A Secret's values are redacted.
    type: array
    items:
      type: object
      required: [path]
      properties:
        path: {description: A JSON pointer., type: string}
        valueInHub: *string
        valueInMember: *string
