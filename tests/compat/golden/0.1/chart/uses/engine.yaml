# Each value in these files has an effect on what the chart renders.
class: second
image:
  repository: registry.test/wasmfleet
  tag: pinned
  digest: sha256:0000000000000000000000000000000000000000000000000000000000000000
  pullPolicy: Always
  pullSecrets: [pull]
modules:
  own:
    labels: {team: a}
    annotations: {note: b}
    source: {oci: {reference: "registry.test/team/own:1", pullSecret: pull}}
    config: {greeting: hello}
    permissions:
      - {apiGroups: [""], resources: [configmaps], resourceNames: [one], namespaces: [team], verbs: [get]}
      - {connection: remote, nonResourceURLs: [/version], verbs: [get]}
      - {cluster: other, nonResourceURLs: [/version], verbs: [get]}
      - {points: [own/point]}
    connections:
      - {name: remote, namespaces: [team], secretNames: [remote], keys: [kubeconfig], servers: ["https://*"], allowInsecure: true}
    limits: {memory: 64Mi, timeout: 10s, concurrency: 2}
    policies: [{name: judge, point: write}]
    candidate: {source: {builtin: example-policies}}
    probation: {period: 1m}
    recording: {passes: All}
    crds: Skip
    suspend: true
    logLevel: Debug
  uploaded:
    source: {stored: {digest: "sha256:1111111111111111111111111111111111111111111111111111111111111111"}}
rbac:
  updateAnyCRD: false
  extraRules:
    - {namespaces: [team], apiGroups: [apps], resources: [deployments], resourceNames: [web], verbs: [get]}
    - {nonResourceURLs: [/livez], verbs: [get]}
serviceAccount: {name: host, annotations: {identity: cloud}}
replicas: 3
leaderElection: {ids: [first, second], namespace: leases, leaseDuration: 30s}
log: {level: debug, format: json}
otlpEndpoint: http://collector.test:4318
webhook: {port: 10250, url: "https://host.test:8443", certificateSecret: serving}
resources: {requests: {cpu: 1}, limits: {memory: 4Gi}}
cache: {sizeLimit: 1Gi}
podSecurityContext: {runAsUser: 1000}
securityContext: {runAsGroup: 1000}
spreadOver: [rack]
nodeSelector: {pool: system}
tolerations: [{operator: Exists}]
affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}}
priorityClassName: high
networkPolicy:
  enabled: true
  metricsFrom: [{podSelector: {}}]
  webhookFrom: [{namespaceSelector: {}}]
  egress: [{ports: [{port: 443}]}]
serviceMonitor: {enabled: true, interval: 1m, labels: {prometheus: main}}
prometheusRule: {enabled: true, labels: {prometheus: main}}
dashboard: {enabled: true, labels: {folder: fleet}}
commonLabels: {common: label}
podLabels: {pod: label}
podAnnotations: {pod: annotation}
extraArgs: [--drain-timeout=10s]
extraEnv: [{name: TZ, value: UTC}]
extraVolumes: [{name: extra, emptyDir: {}}]
extraVolumeMounts: [{name: extra, mountPath: /extra}]
