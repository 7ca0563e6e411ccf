apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rules.platform.test
  labels: {test: platform}
spec:
  group: platform.test
  scope: Namespaced
  names: {kind: Rule, plural: rules}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                severity: {type: string, default: low}
                ratio: {type: number}
                targets: {type: array, items: {type: string}}
