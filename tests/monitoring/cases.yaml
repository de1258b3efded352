# Each alert fires when it should, across a change of leader, and not before.
rule_files: [alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - series: 'faultline_fault_start_time_seconds{pod="old", namespace="chaos", kind="PodChaos", name="stuck", target_namespace="shop", phase="Recovering", has_end="true"}'
        values: 0x5 stale
      - series: 'faultline_fault_start_time_seconds{pod="new", namespace="chaos", kind="PodChaos", name="stuck", target_namespace="shop", phase="Recovering", has_end="true"}'
        values: _x7 0x20
      - series: 'faultline_fault_start_time_seconds{pod="new", namespace="chaos", kind="PodChaos", name="slow", target_namespace="shop", phase="Recovering", has_end="true"}'
        values: 0x6 stale
    alert_rule_test:
      - {eval_time: 9m, alertname: FaultlineRecoveryStuck}
      - eval_time: 11m
        alertname: FaultlineRecoveryStuck
        exp_alerts:
          - exp_labels: {severity: critical, namespace: chaos, kind: PodChaos, name: stuck, target_namespace: shop}
            exp_annotations:
              summary: PodChaos chaos/stuck has not recovered in 10 minutes.
              description: "Pods in shop may still have its fault. See why with: faultline status -n chaos PodChaos/stuck"

  - interval: 1m
    input_series:
      - series: 'faultline_fault_start_time_seconds{pod="a", namespace="chaos", kind="PodChaos", name="forgotten", target_namespace="shop", phase="Running", has_end="false"}'
        values: 0x70 stale
      - series: 'faultline_fault_start_time_seconds{pod="a", namespace="chaos", kind="PodChaos", name="long", target_namespace="shop", phase="Running", has_end="true"}'
        values: 0x90
    alert_rule_test:
      - {eval_time: 59m, alertname: FaultlineEndlessFault}
      - eval_time: 61m
        alertname: FaultlineEndlessFault
        exp_alerts:
          - exp_labels: {severity: warning, namespace: chaos, kind: PodChaos, name: forgotten, target_namespace: shop}
            exp_annotations:
              summary: PodChaos chaos/forgotten has no end, and began 1h 1m 0s ago.
              description: "It disrupts pods in shop. End it with: faultline abort -n chaos PodChaos/forgotten"
      - {eval_time: 74m, alertname: FaultlineEndlessFault}

  - interval: 1m
    input_series:
      - series: 'faultline_failure_time_seconds{namespace="shop", kind="Workflow", name="deleted", verdict="Failed"}'
        values: _x5 300x2 stale
      - series: 'faultline_failure_time_seconds{namespace="shop", kind="Workflow", name="old", verdict="Failed"}'
        values: -4000x90
    alert_rule_test:
      - {eval_time: 4m, alertname: FaultlineRunFailed}
      - eval_time: 30m
        alertname: FaultlineRunFailed
        exp_alerts:
          - exp_labels: {severity: warning, namespace: shop, kind: Workflow, name: deleted, verdict: Failed}
            exp_annotations:
              summary: Workflow shop/deleted has the verdict Failed.
              description: "See the cause with: faultline history -n shop"
      - {eval_time: 66m, alertname: FaultlineRunFailed}

  # The leader is healthy for 10 minutes, cannot list pods for 10, is healthy for 10, and then goes.
  - interval: 1m
    input_series:
      - {series: 'faultline_leader{pod="standby"}', values: 0x50}
      - {series: 'faultline_leader{pod="leader"}', values: 1x29 stale}
      - {series: 'faultline_resource_synced{pod="leader", resource="nodes"}', values: 1x29 stale}
      - {series: 'faultline_resource_synced{pod="leader", resource="pods"}', values: 1x9 0x9 1x9 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: FaultlineNoSyncedLeader}
      - eval_time: 16m
        alertname: FaultlineNoSyncedLeader
        exp_alerts: &no-leader
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Faultline controller leads with a current view of the cluster.
              description: "Experiments do not run, and a pod-failure may not end. See why with: faultline doctor"
      - {eval_time: 34m, alertname: FaultlineNoSyncedLeader}
      - {eval_time: 36m, alertname: FaultlineNoSyncedLeader, exp_alerts: *no-leader}

  - interval: 1m
    input_series:
      - {series: 'faultline_node_without_daemon{node="broken"}', values: 1x20}
      - {series: 'faultline_node_without_daemon{node="joining"}', values: 1x3 stale}
    alert_rule_test:
      - {eval_time: 14m, alertname: FaultlineDaemonMissing}
      - eval_time: 16m
        alertname: FaultlineDaemonMissing
        exp_alerts:
          - exp_labels: {severity: warning, node: broken}
            exp_annotations:
              summary: Node broken has no ready Faultline daemon.
              description: "Only pod-kill and pod-failure work on its pods. See why with: faultline doctor"
