# For deploy/samples/policies/cost.yaml.
name: the cheapest gains most, and a label that is no number nothing
review:
  policy: cost
  object:
    - {name: a, labels: {cost: "0.30"}, score: 5}
    - {name: b, labels: {cost: "0.10"}, score: 0}
    - {name: c, labels: {cost: cheap}, score: 0}
  context: {placement: {metadata: {name: web}, spec: {}}, currentTargets: []}
verdict: {change: [{score: 6}, {score: 100}, {score: 0}]}
