apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: widgets.comparison.wasmfleet.dev
spec:
  group: comparison.wasmfleet.dev
  names: {kind: Widget, plural: widgets}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                colour: {type: string, default: grey}
                size: {type: integer, minimum: 0}
            status:
              type: object
              properties:
                phase: {type: string}
