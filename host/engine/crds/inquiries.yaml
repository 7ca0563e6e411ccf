apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inquiries.wasmfleet.dev
spec:
  group: wasmfleet.dev
  scope: Cluster
  names: {kind: Inquiry, listKind: InquiryList, plural: inquiries, singular: inquiry}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: >-
            A question to the host that runs a Module. `wasmfleet explain` and `wasmfleet recordings` create one, read
            the answer and delete it. The answer shows the objects that the module reads and writes.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [module]
              properties:
                module: {type: string, maxLength: 63}
                key: {description: Asks for this key's recent reconciles., type: string, maxLength: 1024}
                showSecrets: {description: The Module must allow it., type: boolean}
                recording: {description: 'Asks for this recording. With neither, the recordings are listed.', type: string, maxLength: 64}
                part: {description: Of an answer that is too large for one object., type: integer, minimum: 0}
            status:
              type: object
              properties:
                error: {type: string}
                gzip: {description: One part of the compressed JSON., type: string}
                parts: {type: integer}
