name: a Website gets a Deployment and a Service, which follow it
given:
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:1"}}
changes:
  - apply: {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:2", replicas: 3}}
  - delete: {apiVersion: v1, kind: Service, metadata: {name: shop}}
expect:
  - apiVersion: apps/v1
    kind: Deployment
    metadata: {name: shop, ownerReferences: [{kind: Website, name: shop, controller: true}]}
    spec: {replicas: 3, template: {spec: {containers: [{image: "shop:2"}]}}}
  - apiVersion: v1
    kind: Service
    metadata: {name: shop, ownerReferences: [{kind: Website, name: shop}]}
    spec: {ports: [{port: 80, targetPort: 8080}]}
  - apiVersion: web.example.com/v1
    kind: Website
    metadata: {name: shop}
    status: {conditions: [{type: Available, status: "False", reason: NoPodReady}]}
---
name: a Website is available once a Pod is ready
given:
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:1"}}
changes:
  - apply: {apiVersion: apps/v1, kind: Deployment, metadata: {name: shop}, status: {replicas: 1, readyReplicas: 1}}
expect:
  - apiVersion: web.example.com/v1
    kind: Website
    metadata: {name: shop}
    status: {readyReplicas: 1, conditions: [{type: Available, status: "True"}]}
---
name: somebody else's Service is left alone
given:
  - {apiVersion: v1, kind: Service, metadata: {name: shop}, spec: {ports: [{port: 5432}]}}
  - {apiVersion: web.example.com/v1, kind: Website, metadata: {name: shop}, spec: {image: "shop:1"}}
fails: does not belong to this Website
expect:
  - {apiVersion: v1, kind: Service, metadata: {name: shop, ownerReferences: null}, spec: {ports: [{port: 5432}]}}
