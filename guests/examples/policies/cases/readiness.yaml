# For deploy/samples/policies/readiness.yaml.
name: a Job that runs is not available yet
review:
  policy: readiness
  object: {apiVersion: batch/v1, kind: Job, metadata: {name: j}, status: {active: 1}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: NotYet, reason: "it has not completed"}}}
---
name: a Job that is complete is available
review:
  policy: readiness
  object: {apiVersion: batch/v1, kind: Job, metadata: {name: j}, status: {conditions: [{type: Complete, status: "True"}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: Available, reason: "it is complete"}}}
---
name: a Job that has given up fails
review:
  policy: readiness
  object: {apiVersion: batch/v1, kind: Job, metadata: {name: j}, status: {conditions: [{type: Failed, status: "True", reason: BackoffLimitExceeded}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: Failed, reason: "Failed is True: BackoffLimitExceeded"}}}
---
name: Ready makes a custom resource available
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {observedGeneration: 2, conditions: [{type: Ready, status: "True"}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: Available, reason: "Ready is True"}}}
---
name: Ready for an earlier generation does not
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {conditions: [{type: Ready, status: "True", observedGeneration: 1}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: NotYet}}}
---
name: one that is not Ready says why
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {conditions: [{type: Ready, status: "False", message: no issuer}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: NotYet, reason: "Ready is False: no issuer"}}}
---
name: Stalled fails it
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {conditions: [{type: Stalled, status: "True", message: bad chart}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: Failed, reason: "Stalled is True: bad chart"}}}
---
name: Stalled for an earlier generation does not
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {observedGeneration: 1, conditions: [{type: Stalled, status: "True"}]}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: NotYet}}}
---
name: a listed kind waits for its first status
review:
  policy: readiness
  object: {apiVersion: cert-manager.io/v1, kind: Certificate, metadata: {name: w, generation: 2}, status: {}, health: {state: Unknown}}
  context: {cluster: a}
verdict: {change: {health: {state: NotYet, reason: "it has no Ready condition yet"}}}
---
name: any other kind with no status is left alone
review:
  policy: readiness
  object: {apiVersion: a.test/v1, kind: Widget, metadata: {name: w, generation: 2}, status: {}, health: {state: Unknown}}
  context: {cluster: a}
verdict: allow
---
name: a built-in verdict stands
review:
  policy: readiness
  object: {apiVersion: apps/v1, kind: Deployment, metadata: {name: d}, status: {conditions: [{type: Ready, status: "True"}]}, health: {state: NotYet}}
  context: {cluster: a}
verdict: allow
