# Each expression drops the labels of the controller's pod, so that a new leader does not restart an alert.
# The chart replaces ENDLESS_SECONDS.
groups:
  - name: faultline
    rules:
      - alert: FaultlineRecoveryStuck
        expr: count by (namespace, kind, name, target_namespace) (last_over_time(faultline_fault_start_time_seconds{phase="Recovering"}[2m]))
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has not recovered in 10 minutes."
          description: "Pods in {{ $labels.target_namespace }} may still have its fault. See why with: faultline status -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}"
      - alert: FaultlineEndlessFault
        expr: time() - max by (namespace, kind, name, target_namespace) (last_over_time(faultline_fault_start_time_seconds{has_end="false"}[2m])) > ENDLESS_SECONDS
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has no end, and began {{ $value | humanizeDuration }} ago."
          description: "It disrupts pods in {{ $labels.target_namespace }}. End it with: faultline abort -n {{ $labels.namespace }} {{ $labels.kind }}/{{ $labels.name }}"
      # The range keeps the alert when the run is deleted.
      - alert: FaultlineRunFailed
        expr: time() - max by (namespace, kind, name, verdict) (max_over_time(faultline_failure_time_seconds[1h])) < 3600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.namespace }}/{{ $labels.name }} has the verdict {{ $labels.verdict }}."
          description: "See the cause with: faultline history -n {{ $labels.namespace }}"
      - alert: FaultlineNoSyncedLeader
        expr: absent(faultline_leader == 1) or min(faultline_resource_synced) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No Faultline controller leads with a current view of the cluster.
          description: "Experiments do not run, and a pod-failure may not end. See why with: faultline doctor"
      - alert: FaultlineDaemonMissing
        expr: max by (node) (last_over_time(faultline_node_without_daemon[2m]))
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} has no ready Faultline daemon."
          description: "Only pod-kill and pod-failure work on its pods. See why with: faultline doctor"
