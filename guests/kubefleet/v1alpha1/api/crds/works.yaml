apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: works.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Namespaced
  names:
    kind: Work
    listKind: WorkList
    plural: works
    singular: work
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Objects for the member that this namespace belongs to.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              properties:
                workload:
                  type: object
                  properties:
                    manifests:
                      description: Applied in this order.
                      type: array
                      items:
                        type: object
                        x-kubernetes-embedded-resource: true
                        x-kubernetes-preserve-unknown-fields: true
            status:
              type: object
              required: [conditions]
              properties:
                conditions:
                  description: Applied, for the Work as a whole.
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
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                manifestConditions:
                  description: One entry for each manifest.
                  type: array
                  items:
                    type: object
                    required: [conditions]
                    properties:
                      identifier:
                        type: object
                        required: [ordinal]
                        properties:
                          ordinal: {description: The manifest's index in the Work., type: integer}
                          group: {type: string}
                          version: {type: string}
                          kind: {type: string}
                          resource: {type: string}
                          namespace: {type: string}
                          name: {type: string}
                      conditions: {type: array, items: *condition}
