overrides:
  - &overridePlacement
    description: The one placement that it is for. Without this, it is for every placement that has the objects.
    type: object
    required: [name]
    properties:
      name: *string
      scope: {description: Namespaced means a ResourcePlacement., type: string, default: Cluster, enum: [Cluster, Namespaced]}
  - &overridePolicy
    type: object
    required: [overrideRules]
    properties:
      overrideRules:
        description: Every rule that matches a member is applied, in this order.
        type: array
        minItems: 1
        maxItems: 20
        items:
          type: object
          properties:
            clusterSelector:
              description: Without this, the rule matches no member.
              type: object
              required: [clusterSelectorTerms]
              properties:
                clusterSelectorTerms:
                  description: A member must match the labelSelector of one. An empty list matches every member.
                  type: array
                  maxItems: 10
                  items: *clusterTerm
            overrideType:
              description: Delete withholds the object from the member.
              type: string
              default: JSONPatch
              enum: [JSONPatch, Delete]
            jsonPatchOverrides:
              type: array
              minItems: 1
              maxItems: 20
              items:
                type: object
                required: [op, path]
                properties:
                  op: {type: string, enum: [add, remove, replace]}
                  path: {description: A JSON pointer. A negative index counts from the end of a list., type: string}
                  value:
                    description: It may hold ${MEMBER-CLUSTER-NAME} and ${MEMBER-CLUSTER-LABEL-KEY-<key>}.
                    x-kubernetes-preserve-unknown-fields: true
  - &placementStays
    rule: 'has(self.placement) ? has(oldSelf.placement) && self.placement == oldSelf.placement : !has(oldSelf.placement)'
    message: The placement field is immutable
  - &clusterOverrideSpec
    type: object
    required: [clusterResourceSelectors, policy]
    x-kubernetes-validations: [*placementStays]
    properties:
      placement: *overridePlacement
      policy: *overridePolicy
      clusterResourceSelectors:
        description: Cluster-scoped objects, by name. A Namespace stands for everything in it too.
        type: array
        minItems: 1
        maxItems: 20
        items: *resourceSelector
  - &overrideSpec
    type: object
    required: [resourceSelectors, policy]
    x-kubernetes-validations: [*placementStays]
    properties:
      placement: *overridePlacement
      policy: *overridePolicy
      resourceSelectors:
        description: Objects in the override's own namespace.
        type: array
        minItems: 1
        maxItems: 20
        items:
          type: object
          required: [group, version, kind, name]
          properties: {group: *string, version: *string, kind: *string, name: *string}
  - &withAlpha
    <<: *placementGroup
    versions: [v1, v1alpha1, v1beta1]

ClusterResourceOverride:
  <<: *withAlpha
  scope: Cluster
  schema:
    description: Changes cluster-scoped objects, or all that is in a namespace, on their way to some members.
    required: [spec]
    properties: {spec: *clusterOverrideSpec}
    x-kubernetes-validations:
      - rule: "!has(self.spec.placement) || self.spec.placement.scope != 'Namespaced'"
        message: clusterResourceOverride placement reference cannot be Namespaced scope

ResourceOverride:
  <<: *withAlpha
  scope: Namespaced
  schema:
    description: Changes objects of its own namespace on their way to some members, after any ClusterResourceOverride.
    required: [spec]
    properties: {spec: *overrideSpec}

ClusterResourceOverrideSnapshot:
  <<: *withAlpha
  scope: Cluster
  schema:
    description: A ClusterResourceOverride at one time.
    required: [spec]
    properties:
      spec:
        type: object
        required: [overrideSpec, overrideHash]
        properties: {overrideSpec: *clusterOverrideSpec, overrideHash: {type: string, format: byte}}

ResourceOverrideSnapshot:
  <<: *withAlpha
  scope: Namespaced
  schema:
    description: A ResourceOverride at one time.
    required: [spec]
    properties:
      spec:
        type: object
        required: [overrideSpec, overrideHash]
        properties: {overrideSpec: *overrideSpec, overrideHash: {type: string, format: byte}}
