# Lengths and choices are written as patterns. After a failed maxLength or enum the API server skips the CEL rule, and
# the user would not hear of all faults at once.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: multiclusterservices.networking.karmada.io
spec:
  group: networking.karmada.io
  scope: Namespaced
  names:
    kind: MultiClusterService
    listKind: MultiClusterServiceList
    plural: multiclusterservices
    singular: multiclusterservice
    shortNames: [mcs]
    categories: [karmada-io]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          description: Shares the hub's Service of the same namespace and name between member clusters.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, pattern: '^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$'}
            spec:
              type: object
              required: [types]
              properties:
                types:
                  description: CrossCluster makes it active. LoadBalancer is stored, and nothing acts on it.
                  type: array
                  items: {type: string, pattern: '^(CrossCluster|LoadBalancer)$'}
                ports:
                  description: The Service's ports to share, by their numbers. The default is all.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    required: [port]
                    properties:
                      name: {type: string, maxLength: 253, pattern: '^([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?$'}
                      port: {type: integer, format: int32, minimum: 1, maximum: 65535}
                  x-kubernetes-validations:
                    - rule: "self.all(p, !has(p.name) || p.name == '' || self.exists_one(q, has(q.name) && q.name == p.name))"
                      message: duplicate port name
                providerClusters:
                  description: The members whose endpoints are shared. The default is all.
                  type: array
                  items: &cluster
                    type: object
                    required: [name]
                    properties:
                      name: &name {type: string, pattern: '^[a-z0-9]([-a-z0-9]{0,46}[a-z0-9])?$'}
                consumerClusters:
                  description: The members that get the providers' endpoints. The default is all.
                  type: array
                  items: *cluster
                serviceProvisionClusters:
                  description: An older spelling, used when providerClusters is empty.
                  type: array
                  items: *name
                serviceConsumptionClusters:
                  description: An older spelling, used when consumerClusters is empty.
                  type: array
                  items: *name
                range:
                  description: Deprecated and unused.
                  type: object
                  properties:
                    clusterNames: {type: array, items: {type: string}}
            status:
              type: object
              properties:
                conditions:
                  description: ServiceApplied and EndpointSliceDispatched. Each is True once every member has its objects.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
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
                loadBalancer:
                  description: For a controller of the LoadBalancer type to fill in.
                  type: object
                  properties:
                    ingress:
                      type: array
                      items:
                        type: object
                        properties:
                          ip: {type: string, anyOf: [{format: ipv4}, {format: ipv6}, {maxLength: 0}]}
                          ipMode: {type: string}
                          hostname:
                            type: string
                            maxLength: 253
                            pattern: '^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$'
                            not: {pattern: '^([0-9]{1,3}\.){3}[0-9]{1,3}$'}
                          ports:
                            type: array
                            items:
                              type: object
                              required: [port, protocol]
                              properties:
                                port: {type: integer, format: int32}
                                protocol: {type: string, default: TCP}
                                error: {type: string, maxLength: 316}
