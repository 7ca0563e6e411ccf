# Names a member, after the key `name` of the overlay's ConfigMap `wasmfleet-member`. See docs/guides/install.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
replacements:
  - source: {kind: ConfigMap, name: wasmfleet-member, fieldPath: data.name}
    targets:
      - select: {kind: Module, name: work-applier|fleet-applier}
        fieldPaths:
          - spec.config.memberName
          - spec.permissions.[cluster=hub].resourceNames.0
      - select: {kind: Module, name: internal-member-cluster|fleet-agent}
        fieldPaths: [spec.config.memberName]
      - select: {kind: Module, name: work-applier|internal-member-cluster|fleet-applier|fleet-agent}
        fieldPaths: ['spec.permissions.[cluster=hub].namespaces.0']
        options: {delimiter: '-', index: 2}
