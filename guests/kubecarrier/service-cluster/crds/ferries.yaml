apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: ferries.operator.kubecarrier.io
spec:
  group: operator.kubecarrier.io
  scope: Namespaced
  names: {kind: Ferry, listKind: FerryList, plural: ferries, singular: ferry, categories: [all]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.phase}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Whatever probes the ServiceCluster of the same name. That ServiceCluster makes and owns it.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [kubeconfigSecret]
              properties:
                kubeconfigSecret:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                paused: {description: Exactly the string True pauses the Ferry. Heartbeats go on., type: string}
                logLevel: {description: Kept for a ferry process of KubeCarrier's own., type: integer}
            status:
              type: object
              properties:
                phase: {description: A summary of the conditions., type: string}
                observedGeneration: {type: integer, format: int64}
                conditions:
                  description: Ready says whether the kubeconfig is usable, and not whether its cluster answers.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
