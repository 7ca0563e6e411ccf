# For the hub. The rollout of a placement with the label gate=error-rate fails if over 1% of its requests do.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: prometheus
spec:
  source: {builtin: example-policies}
  config:
    prometheus:
      url: http://prometheus.monitoring.svc:9090
      query: >-
        sum by (cluster) (rate(http_requests_total{cluster=~"${members}", namespace="${placement}", code=~"5.."}[5m]))
        / sum by (cluster) (rate(http_requests_total{cluster=~"${members}", namespace="${placement}"}[5m]))
        or 0 * sum by (cluster) (rate(http_requests_total{cluster=~"${members}", namespace="${placement}"}[5m]))
      memberLabel: cluster
      max: 0.01
      soak: 5m
  http:
    - {urls: ["http://prometheus.monitoring.svc:9090/api/v1/query"], methods: [GET]}
  policies:
    - name: prometheus
      point: fleet/gate
      match: {objectSelector: {matchLabels: {gate: error-rate}}}
