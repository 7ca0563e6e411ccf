apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: appliedworks.multicluster.x-k8s.io
spec:
  group: multicluster.x-k8s.io
  scope: Cluster
  names:
    kind: AppliedWork
    listKind: AppliedWorkList
    plural: appliedworks
    singular: appliedwork
    categories: [fleet]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Owns what a Work put on this member. Deleting it deletes those objects.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [workName, workNamespace]
              properties:
                workName: {type: string}
                workNamespace: {description: The Work's namespace on the hub., type: string}
            status:
              type: object
              properties:
                appliedResources:
                  description: Each object is recorded before it is made, and gets its uid afterwards.
                  type: array
                  items:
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
                      uid: {type: string}
