name: an image with no version is denied
review:
  object:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      selector: {matchLabels: &labels {app: web}}
      template:
        metadata: {labels: *labels}
        spec:
          containers: [{name: web, image: "nginx:latest"}]
verdict:
  deny: nginx:latest needs a version or a digest
---
name: pinned and exempt images are allowed
review:
  object:
    apiVersion: apps/v1
    kind: Deployment
    metadata: {name: web}
    spec:
      selector: {matchLabels: &labels {app: web}}
      template:
        metadata: {labels: *labels}
        spec:
          containers:
            - {name: web, image: "nginx:1.27"}
            - {name: tool, image: registry.example.com/sandbox/tool}
verdict: allow
