name: allow
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: none}}
verdict: allow
---
name: deny, with the context
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: deny}}
verdict: {deny: no CREATE for admin}
---
name: an object that exists is updated
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: deny}}
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: deny}}
verdict: {deny: no UPDATE for admin}
---
name: change
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: change}}
verdict:
  change: {metadata: {labels: {judged: hello}}, data: {verdict: change}}
---
name: a policy reads
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: reasons, namespace: judged}, data: {reason: because}}
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: read}}
verdict: {deny: because}
---
name: an error is no verdict
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: error}}
verdict: {error: as asked}
---
name: a crash is no verdict
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: crash}}
verdict: {error: on purpose}
logs: [guest.]
---
name: a change keeps the fields that the policy does not know
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {verdict: change}, novel: 9007199254740993}
  context: {operation: CREATE, userInfo: {username: someone}}
verdict:
  change: {metadata: {labels: {judged: hello}}, novel: 9007199254740993}
---
name: a controller's own point, and the config
config: {greeting: there}
review: {point: conformance/words, object: hi}
verdict: {change: hi there}
