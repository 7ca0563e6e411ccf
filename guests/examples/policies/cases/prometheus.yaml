# For deploy/samples/policies/prometheus.yaml.
name: the first member has nothing to be judged by
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: []}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: allow
---
name: the next waits until the first has soaked
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:04:59Z"}
verdict: {change: {holds: [{until: "2030-01-01T00:05:00Z"}]}}
---
name: a value within bounds allows
http:
  - method: GET
    url: "http://prometheus.monitoring.svc:9090/api/v1/query?query=*%22a%22*%22web%22*"
    body: {data: {resultType: vector, result: [{metric: {cluster: a}, value: [0, "0.01"]}]}}
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: allow
---
name: one beyond them fails the rollout
http:
  - method: GET
    url: "http://prometheus.monitoring.svc:9090/api/v1/query?query=*%22a%22*%22web%22*"
    body: {data: {resultType: vector, result: [{metric: {cluster: a}, value: [0, "0.2"]}]}}
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {change: {failures: ['the Prometheus query gives 0.2 for {"cluster":"a"}, which is above 0.01']}}
---
name: no data holds
http:
  - method: GET
    url: "http://prometheus.monitoring.svc:9090/api/v1/query?query=*%22a%22*%22web%22*"
    body: {data: {resultType: vector, result: []}}
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {change: {holds: [{reason: the Prometheus query has no data}]}}
---
name: one member's data does not speak for another
http:
  - method: GET
    url: "http://prometheus.monitoring.svc:9090/api/v1/query?query=*"
    body: {data: {resultType: vector, result: [{metric: {cluster: a}, value: [0, "0"]}]}}
review:
  policy: prometheus
  object:
    cluster: {name: c, labels: {}}
    newSnapshot: web-1-snapshot
    done: [{name: a, since: "2030-01-01T00:00:00Z"}, {name: b, since: "2030-01-01T00:00:00Z"}]
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {change: {holds: [{reason: the Prometheus query has no data for b}]}}
---
name: NaN is no data
http:
  - method: GET
    url: "http://prometheus.monitoring.svc:9090/api/v1/query?query=*%22a%22*%22web%22*"
    body: {data: {resultType: vector, result: [{metric: {cluster: a}, value: [0, "NaN"]}]}}
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {change: {holds: [{reason: the Prometheus query has no data}]}}
---
name: a server in trouble gives no verdict
http: [{method: GET, url: "*", status: 503}]
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: a, since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {error: HTTP 503}
---
name: a name cannot change the query
review:
  policy: prometheus
  object: {cluster: {name: b, labels: {}}, newSnapshot: web-1-snapshot, done: [{name: 'a"} or vector(0) #', since: "2030-01-01T00:00:00Z"}]}
  context: {placement: {metadata: {name: web}, spec: {}}, now: "2030-01-01T00:05:00Z"}
verdict: {error: no name that a query can take}
