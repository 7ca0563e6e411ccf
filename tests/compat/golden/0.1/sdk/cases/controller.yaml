name: owners, finalizers, conditions, create, replace and apply
config: {greeting: good day}
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: children, data: {k: one}}}
changes:
  - apply: {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {data: {k: two}}}
expect:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a, finalizers: [conformance.test/held]}
    status:
      conditions:
        - {type: Ready, status: "True", reason: Done, message: good day, observedGeneration: 2, lastTransitionTime: "2000-01-01T00:00:00Z"}
  - apiVersion: v1
    kind: ConfigMap
    metadata:
      name: a-child
      ownerReferences: [{apiVersion: conformance.test/v1, kind: Probe, name: a, controller: true, blockOwnerDeletion: true}]
    data: {k: two}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-loose, ownerReferences: null}, data: {k: two}}
---
name: a deletion clears up, and leaves another's finalizer
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a, finalizers: [other.test/held]}, spec: {do: children, data: {k: one}}}
changes:
  - delete: {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a, finalizers: [other.test/held]}}
absent:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-loose}}
skip: [interruption, deletion, conflict, lag]
---
name: lists, fields, live reads, and waking on what was read
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: read, selector: set=x, get: one}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: b}, spec: {do: read, selector: set=z, get: none}}
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: two, labels: {set: x}}}
changes:
  - apply: {apiVersion: v1, kind: ConfigMap, metadata: {name: one, labels: {set: x}}, data: {a: "é 😀", b: "2"}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {names: [one, two], seen: {a: "é 😀", b: null}, live: true}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: b}, status: {names: [], seen: {absent: "yes"}, live: false}}
skip: [interruption, deletion, conflict]
---
name: patches, a batch and a dry run
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-target}, data: {kept: "yes"}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: patch}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {batch: [ok, not-found]}}
  - apiVersion: v1
    kind: ConfigMap
    metadata: {name: a-target}
    data: {kept: "yes", merge: "yes", strategic: "yes", json: "yes", batch: "yes"}
absent:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-dry}}
skip: [interruption, deletion, conflict, lag]
---
name: errors can be told apart
given:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: a-target}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: errors}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {errors: [denied, unknown-kind, conflict]}}
skip: [interruption, deletion, conflict, lag]
---
name: numbers, nulls and unknown fields survive a replace
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: &spec {do: relabel, big: 9007199254740993, small: -0.25, items: [null, {}, [], ""], text: "\u2028\"<&>\\"}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a, labels: {seen: "yes"}}, spec: *spec}
skip: [interruption, deletion, conflict, lag]
---
name: logs and Events
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: report}}
logs: ["info: hello from a"]
expect:
  - {apiVersion: v1, kind: Event, type: Warning, reason: Probed, message: hello, involvedObject: {kind: Probe, name: a}}
skip: [interruption, deletion, conflict, lag]
---
name: a timer does not fire early
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: later}}
changes:
  - wait: 9m
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {memo: null}}
skip: [second-pass, interruption, deletion, conflict, lag]
---
name: a timer brings the memo
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: later}}
changes:
  - wait: 10m
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {memo: {"n": 1}}}
skip: [interruption, deletion, conflict, lag]
---
name: the clock and randomness are fresh in each pass
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: system}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: b}, spec: {do: system}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {unique: true, recent: true}}
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: b}, status: {unique: true, recent: true}}
skip: [deletion, conflict, lag]
---
name: discovery and probes
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: cluster}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {plural: configmaps, discovered: true, version: 200}}
skip: [interruption, deletion, conflict, lag]
---
name: consulting a point
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: consult}}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {attached: [words], words: "well, hello"}}
skip: [interruption, deletion, conflict, lag]
---
name: a failure for good
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: fail}}
fails: "asks for no retry: as asked"
skip: [interruption, deletion, conflict, lag]
---
name: a crash is logged with its message and place
given:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, spec: {do: crash}}
fails: on purpose
logs: [on purpose, guest.]
skip: [interruption, deletion, conflict, lag]
