# For deploy/samples/policies/freeze.yaml.
name: the weekend begins by the clock in Berlin
review:
  policy: freeze
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-07-05T14:00:00Z"}
verdict: {change: {holds: [{until: "2030-07-08T06:00:00Z", reason: the freeze weekend is on}]}}
---
name: a minute earlier a member may change
review:
  policy: freeze
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-07-05T13:59:00Z"}
verdict: allow
---
name: a window with labels holds its members
review:
  policy: freeze
  object: {cluster: {name: b, labels: {region: us}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-12-24T12:00:00Z"}
verdict: {change: {holds: [{until: "2031-01-03T05:00:00Z"}]}}
---
name: and no others
review:
  policy: freeze
  object: {cluster: {name: b, labels: {region: eu}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-12-24T12:00:00Z"}
verdict: allow
---
name: an urgent placement is let through
review:
  policy: freeze
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web, annotations: {wasmfleet.dev/ignore-freeze: "true"}}, spec: {}}, now: "2030-07-06T12:00:00Z"}
verdict: allow
