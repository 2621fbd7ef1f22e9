# Each rule drops the replica's labels, so that a change of leader does not start its wait again.
groups:
  - name: drainlog
    rules:
      - alert: DrainlogAbsent
        expr: absent(drainlog_leader)
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica of drainlog is scraped. Check its pods and the scrape configuration."}
      - alert: DrainlogNoLeader
        expr: max by (cluster, namespace) (drainlog_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "No replica leads, so nothing is recorded or drained. Check Postgres and /readyz."}
      - alert: DrainlogViewStale
        expr: max by (cluster, namespace, kind) (drainlog_watch_stale_seconds{kind!="notice"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "drainlog cannot watch the kind {{ $labels.kind }}, so what depends on it waits."}
      - alert: DrainlogTwoDatabases
        expr: max by (cluster, namespace) (drainlog_other_leader) > 0
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "This drainlog does nothing, since one with another database acts on the cluster. Its status names it."}
      - alert: DrainlogClockSkewed
        expr: max by (cluster, namespace) (drainlog_clock_skewed) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "drainlog's clock differs from the API server's, so it starts and forces nothing."}
      - alert: DrainlogStuck
        expr: max by (cluster, namespace, policy, cause) (drainlog_stuck_nodes) > 0
        labels: {severity: warning}
        annotations: {summary: "Nodes are due and make no progress ({{ $labels.cause }}). Run drainlog status."}
      - alert: DrainlogDrainOverdue
        expr: max by (cluster, namespace) (drainlog_drains_overdue) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Drains are past their deadline. Run drainlog status."}
      - alert: DrainlogDrainWithoutDeadline
        expr: max by (cluster, namespace) (drainlog_drains_without_deadline) > 0
        for: 2h
        labels: {severity: warning}
        annotations: {summary: "Drains are running that nothing will end by force. Run drainlog status."}
      - alert: DrainlogPodsMissing
        expr: max by (cluster, namespace) (drainlog_oldest_missing_pod_seconds) > 900
        labels: {severity: warning}
        annotations: {summary: "Pods that drainlog moved are not back after 15 minutes. Run drainlog status."}
      - alert: DrainlogPolicyBroken
        expr: max by (cluster, namespace) (drainlog_policies_broken) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A policy cannot be used, and its nodes are only observed. Run drainlog lint."}
      - alert: DrainlogPolicyFileBad
        expr: max by (cluster, namespace) (drainlog_policy_files_bad) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A policy file is bad, and a replica that restarts will exit. See drainlog's output."}
      - alert: DrainlogActionsFailing
        expr: sum by (cluster, namespace, type) (increase(drainlog_actions_total{outcome="error"}[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The action {{ $labels.type }} keeps failing. Run drainlog status."}
      - alert: DrainlogRuleErrors
        expr: sum by (cluster, namespace) (increase(drainlog_rule_errors_total[15m])) > 0
        labels: {severity: warning}
        annotations: {summary: "A rule failed, so a node or a policy is set aside. Run drainlog status."}
      - alert: DrainlogCommitsSlow
        expr: histogram_quantile(0.99, sum by (cluster, namespace, le) (rate(drainlog_commit_seconds_bucket[5m]))) > 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Commits take over a second, and every action waits for one. Check Postgres."}
      - alert: DrainlogNotificationsFailing
        expr: sum by (cluster, namespace, receiver) (increase(drainlog_notification_failures_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "Notifications keep failing ({{ $labels.receiver }}). The leader's output says why."}
      - alert: DrainlogForcedDeletions
        expr: sum by (cluster, namespace) (increase(drainlog_forced_deletions_total[15m])) > 0
        labels: {severity: info}
        annotations: {summary: "Pods were deleted for a deadline. Run drainlog history."}
