# What the host needs for itself. The rest of its RBAC follows from the Modules' permissions.
always:
  - {apiGroups: [wasmfleet.dev], resources: [modules], verbs: [get, list, watch]}
  - {apiGroups: [wasmfleet.dev], resources: [modules/status], verbs: [update, patch]}
  - {apiGroups: [wasmfleet.dev], resources: [codechunks], verbs: [get, list, create, patch, delete]}
  - {apiGroups: [wasmfleet.dev], resources: [previews], verbs: [create, patch, delete]}
  - {apiGroups: [wasmfleet.dev], resources: [inquiries], verbs: [list, watch, delete]}
  - {apiGroups: [wasmfleet.dev], resources: [inquiries/status], verbs: [patch]}
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get, list, create]}
  # With the CRDs, these confirm that a kind which discovery leaves out has really gone.
  - {apiGroups: [apiregistration.k8s.io], resources: [apiservices], verbs: [list]}
  # For a Module with a policy at any point, it looks for webhooks that an earlier revision left.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
    verbs: [list, watch]
# In its own namespace: pull secrets, and the webhook's certificate.
secrets: {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, patch]}
updateCRDs:
  apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames: [modules.wasmfleet.dev, codechunks.wasmfleet.dev, previews.wasmfleet.dev, inquiries.wasmfleet.dev]
  verbs: [update]
# Once a Module has an admission policy.
webhooks:
  apiGroups: [admissionregistration.k8s.io]
  resources: [validatingwebhookconfigurations, mutatingwebhookconfigurations]
  verbs: [get, create, update, delete]
