# What `make golden` runs and then stores. Between them they must use every field of the spec.
everything:
  source: &sdk {stored: {digest: SDK_DIGEST}}
  config: {greeting: first}
  connections: &connections
    - name: remote
      namespaces: [promise]
      secretNames: [remote]
      keys: [kubeconfig]
      servers: ['https://*.example.test:6443']
      allowInsecure: true
  permissions: &permissions
    - {apiGroups: [conformance.test], resources: [probes], verbs: [get, list, update, patch]}
    - {apiGroups: [conformance.test], resources: [probes/status], verbs: [update]}
    - {apiGroups: [''], resources: [configmaps], namespaces: [promise], verbs: [get, list, create, update, patch, delete]}
    - {apiGroups: [''], resources: [events], verbs: [create]}
    - {nonResourceURLs: [/version], verbs: [get]}
    - {points: [conformance/words]}
    - {cluster: other, apiGroups: [''], resources: [configmaps], resourceNames: [one], verbs: [get]}
    - {connection: remote, nonResourceURLs: [/readyz], verbs: [get]}
  limits: &limits {memory: 64Mi, timeout: 2m, concurrency: 4}
  policies: &policies
    - {name: words, point: conformance/words, order: 10, timeoutSeconds: 30, match: {modules: [everything]}}
    - name: judge
      point: write
      monitor: true
      failurePolicy: Ignore
      match: {rules: [{apiGroups: [''], resources: [secrets], verbs: [delete]}]}
    - name: judge
      point: admission
      timeoutSeconds: 30
      match:
        rules: [{apiGroups: [''], resources: [configmaps], verbs: [create]}]
        namespaces: [promise]
        namespaceSelector:
          matchLabels: {kubernetes.io/metadata.name: promise}
          matchExpressions: [{key: stage, operator: NotIn, values: [exempt]}]
        objectSelector:
          matchLabels: {judge: me}
          matchExpressions: [{key: stage, operator: NotIn, values: [exempt]}]
      webhook: {mutating: true, includeHost: true, name: judge.promise.test, configuration: judges, labels: {team: a}}
  candidate:
    source: *sdk
    config: {greeting: next}
    connections: *connections
    permissions: *permissions
    limits: *limits
    policies: *policies
  probation: {period: 1s, maxFailingKeys: 100, maxDeletions: 100}
  logLevel: Debug
  recording: {passes: All, maxSize: 33554432, showSecrets: true}
  crds: Adopt

pulled:
  source: &pulled {oci: {reference: SIGNED_REFERENCE, pullSecret: pull}}
  config: {namespace: promise-pulled}
  permissions: &answering [{apiGroups: [''], resources: [configmaps], verbs: [list, patch]}]
  candidate: {source: *pulled, config: {namespace: promise-pulled, unused: 9007199254740993}, permissions: *answering}

rolled-back:
  source: {stored: {digest: CONTROLLER_DIGEST}}
  config: {namespace: promise-rolled-back}
  permissions: *answering

suspended:
  source: {builtin: fleet-admission}
  candidate: {source: {builtin: fleet-admission}, config: {validation: false, guardRail: true}}
  suspend: true
