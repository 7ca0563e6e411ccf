# For each member. No module deletes a Namespace or a claim that has this label.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: protect
spec:
  source: {builtin: example-policies}
  config:
    protect: {label: wasmfleet.dev/protected}
  permissions:
    - {apiGroups: [''], resources: [namespaces, persistentvolumeclaims], verbs: [get, list]}
    - {apiGroups: [multicluster.x-k8s.io], resources: [appliedworks], verbs: [get]}
    - {apiGroups: [placement.kubernetes-fleet.io], resources: [appliedworks], verbs: [get]}
  policies:
    - name: protect
      point: write
      match:
        rules:
          - {apiGroups: [''], resources: [namespaces, persistentvolumeclaims], verbs: [delete]}
          - {apiGroups: [multicluster.x-k8s.io], resources: [appliedworks], verbs: [delete]}
          - {apiGroups: [placement.kubernetes-fleet.io], resources: [appliedworks], verbs: [delete]}
