# For a hub and for its members. Neither host's RBAC then covers a Secret outside its own namespace.
placement:
  kinds:
    - {apiVersion: v1, kind: ConfigMap, resource: configmaps}
    - {apiVersion: v1, kind: Service, resource: services}
    - {apiVersion: apps/v1, kind: Deployment, resource: deployments}
modules:
  multi-cluster-service: {enabled: false}
  service-cluster: {enabled: false}
rbac:
  updateAnyCRD: false
