# Deleting one of these CRDs deletes its objects, and with them the workloads that they own or shape.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: wasmfleet-crd-guard
spec:
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        resources: [customresourcedefinitions]
        operations: [DELETE]
  # Not resourceNames: a request that deletes a whole collection has no name.
  matchConditions:
    - name: owns-workloads
      expression: >-
        oldObject.metadata.name in [
        'appliedworks.multicluster.x-k8s.io',
        'works.multicluster.x-k8s.io',
        'clusterresourceplacements.fleet.azure.com',
        'appliedworks.placement.kubernetes-fleet.io',
        'works.placement.kubernetes-fleet.io',
        'clusterresourceplacements.placement.kubernetes-fleet.io',
        'resourceplacements.placement.kubernetes-fleet.io',
        'clusterresourcebindings.placement.kubernetes-fleet.io',
        'resourcebindings.placement.kubernetes-fleet.io',
        'clusterresourceenvelopes.placement.kubernetes-fleet.io',
        'resourceenvelopes.placement.kubernetes-fleet.io',
        'clusterresourceoverrides.placement.kubernetes-fleet.io',
        'resourceoverrides.placement.kubernetes-fleet.io',
        'clusterresourceoverridesnapshots.placement.kubernetes-fleet.io',
        'resourceoverridesnapshots.placement.kubernetes-fleet.io',
        'multiclusterservices.networking.karmada.io',
        'works.work.karmada.io',
        'clusters.cluster.karmada.io']
  validations:
    - expression: oldObject.metadata.?annotations[?'wasmfleet.dev/allow-deletion'].orValue('') == 'true'
      messageExpression: >-
        'deleting this CRD can delete workloads on member clusters. If you mean that, first run: kubectl annotate crd '
        + oldObject.metadata.name + ' wasmfleet.dev/allow-deletion=true'
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: wasmfleet-crd-guard
spec:
  policyName: wasmfleet-crd-guard
  validationActions: [Deny]
