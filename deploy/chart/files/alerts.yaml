# Prometheus rules. docs/guides/alerts.md says what to do about each.
groups:
  - name: wasmfleet
    rules:
      - alert: WasmfleetHostDown
        expr: >-
          max by (job, namespace) (max_over_time(wasmfleet_build_info[1d])) unless max by (job, namespace) (wasmfleet_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No replica of this wasmfleet host can be scraped."
      - alert: WasmfleetNoLeader
        expr: >-
          max by (job, namespace, name) (leader_election_master_status) == 0 and on (job, namespace) max by (job, namespace) (wasmfleet_build_info)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No replica holds the Lease {{ $labels.name }}."
      - alert: WasmfleetModuleNotReady
        expr: >-
          max by (job, namespace, module, reason) (wasmfleet_module_unmet_condition{condition="Ready", reason!="Suspended"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The spec of the Module {{ $labels.module }} does not serve: {{ $labels.reason }}."
      - alert: WasmfleetModuleBlocked
        expr: >-
          max by (job, namespace, module, condition) (wasmfleet_module_unmet_condition{condition=~"Synced|Authorized|Attached"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The Module {{ $labels.module }} is not {{ $labels.condition }}."
      - alert: WasmfleetKeysFailing
        expr: >-
          max by (job, namespace, module, reason) (wasmfleet_module_unmet_condition{condition="Passing"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of the Module {{ $labels.module }} keep failing: {{ $labels.reason }}."
      - alert: WasmfleetRolledBack
        expr: >-
          sum by (job, namespace, module, reason) (increase(wasmfleet_rollbacks_total[30m])) > 0
        for: 0m
        labels: {severity: warning}
        annotations:
          summary: "A revision of the Module {{ $labels.module }} failed its probation."
      - alert: WasmfleetModuleSelectedTwice
        expr: >-
          max by (job, namespace, module) (wasmfleet_module_contested) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Two hosts select the Module {{ $labels.module }}."
      - alert: WasmfleetPolicyFailing
        expr: >-
          sum by (job, namespace, module, policy, point) (rate(wasmfleet_policy_reviews_total{verdict="failed"}[5m])) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The policy {{ $labels.module }}/{{ $labels.policy }} gives no verdict at {{ $labels.point }}."
      - alert: WasmfleetClusterDown
        expr: >-
          max by (job, namespace, cluster) (wasmfleet_clusters_down) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A cluster ({{ $labels.cluster }}) does not answer."
      - alert: WasmfleetWatchesBroken
        expr: >-
          max by (job, namespace) (wasmfleet_broken_watches) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Some watches do not work."
      - alert: WasmfleetCachesOutOfDate
        expr: >-
          sum by (job, namespace, cluster) (increase(wasmfleet_relists_total{reason!="expired"}[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The watches of a cluster ({{ $labels.cluster }}) keep missing changes."
      - alert: WasmfleetQueueBacklog
        expr: >-
          histogram_quantile(0.9, sum by (job, namespace, module, le) (rate(workqueue_queue_duration_seconds_bucket{module!=""}[5m]))) > 30
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Keys of the Module {{ $labels.module }} wait over 30 s for a reconcile."
      - alert: WasmfleetMemberSilent
        expr: >-
          max by (job, namespace, name) (member_silent_seconds) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The member {{ $labels.name }} sends no heartbeats."
      # Prometheus renames the placement's own namespace label to exported_namespace. The stage and the generation are
      # left out, since a change of either would restart the 15 minutes.
      - alert: WasmfleetPlacementIncomplete
        expr: >-
          count by (job, namespace, exported_namespace, name) (fleet_workload_placement_status_last_timestamp_seconds{conditionType!="Completed"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The placement {{ with $labels.exported_namespace }}{{ . }}/{{ end }}{{ $labels.name }} has not been complete for 15 minutes."
