apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: previews.wasmfleet.dev
spec:
  group: wasmfleet.dev
  scope: Cluster
  names: {kind: Preview, listKind: PreviewList, plural: previews, singular: preview}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Complete, type: boolean, jsonPath: .report.complete}
        - {name: Creates, type: integer, jsonPath: .report.counts.creates}
        - {name: Changes, type: integer, jsonPath: .report.counts.changes}
        - {name: Deletes, type: integer, jsonPath: .report.counts.deletes}
        - {name: Failures, type: integer, jsonPath: .report.counts.failures}
      schema:
        openAPIV3Schema:
          description: >-
            What the candidate of the Module of this name would do differently. The host writes it, and `wasmfleet diff`
            shows it. It holds parts of the module's objects, with the values of Secrets masked.
          type: object
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            report:
              type: object
              properties:
                active: {description: The id of the revision that it is compared with., type: string}
                candidate: {type: string}
                complete: {type: boolean}
                counts: {description: As in the Module's status.candidate., type: object, additionalProperties: {type: integer}}
                differences:
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      action: {type: string, enum: [create, change, delete]}
                      object: {type: string}
                      diff: {description: From what the active revision leaves to what the candidate does., type: string}
                failures:
                  type: array
                  items: {type: object, properties: {key: {type: string}, message: {type: string}}}
                omitted: {description: Differences and failures that are counted and have no room here., type: integer}
