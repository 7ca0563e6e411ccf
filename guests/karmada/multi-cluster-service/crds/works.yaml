apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: works.work.karmada.io
spec:
  group: work.karmada.io
  scope: Namespaced
  names: {kind: Work, listKind: WorkList, plural: works, singular: work, shortNames: [wk], categories: [karmada-io]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Workload-Kind, type: string, jsonPath: '.spec.workload.manifests[*].kind'}
        - {name: Applied, type: string, jsonPath: '.status.conditions[?(@.type=="Applied")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Objects for the member NAME, when it is in the namespace karmada-es-NAME.
          type: object
          required: [spec]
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
                      type: array
                      items: {type: object, x-kubernetes-preserve-unknown-fields: true}
                suspendDispatching: {description: Apply nothing to the member., type: boolean}
                preserveResourcesOnDeletion: {description: Leave the member's objects when the Work goes., type: boolean}
            status:
              type: object
              properties:
                conditions:
                  description: Dispatching and Applied, and for a provider's slice EndpointSliceDispatched.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string, maxLength: 316}
                      status: {type: string, enum: ['True', 'False', Unknown]}
                      reason: {type: string, minLength: 1, maxLength: 1024, pattern: '^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$'}
                      message: {type: string, maxLength: 32768}
                      lastTransitionTime: {type: string, format: date-time}
                      observedGeneration: {type: integer, format: int64, minimum: 0}
                manifestStatuses:
                  description: Kept for Karmada's own controllers.
                  type: array
                  items:
                    type: object
                    required: [identifier]
                    properties:
                      identifier:
                        type: object
                        required: [ordinal, version, kind, resource, name]
                        properties:
                          ordinal: {type: integer}
                          group: {type: string}
                          version: {type: string}
                          kind: {type: string}
                          resource: {type: string}
                          namespace: {type: string}
                          name: {type: string}
                      status: {type: object, x-kubernetes-preserve-unknown-fields: true}
                      health: {type: string, enum: [Healthy, Unhealthy, Unknown]}
