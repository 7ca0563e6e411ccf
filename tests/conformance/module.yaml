apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: conformance
spec:
  permissions:
    - {apiGroups: [conformance.test], resources: [probes], verbs: [get, list, update, patch]}
    - {apiGroups: [conformance.test], resources: [probes/status], verbs: [update]}
    - {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create]}
    - {nonResourceURLs: [/version], verbs: [get]}
    - {points: [conformance/words]}
  http:
    - {urls: ["https://service.test/v1/"], methods: [GET, PUT, DELETE]}
  policies:
    - {name: words, point: conformance/words}
    - {name: scores, point: fleet/scores}
    - {name: health, point: fleet/health}
    - {name: gate, point: fleet/gate}
    - name: judge
      point: admission
      match:
        namespaces: [judged]
        rules: [{apiGroups: [""], resources: [configmaps], verbs: [create, update]}]
      webhook: {mutating: true}
