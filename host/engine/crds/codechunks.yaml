apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: codechunks.wasmfleet.dev
spec:
  group: wasmfleet.dev
  scope: Cluster
  names: {kind: CodeChunk, listKind: CodeChunkList, plural: codechunks, singular: codechunk}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Chunks, type: integer, jsonPath: .spec.chunks}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: One piece of a component that `wasmfleet deploy` uploaded, named sha256-HEX-INDEX.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [chunks, gzip]
              properties:
                chunks: {description: How many pieces the component has., type: integer, minimum: 1}
                gzip: {description: 'This piece, compressed on its own.', type: string, format: byte}
