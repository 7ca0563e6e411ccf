name: a labelled ConfigMap is copied, and the copy follows it
given:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: colours, labels: {example.wasmfleet.dev/copy: "true"}}
    data: {sky: blue}
changes:
  - apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: colours}, data: {sky: grey}}
expect:
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: colours-copy, ownerReferences: [{name: colours}]}
    data: {sky: grey}
---
name: a ConfigMap that is not a copy is left alone
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: colours-copy}, data: {mine: "yes"}}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: colours, labels: {example.wasmfleet.dev/copy: "true"}}
    data: {sky: blue}
fails: colours-copy exists, and is not a copy
expect:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: colours-copy}, data: {mine: "yes", sky: null}}
