apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusterresourceplacements.fleet.azure.com
spec:
  group: fleet.azure.com
  scope: Cluster
  names:
    kind: ClusterResourcePlacement
    listKind: ClusterResourcePlacementList
    plural: clusterresourceplacements
    singular: clusterresourceplacement
    shortNames: [crp]
    categories: [fleet-workload]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Gen, type: string, jsonPath: .metadata.generation}
        - {name: Scheduled, type: string, jsonPath: '.status.conditions[?(@.type=="Scheduled")].status'}
        - {name: ScheduledGen, type: string, jsonPath: '.status.conditions[?(@.type=="Scheduled")].observedGeneration'}
        - {name: Applied, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].status'}
        - {name: AppliedGen, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].observedGeneration'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Copies objects of the hub to members, and keeps them in step.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [resourceSelectors]
              properties:
                resourceSelectors:
                  description: Cluster-scoped objects to place. A Namespace brings its contents.
                  type: array
                  minItems: 1
                  maxItems: 100
                  items:
                    type: object
                    required: [group, version, kind]
                    properties:
                      group: {description: Empty for the core group., type: string}
                      version: {type: string}
                      kind: {type: string}
                      name: {description: One object. With no name and no labelSelector all are selected., type: string}
                      labelSelector: &labelSelector
                        type: object
                        x-kubernetes-map-type: atomic
                        properties:
                          matchLabels: {type: object, additionalProperties: {type: string}}
                          matchExpressions:
                            type: array
                            x-kubernetes-list-type: atomic
                            items:
                              type: object
                              required: [key, operator]
                              properties:
                                key: {type: string}
                                operator: {description: 'In, NotIn, Exists or DoesNotExist.', type: string}
                                values: {type: array, x-kubernetes-list-type: atomic, items: {type: string}}
                policy:
                  description: Which members get them. The default is all that have joined.
                  type: object
                  properties:
                    clusterNames:
                      description: If there are any, affinity is ignored.
                      type: array
                      maxItems: 100
                      items: {type: string}
                    affinity:
                      type: object
                      properties:
                        clusterAffinity:
                          type: object
                          properties:
                            clusterSelectorTerms:
                              description: A member must match one of these, so having none selects no member.
                              type: array
                              maxItems: 10
                              items:
                                type: object
                                required: [labelSelector]
                                properties:
                                  labelSelector: *labelSelector
            status:
              type: object
              properties:
                conditions:
                  description: Scheduled and Applied.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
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
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                selectedResources:
                  type: array
                  items:
                    type: object
                    required: [version, kind, name]
                    properties:
                      group: {type: string}
                      version: {type: string}
                      kind: {type: string}
                      name: {type: string}
                      namespace: {type: string}
                targetClusters: {type: array, items: {type: string}}
                failedPlacements:
                  description: The objects that a member could not apply, each with that member's condition.
                  type: array
                  maxItems: 1000
                  items:
                    type: object
                    required: [version, kind, name, clusterName, condition]
                    properties:
                      group: {type: string}
                      version: {type: string}
                      kind: {type: string}
                      name: {type: string}
                      namespace: {type: string}
                      clusterName: {type: string}
                      condition: *condition
