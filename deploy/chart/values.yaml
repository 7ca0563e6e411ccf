# values.schema.json describes every value, and docs/guides/install.md has examples.

# engine, hub or member
role: engine
# For a hub or a member: v1beta1, v1alpha1, or a list of both. Empty means those whose CRDs are installed, or else v1alpha1.
fleetAPI: []
# For a further release in the same cluster. It runs only the Modules labelled wasmfleet.dev/class with this value.
class: ""

image:
  repository: wasmfleet
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

member:
  name: ""
  # Run the Modules that the hub places here. They can do all that the host can.
  acceptModules: false
  hub:
    kubeconfigSecret: hub-kubeconfig
    # In place of that Secret: a server, with a tokenFile or a clientCertificateSecret.
    server: ""
    caBundle: ""
    insecureSkipTLSVerify: false
    tokenFile: ""
    tokenSidecar: {}
    clientCertificateSecret: ""

# By name: changes to the bundled Modules, and your own.
#   service-cluster: {enabled: false}
#   fleet-admission: {enabled: true}
#   fleet-placement: {config: {skippedPropagatingNamespaces: [staging]}}
#   copier:
#     source: {oci: {reference: "registry.example.com/team/copier:1.2"}}
#     permissions: [{apiGroups: [""], resources: [configmaps], verbs: [list, create, update]}]
modules: {}
keepEdits: true

placement:
  # The only kinds to place, such as {apiVersion: apps/v1, kind: Deployment, resource: deployments}. Empty means all.
  kinds: []

# For a hub or a member: refuses to delete the CRDs that own workloads.
crdGuard:
  enabled: true

rbac:
  create: true
  updateAnyCRD: true
  extraRules: []

serviceAccount:
  create: true
  name: ""
  annotations: {}

replicas: 2
leaderElection:
  ids: []
  namespace: ""
  leaseDuration: 15s

log:
  level: info
  format: text
otlpEndpoint: ""

webhook:
  port: 9443
  url: ""
  certificateSecret: ""

resources:
  requests: {cpu: 100m, memory: 256Mi}
  limits: {memory: 3Gi}
cache:
  sizeLimit: 2Gi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

podDisruptionBudget:
  enabled: true
spreadOver: [kubernetes.io/hostname, topology.kubernetes.io/zone]
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

networkPolicy:
  enabled: false
  metricsFrom: []
  webhookFrom: []
  egress: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

commonLabels: {}
podLabels: {}
podAnnotations: {}
extraArgs: []
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
