members:
  - &heartbeatPeriod
    description: How often the member reports.
    type: integer
    format: int32
    default: 60
    minimum: 1
    maximum: 600
  - &quantities
    type: object
    additionalProperties:
      x-kubernetes-int-or-string: true
      anyOf: [{type: integer}, {type: string}]
      pattern: '^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$'
  - &memberReport
    agentStatus:
      description: One entry for each program that runs on the member.
      type: array
      items:
        type: object
        required: [type]
        properties:
          type: *string
          lastReceivedHeartbeat: *time
          conditions: *conditions
    resourceUsage:
      description: The sums over the member's Nodes. What is available is what no running Pod requests.
      type: object
      properties: {capacity: *quantities, allocatable: *quantities, available: *quantities, observationTime: *time}
    properties:
      description: Facts about the member, by which a placement can filter and sort.
      type: object
      additionalProperties:
        type: object
        required: [value, observationTime]
        properties: {value: *string, observationTime: *time}
    namespaces:
      description: With namespace collection, up to 200 of the member's namespaces, each with the Work that owns it.
      type: object
      additionalProperties: *string
  - &accessProviders
    type: array
    items:
      type: object
      required: [name]
      properties:
        name: *string
        cluster:
          description: As in a kubeconfig.
          type: object
          required: [server]
          properties:
            server: *string
            tls-server-name: *string
            insecure-skip-tls-verify: {type: boolean}
            certificate-authority: *string
            certificate-authority-data: {type: string, format: byte}
            proxy-url: *string
            disable-compression: {type: boolean}
            extensions:
              type: array
              items:
                type: object
                required: [name, extension]
                properties: {name: *string, extension: {type: object, x-kubernetes-preserve-unknown-fields: true}}

MemberCluster:
  group: cluster.kubernetes-fleet.io
  scope: Cluster
  shortNames: [cluster]
  categories: [fleet, fleet-cluster]
  versions: [v1, v1beta1]
  columns:
    - {name: Joined, type: string, jsonPath: '.status.conditions[?(@.type=="Joined")].status'}
    - *age
    - {name: Member-Agent-Last-Seen, type: date, jsonPath: '.status.agentStatus[?(@.type=="MemberAgent")].lastReceivedHeartbeat'}
    - {name: Node-Count, type: string, jsonPath: '.status.properties.kubernetes-fleet\.io/node-count.value'}
    - {name: Available-CPU, type: string, jsonPath: .status.resourceUsage.available.cpu}
    - {name: Available-Memory, type: string, jsonPath: .status.resourceUsage.available.memory}
    - {name: Allocatable-CPU, type: string, priority: 1, jsonPath: .status.resourceUsage.allocatable.cpu}
    - {name: Allocatable-Memory, type: string, priority: 1, jsonPath: .status.resourceUsage.allocatable.memory}
  schema:
    description: A cluster that belongs to the fleet. Deleting this makes the cluster leave, and it keeps its workloads.
    required: [spec]
    x-kubernetes-validations:
      - {rule: self.metadata.name.size() <= 63, message: a member's name may have 63 characters at most}
    properties:
      spec:
        type: object
        required: [identity]
        properties:
          identity:
            description: Who the member is when it calls the hub, as an RBAC subject.
            type: object
            x-kubernetes-map-type: atomic
            required: [kind, name]
            properties: {kind: *string, name: *string, apiGroup: *string, namespace: *string}
          heartbeatPeriodSeconds: *heartbeatPeriod
          taints:
            description: PickAll and PickN pass over a member with a taint that they do not tolerate.
            type: array
            maxItems: 100
            items:
              type: object
              required: [key, effect]
              properties: {key: *string, value: *string, effect: {type: string, enum: [NoSchedule]}}
          deleteOptions:
            type: object
            properties:
              validationMode:
                description: Skip lets the member leave although it still exports Services.
                type: string
                default: Strict
                enum: [Skip, Strict]
      status:
        type: object
        properties: {<<: *memberReport, conditions: *conditions}

InternalMemberCluster:
  group: cluster.kubernetes-fleet.io
  scope: Namespaced
  shortNames: [imc]
  categories: [fleet, fleet-cluster]
  versions: [v1, v1beta1]
  columns: [*age]
  schema:
    description: Where the hub tells a member to join or leave, and the member reports back.
    required: [spec]
    properties:
      spec:
        type: object
        required: [state]
        properties:
          state: {description: Join or Leave., type: string}
          heartbeatPeriodSeconds: *heartbeatPeriod
      status:
        type: object
        properties: {<<: *memberReport, conditions: *conditionList}

ClusterProfile:
  group: multicluster.x-k8s.io
  scope: Namespaced
  versions: [v1alpha1]
  schema:
    description: A member, for tools that read SIG Multicluster's cluster inventory.
    required: [spec]
    properties:
      spec:
        type: object
        required: [clusterManager]
        properties:
          displayName: *string
          clusterManager:
            type: object
            required: [name]
            properties: {name: *string}
            x-kubernetes-validations:
              - {rule: self == oldSelf, message: a profile cannot change its manager}
      status:
        type: object
        properties:
          conditions: *conditionList
          version: {type: object, properties: {kubernetes: *string}}
          accessProviders: *accessProviders
          credentialProviders: *accessProviders
          properties:
            type: array
            items:
              type: object
              required: [name, value]
              properties:
                name: {type: string, minLength: 1, maxLength: 253}
                value: {type: string, minLength: 1, maxLength: 1024}
                lastObservedTime: *time
