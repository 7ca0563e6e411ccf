# For the hub. No member changes at the weekend, and none in the region us over the end of the year.
apiVersion: wasmfleet.dev/v1alpha1
kind: Module
metadata:
  name: freeze
spec:
  source: {builtin: example-policies}
  config:
    freeze:
      - {name: weekend, timeZone: Europe/Berlin, from: "Fri 16:00", until: "Mon 08:00"}
      - name: year-end
        timeZone: America/New_York
        from: "2030-12-20"
        until: "2031-01-03"
        memberLabels: {region: us}
  policies:
    - {name: freeze, point: fleet/gate}
