apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: serviceclusters.kubecarrier.io
spec:
  group: kubecarrier.io
  scope: Namespaced
  names:
    kind: ServiceCluster
    listKind: ServiceClusterList
    plural: serviceclusters
    singular: servicecluster
    shortNames: [sc]
    categories: [all, kubecarrier-provider]
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Status, type: string, jsonPath: .status.phase}
        - {name: Display Name, type: string, jsonPath: .spec.metadata.displayName}
        - {name: Kubernetes Version, type: string, jsonPath: .status.kubernetesVersion.gitVersion}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: A remote cluster, registered by a kubeconfig. Its status says whether it can be used.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata:
              type: object
              properties:
                name: {type: string, maxLength: 63, pattern: '^[a-z0-9]([-a-z0-9]*[a-z0-9])?$'}
            spec:
              type: object
              required: [kubeconfigSecret]
              properties:
                kubeconfigSecret:
                  description: A Secret in this namespace, with the key kubeconfig. Its credentials must be inline.
                  type: object
                  required: [name]
                  properties:
                    name: {type: string, minLength: 1}
                metadata:
                  description: For display only.
                  type: object
                  properties:
                    displayName: {type: string}
                    description: {type: string}
            status:
              type: object
              properties:
                phase: {description: A summary of the Ready condition., type: string}
                observedGeneration: {type: integer, format: int64}
                conditions:
                  description: ControllerReady and ServiceClusterReachable, and Ready when both are true.
                  type: array
                  items:
                    type: object
                    required: [type, status, reason, message, lastHeartbeatTime, lastTransitionTime]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastHeartbeatTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
                kubernetesVersion:
                  description: What the cluster answered to the latest probe.
                  type: object
                  required: [major, minor, gitVersion, gitCommit, gitTreeState, buildDate, goVersion, compiler, platform]
                  properties:
                    major: {type: string}
                    minor: {type: string}
                    gitVersion: {type: string}
                    gitCommit: {type: string}
                    gitTreeState: {type: string}
                    buildDate: {type: string}
                    goVersion: {type: string}
                    compiler: {type: string}
                    platform: {type: string}
