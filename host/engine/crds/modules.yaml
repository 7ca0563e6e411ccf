apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: modules.wasmfleet.dev
spec:
  group: wasmfleet.dev
  scope: Cluster
  names: {kind: Module, listKind: ModuleList, plural: modules, singular: module}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
        - {name: Passing, type: string, jsonPath: '.status.conditions[?(@.type=="Passing")].status'}
        - {name: Proven, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Proven")].status'}
        - {name: Step, type: integer, priority: 1, jsonPath: .status.probationStep.percent}
        - {name: Revision, type: string, jsonPath: .status.active.id}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: >-
            A WebAssembly component that the wasmfleet host runs. Editing it is the hot swap. Whoever may write
            one can act as the host.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63}
            spec:
              description: Source, config, connections, permissions, http, limits and policies are one revision, and swap together.
              type: object
              required: [source]
              properties:
                source: &source
                  description: Where the code comes from.
                  type: object
                  # So that a server-side apply can change the kind of source that someone else has set.
                  x-kubernetes-map-type: atomic
                  minProperties: 1
                  maxProperties: 1
                  properties:
                    builtin: {description: A module inside the host's binary., type: string, minLength: 1}
                    stored:
                      description: Code that `wasmfleet deploy` uploaded to this cluster.
                      type: object
                      required: [digest]
                      properties:
                        digest: {type: string, pattern: '^sha256:[0-9a-f]{64}$'}
                    oci:
                      description: A component in a registry. A tag is resolved once for each revision.
                      type: object
                      required: [reference]
                      properties:
                        reference:
                          description: REGISTRY/REPOSITORY:TAG, REGISTRY/REPOSITORY@sha256:HEX, or with both.
                          type: string
                          minLength: 1
                          maxLength: 1024
                        pullSecret:
                          description: A Secret of the type kubernetes.io/dockerconfigjson or kubernetes.io/dockercfg in the host's namespace.
                          type: string
                          minLength: 1
                config: &config
                  description: The module's own settings, which it checks when it is loaded.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                connections: &connections
                  description: >-
                    Remote clusters that the host may reach for the module, with credentials from Secrets that the
                    module never sees. The first one that matches is used.
                  type: array
                  maxItems: 256
                  items:
                    type: object
                    required: [name, keys, servers]
                    properties:
                      name: {description: What the permissions call it., type: string, minLength: 1, maxLength: 63}
                      namespaces:
                        description: Where the Secrets may be. The default is every namespace but the host's own.
                        type: array
                        minItems: 1
                        items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                      secretNames: {description: The Secrets that may be used. The default is any., type: array, minItems: 1, items: {type: string}}
                      keys: {description: The keys that may be used., type: array, minItems: 1, items: {type: string}}
                      servers:
                        description: >-
                          The servers and proxies that may be sent the credentials, as scheme://host:port.
                          A * stands for any run of characters.
                        type: array
                        minItems: 1
                        items: {type: string, maxLength: 300}
                      allowInsecure: {description: 'Whether TLS checks may be off, or plain HTTP be used.', type: boolean}
                permissions: &permissions
                  description: All that the module may do. A rule names resources, non-resource URLs or points.
                  type: array
                  maxItems: 4096
                  items:
                    type: object
                    properties:
                      cluster:
                        description: A cluster named by the host's --cluster flag. The default is the host's own.
                        type: string
                        minLength: 1
                      connection:
                        description: One of the connections. The rule then holds for every cluster reached under it.
                        type: string
                        minLength: 1
                      namespaces:
                        description: The default is all namespaces, and cluster-scoped objects too.
                        type: array
                        minItems: 1
                        items: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
                      apiGroups: {type: array, items: {type: string}}
                      resources:
                        description: Plural names, with subresources as in RBAC.
                        type: array
                        items: {type: string}
                      resourceNames: {type: array, minItems: 1, items: {type: string}}
                      nonResourceURLs:
                        description: Paths that the module may probe. A final * matches any ending.
                        type: array
                        items: {type: string}
                      points:
                        description: Policy points that the module may consult.
                        type: array
                        items: {type: string}
                      verbs:
                        description: As in RBAC. get and list imply the watch.
                        type: array
                        items:
                          type: string
                          enum: [get, list, watch, create, update, patch, delete, bind, escalate, '*']
                http: &http
                  description: The HTTP requests that the module may send. The first rule that covers a request is used.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [urls, methods]
                    properties:
                      urls:
                        description: >-
                          Prefixes such as https://api.example.com/v1/, which match whole path segments. A host may
                          begin with *. for any name below it.
                        type: array
                        minItems: 1
                        maxItems: 64
                        items: {type: string, maxLength: 1024}
                      methods: {description: 'In capitals, such as GET.', type: array, minItems: 1, maxItems: 16, items: {type: string}}
                      headers:
                        description: Headers that the host fills from Secrets, and that the module never sees.
                        type: array
                        maxItems: 16
                        items:
                          type: object
                          required: [name, secretKeyRef]
                          properties:
                            name: {type: string}
                            prefix: {description: 'Text before the value, such as "Bearer ".', type: string}
                            secretKeyRef: &secretKey
                              type: object
                              required: [namespace, name, key]
                              properties:
                                namespace: {type: string}
                                name: {type: string}
                                key: {type: string}
                      ca: {description: 'Certificates in PEM form, to trust in place of the system''s.', type: string}
                      caSecretKeyRef: *secretKey
                limits: &limits
                  type: object
                  properties:
                    memory:
                      description: The memory limit for one reconcile. The default is 256Mi.
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      pattern: '^[0-9]+(\.[0-9]+)?(Ki|Mi|Gi|k|M|G)?$'
                    timeout:
                      description: The time limit for one reconcile including its API calls. The default is 60s.
                      type: string
                      pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'
                    concurrency:
                      description: Reconciles that execute at once. The default is 16.
                      type: integer
                      minimum: 1
                      maximum: 1024
                policies: &policies
                  description: Attaches the module's policies to points. A policy that is not listed is never asked.
                  type: array
                  maxItems: 64
                  items:
                    type: object
                    required: [name, point]
                    properties:
                      name: {description: One of the module's policies., type: string, minLength: 1, maxLength: 63}
                      point:
                        description: admission, write, or one that a controller opens, such as fleet/clusters.
                        type: string
                        minLength: 1
                        maxLength: 128
                      order: {description: Lower comes first. The default is 100., type: integer, minimum: 0, maximum: 999}
                      failurePolicy:
                        description: Whether the object is refused when the policy fails. The default is Fail.
                        type: string
                        enum: [Fail, Ignore]
                      monitor: {description: Only report what it would deny or change., type: boolean}
                      timeoutSeconds: {description: The default is 5., type: integer, minimum: 1, maximum: 30}
                      match:
                        description: The policy is asked only if all of these match.
                        type: object
                        properties:
                          rules:
                            description: Required at the admission point and optional at write. At least one must match.
                            type: array
                            items:
                              type: object
                              required: [apiGroups, resources, verbs]
                              properties:
                                apiGroups: &names {type: array, minItems: 1, items: {type: string}}
                                resources: *names
                                verbs: *names
                          modules: {description: The Modules that ask., type: array, minItems: 1, items: {type: string}}
                          namespaces: *names
                          namespaceSelector: &selector
                            type: object
                            properties:
                              matchLabels: {type: object, additionalProperties: {type: string}}
                              matchExpressions:
                                type: array
                                items:
                                  type: object
                                  required: [key, operator]
                                  properties:
                                    key: {type: string}
                                    operator: {type: string, enum: [In, NotIn, Exists, DoesNotExist]}
                                    values: {type: array, items: {type: string}}
                          objectSelector: *selector
                      webhook:
                        description: Settings for the admission point.
                        type: object
                        properties:
                          mutating: {description: Whether it may change the object., type: boolean}
                          includeHost: {description: Also ask about Modules and the host's own namespace., type: boolean}
                          name: {description: The default is POLICY.MODULE.wasmfleet.dev., type: string, minLength: 1}
                          configuration:
                            description: The webhook configuration's name. One that exists, and is no Module's, is replaced.
                            type: string
                            minLength: 1
                          labels: {description: Labels for the webhook configuration., type: object, additionalProperties: {type: string}}
                candidate:
                  description: A whole revision to preview beside the active one. It writes nothing.
                  type: object
                  required: [source]
                  properties:
                    source: *source
                    config: *config
                    connections: *connections
                    permissions: *permissions
                    http: *http
                    limits: *limits
                    policies: *policies
                probation:
                  description: When a new revision is rolled back, and when it counts as good.
                  type: object
                  properties:
                    period:
                      description: The shortest duration of the probation, or of each of its steps. The default is 5m.
                      type: string
                      pattern: '^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$'
                    maxFailingKeys:
                      description: Keys that may fail where the last good revision succeeds. The default is 0.
                      type: integer
                      minimum: 0
                    maxDeletions:
                      description: Deletions that it may make and the last good revision would not. The default is 0, and any number for a first revision.
                      type: integer
                      minimum: 0
                    steps:
                      description: Rising shares of the keys, such as [5%, 50%], that a new revision gets before it gets all. The last good one serves the rest.
                      type: array
                      maxItems: 20
                      items: {type: string, pattern: '^[0-9]+%$'}
                logLevel:
                  description: For the lines of this Module and its guest. The default is the host's --log-level.
                  type: string
                  enum: [Error, Warn, Info, Debug]
                recording:
                  description: Keeps reconciles in the host's memory, for `wasmfleet recordings` to fetch and `wasmfleet replay` to run.
                  type: object
                  properties:
                    passes: {type: string, enum: [None, Failed, All], default: Failed}
                    maxSize:
                      description: The compressed size of all its recordings. The oldest are dropped first. From 1Mi to 4Gi, and by default 16Mi.
                      x-kubernetes-int-or-string: true
                      anyOf: [{type: integer}, {type: string}]
                      pattern: '^[0-9]+(\.[0-9]+)?(Ki|Mi|Gi|k|M|G)?$'
                    showSecrets:
                      description: Record the values of Secrets, and let `wasmfleet explain --show-secrets` show them.
                      type: boolean
                      default: false
                crds:
                  description: >-
                    What to do with the CRDs that the module carries. Create installs the missing ones and updates
                    those that this Module installed, Adopt also updates the others, and Skip leaves all alone.
                  type: string
                  enum: [Create, Adopt, Skip]
                  default: Create
                suspend:
                  description: Start no reconciles. Changes are remembered until the module is resumed.
                  type: boolean
                  default: false
            status:
              type: object
              properties:
                observedGeneration: {type: integer, format: int64}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status, reason, message, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string, enum: ['True', 'False', Unknown]}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
                active:
                  description: The revision that serves. A restarted host falls back to it if the spec's does not load.
                  type: object
                  required: &recorded [id, digest, since, revision]
                  properties: &record
                    id: {description: A short hash of the revision and its code., type: string}
                    digest: {description: The digest of the code., type: string}
                    since: {type: string, format: date-time}
                    revision: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    oci:
                      type: object
                      properties:
                        manifest: {description: The digest that the reference was resolved to., type: string}
                        proof: {description: The stored copy of that manifest and its signatures., type: string}
                    within:
                      description: After a rollback, the grant of the rejected revision. This one may do only what both allow.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    overview:
                      description: The kinds that `wasmfleet status` shows for it.
                      type: array
                      items: {type: object, properties: {apiVersion: {type: string}, kind: {type: string}}}
                lastGood:
                  description: The latest revision that passed its probation.
                  type: object
                  required: *recorded
                  properties: *record
                lastGoodIs:
                  description: Unproven if lastGood is a first revision that never passed, Unreadable if its record was not understood.
                  type: string
                deletionsOnProbation: {description: What the active revision has used of probation.maxDeletions., type: integer}
                probationStep:
                  description: Where a probation with steps stands.
                  type: object
                  required: [percent, since]
                  properties:
                    percent: {description: The share of the keys that the active revision serves., type: integer}
                    since: {type: string, format: date-time}
                rejected:
                  description: The revision that was rolled back. It is not tried again until it, or the probation, is edited.
                  type: object
                  required: *recorded
                  properties:
                    <<: *record
                    probation: {type: object, x-kubernetes-preserve-unknown-fields: true}
                    message: {type: string}
                history:
                  description: The five revisions before the active one, the latest first.
                  type: array
                  items:
                    type: object
                    required: *recorded
                    properties:
                      <<: *record
                      outcome: {type: string, enum: [Good, Unproven, RolledBack]}
                      message: {type: string}
                candidate:
                  description: A summary of the preview. It is complete when the condition Previewed is True.
                  type: object
                  required: *recorded
                  properties:
                    <<: *record
                    keys: {type: integer}
                    covered: {description: The keys that had a dry run of both revisions., type: integer}
                    failures: {description: The keys on which the candidate fails., type: integer}
                    creates: {description: Objects that only the candidate would leave., type: integer}
                    changes: {description: Objects and verdicts that the two would leave different., type: integer}
                    deletes: {description: Objects that only the active revision would leave., type: integer}
                lastTrap:
                  description: The latest reconcile that panicked or ran past a limit.
                  type: object
                  properties:
                    revision: {type: string}
                    controller: {type: string}
                    key: {type: string}
                    message: {type: string}
                    time: {description: When this key first trapped in this way., type: string, format: date-time}
                failingKeys:
                  description: The first 20 of the keys that make Passing false.
                  type: array
                  items:
                    type: object
                    properties:
                      controller: {type: string}
                      key: {type: string}
                      reason: {description: 'Failed, Trapped or SelfWaking.', type: string}
                host:
                  description: The host that runs it.
                  type: object
                  properties:
                    name: {description: 'Derived from its namespace, its Lease and its selector. Its replicas share it.', type: string}
                    answersWithinSeconds: {description: After this long with no answer a conflicting host takes the Module., type: integer}
                    username: {type: string}
                    groups: {type: array, items: {type: string}}
                rival:
                  description: Another host that selects it, and asks whether the first is still there.
                  type: object
                  properties:
                    name: {type: string}
                    asked: {type: string, format: date-time}
                    answered: {type: boolean}
                accusation:
                  description: A standby's report that a revision has failed its probation. The leader removes it once it has acted.
                  type: object
                  properties:
                    revision: {type: string}
                    message: {type: string}
