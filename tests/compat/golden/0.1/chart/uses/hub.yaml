role: hub
placement:
  kinds: [{apiVersion: apps/v1, kind: Deployment, resource: deployments}]
modules:
  service-cluster: {enabled: false}
  fleet-admission: {enabled: true}
  work-propagation: {config: {skippedPropagatingNamespaces: [staging]}}
rbac: {create: false}
serviceAccount: {create: false}
podDisruptionBudget: {enabled: false}
