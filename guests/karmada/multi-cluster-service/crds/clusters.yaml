apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: clusters.cluster.karmada.io
spec:
  group: cluster.karmada.io
  scope: Cluster
  names: {kind: Cluster, listKind: ClusterList, plural: clusters, singular: cluster}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Version, type: string, jsonPath: .status.kubernetesVersion}
        - {name: Mode, type: string, jsonPath: .spec.syncMode}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: APIEndpoint, type: string, priority: 1, jsonPath: .spec.apiEndpoint}
      schema:
        openAPIV3Schema:
          description: A member for MultiClusterServices. Fields of Karmada's that are not listed here are kept.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 48, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
            spec:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              required: [syncMode]
              properties:
                syncMode:
                  description: The hub calls a Push member. A Pull member only gets Works, for an agent of its own.
                  type: string
                  enum: [Push, Pull]
                apiEndpoint:
                  description: The API server's URL, with no login, query or fragment.
                  type: string
                  pattern: '^(https?://[^/?#@\s]+(/[^?#\s]*)?)?$'
                secretRef:
                  description: A Secret on the hub with the keys token and caBundle.
                  type: object
                  required: [namespace, name]
                  properties:
                    namespace: {type: string, minLength: 1}
                    name: {type: string, minLength: 1}
                insecureSkipTLSVerification: {description: 'Check no certificate, and need no caBundle.', type: boolean}
                proxyURL: {type: string, pattern: '^((https?|socks5)://\S+)?$'}
                proxyHeader: {description: Sent to an HTTP proxy., type: object, additionalProperties: {type: string}}
            status:
              type: object
              x-kubernetes-preserve-unknown-fields: true
              properties:
                kubernetesVersion: {type: string}
                conditions:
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
                apiEnablements:
                  description: Only read, and only while the condition CompleteAPIEnablements is true.
                  type: array
                  items:
                    type: object
                    properties:
                      groupVersion: {type: string}
                      resources:
                        type: array
                        items:
                          type: object
                          properties:
                            name: {type: string}
                            kind: {type: string}
