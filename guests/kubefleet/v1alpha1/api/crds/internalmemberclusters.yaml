apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: internalmemberclusters.fleet.azure.com
spec:
  group: fleet.azure.com
  scope: Namespaced
  names:
    kind: InternalMemberCluster
    listKind: InternalMemberClusterList
    plural: internalmemberclusters
    singular: internalmembercluster
    shortNames: [imc]
    categories: [fleet]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Where the hub tells a member to join or leave, and the member reports back.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [state]
              properties:
                state: {description: Join or Leave. Leaving keeps the member's workloads., type: string}
                heartbeatPeriodSeconds:
                  description: How often the member reports.
                  type: integer
                  format: int32
                  default: 60
                  minimum: 1
                  maximum: 600
            status:
              type: object
              properties:
                resourceUsage:
                  description: The sums over the member's Nodes.
                  type: object
                  properties:
                    capacity: &quantities
                      type: object
                      additionalProperties:
                        x-kubernetes-int-or-string: true
                        anyOf: [{type: integer}, {type: string}]
                        pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
                    allocatable: *quantities
                    observationTime: {type: string, format: date-time}
                agentStatus:
                  description: One entry for each program that runs on the member.
                  type: array
                  items:
                    type: object
                    required: [type]
                    properties:
                      type: {type: string}
                      lastReceivedHeartbeat: {type: string, format: date-time}
                      conditions:
                        description: Joined and Healthy.
                        type: array
                        x-kubernetes-list-type: map
                        x-kubernetes-list-map-keys: [type]
                        items:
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
