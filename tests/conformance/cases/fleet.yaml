name: a score is added to
review:
  policy: scores
  object: [{name: a, labels: {tier: edge}, properties: {nodes: "3"}, score: 10}, {name: b, labels: {}, properties: {}, score: -1}]
  context: {placement: {metadata: {name: web}, spec: {}}, currentTargets: []}
verdict:
  change: [{name: a, labels: {tier: edge}, score: 11}, {name: b, score: -1}]
---
name: health, and the object keeps what the type does not know
review:
  policy: health
  object: {apiVersion: a.test/v1, kind: Thing, metadata: {name: t}, data: {k: v}, status: {phase: Broken}, health: {state: Unknown, reason: ""}}
  context: {cluster: a}
verdict:
  change: {data: {k: v}, health: {state: Failed, reason: Broken on a}}
---
name: a gate adds its hold to those before
review:
  policy: gate
  object:
    cluster: {name: b, labels: {}}
    oldSnapshot: null
    newSnapshot: web-1-snapshot
    done: []
    holds: [{until: "2030-01-01T00:00:00Z", reason: earlier}]
    failures: []
  context: {placement: {metadata: {name: web}, spec: {}}, run: null, now: "2030-06-01T12:00:00Z"}
verdict:
  change: {oldSnapshot: null, holds: [{reason: earlier}, {until: "2030-06-01T12:00:00Z", reason: b is first}], failures: []}
---
name: a gate fails
review:
  policy: gate
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-06-01T12:00:00Z"}
verdict:
  change: {failures: [after a]}
