name: a request and its answer arrive whole
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: PUT, url: "https://service.test/v1/a%20b?c=d", header: X-Probe, send: "é", times: 3}
http:
  - {method: PUT, url: "https://service.test/v1/*", status: 201, headers: {X-Echo: back}, body: "grüße"}
requests:
  - {method: PUT, url: "https://service.test/v1/a%20b?c=d", headers: {X-Probe: a}, body: "ééé", times: 1}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {code: 201, echo: back, text: "grüße"}}
---
name: a body of many chunks is sent
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: PUT, url: "https://service.test/v1/large", header: X-Probe, send: "0123456789", times: 20000}
http:
  - {method: PUT, url: "https://service.test/v1/large", status: 204}
requests:
  - {method: PUT, url: "https://service.test/v1/large", times: 1}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {code: 204, text: ""}}
---
name: any status is an answer
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: GET, url: "https://service.test/v1/a", header: X-Probe}
http:
  - {method: GET, url: "https://service.test/v1/a", status: 503, body: later}
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {code: 503, text: later}}
---
name: a request outside the rules names the rule to add
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: POST, url: "https://service.test/v1/all/a", header: X-Probe}
fails: 'add {urls: ["https://service.test/v1/all/"], methods: [POST]} to spec.http'
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {errors: [denied]}}
---
name: a service that does not answer is unreachable
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: GET, url: "https://service.test/v1/a", header: X-Probe}
http:
  - {method: GET, url: "https://service.test/v1/a", error: the cable is cut}
fails: the cable is cut
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {errors: [unreachable]}}
---
name: a body past the limit is invalid
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: PUT, url: "https://service.test/v1/a", header: X-Probe, send: "0123456789", times: 500000}
fails: 4 MiB at most
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {errors: [invalid]}}
---
name: a header cannot stand in for the method
given:
  - apiVersion: conformance.test/v1
    kind: Probe
    metadata: {name: a}
    spec: {do: call, method: GET, url: "https://service.test/v1/a", header: X-HTTP-Method-Override}
fails: x-http-method-override cannot be set
expect:
  - {apiVersion: conformance.test/v1, kind: Probe, metadata: {name: a}, status: {errors: [invalid]}}
---
name: a policy calls a service
http:
  - {method: GET, url: "https://service.test/v1/reason", body: the service says no}
review:
  policy: judge
  object: {apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: judged}, data: {verdict: call}}
verdict: {deny: the service says no}
