# Prometheus alert rules for walproxy. docs/alerts.md says what to do about each.
groups:
  - name: walproxy
    rules:
      - alert: WalproxyDown
        expr: up{job=~"walproxy.*"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: WalproxyCommitsHang
        expr: walproxy_health{verdict="hanging"} == 1
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Commits hang, as {{ $labels.instance }} sees its group"}
      # A proxy that is asynchronous on purpose has never been waited for.
      - alert: WalproxyCommitsUnprotected
        expr: walproxy_health{verdict="unprotected"} == 1 and ignoring (verdict) max_over_time(walproxy_commits_wait[7d]) == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "The group of {{ $labels.instance }} no longer protects commits"}
      - alert: WalproxyAheadContradicted
        expr: walproxy_ahead_alarm == 1
        labels: {severity: critical}
        annotations: {summary: "The upstream contradicted WAL that {{ $labels.instance }} acknowledged ahead"}
      - alert: WalproxyLostCommits
        expr: walproxy_lost_commits > 0
        labels: {severity: critical}
        annotations: {summary: "The upstream of {{ $labels.instance }} lacks {{ $value }} commits"}
      - alert: WalproxyUpstreamDown
        expr: walproxy_upstream_state{state="streaming"} == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is not streaming from its upstream"}
      - alert: WalproxyQuorumLost
        expr: walproxy_quorum_met == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Commits wait for the quorum of {{ $labels.instance }}"}
      - alert: WalproxyAcknowledgementStalled
        expr: |
          walproxy_position_bytes{position="confirmed"} > ignoring (position) walproxy_position_bytes{position="acknowledged"}
          and ignoring (position) changes(walproxy_position_bytes{position="acknowledged"}[2m]) == 0
          and ignoring (state) walproxy_upstream_state{state="streaming"} == 1
          and walproxy_quorum_met == 1
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has stopped acknowledging WAL"}
      - alert: WalproxyDamage
        expr: walproxy_damaged_files > 0
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has damaged files"}
      - alert: WalproxySlotInvalidated
        expr: walproxy_slot_invalidated == 1
        labels: {severity: critical}
        annotations: {summary: "Slot {{ $labels.slot }} on {{ $labels.instance }} has lost its WAL"}
      - alert: WalproxyArchiveGap
        expr: time() - walproxy_archive_last_gap_timestamp_seconds < 86400 and walproxy_archive_last_gap_timestamp_seconds > 0
        labels: {severity: critical}
        annotations: {summary: "The archive of {{ $labels.instance }} has a gap"}
      - alert: WalproxyArchiveCorrupt
        expr: walproxy_archive_corrupt_objects > 0
        labels: {severity: critical}
        annotations: {summary: "The archive of {{ $labels.instance }} has corrupt objects"}
      - alert: WalproxyGroupDegraded
        expr: walproxy_health{verdict="degraded"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The group of {{ $labels.instance }} is degraded"}
      - alert: WalproxyHealthUnknown
        expr: walproxy_health{verdict="unknown"} == 1 and ignoring (verdict) max_over_time(walproxy_commits_wait[7d]) == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot tell whether commits are safe"}
      - alert: WalproxyPatroniDrift
        expr: walproxy_patroni_drift == 1
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The Patroni cluster of {{ $labels.instance }} has left the recipe"}
      - alert: WalproxyClientRefused
        expr: walproxy_refused_clients > 0
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refuses a client again and again"}
      - alert: WalproxyStillLearning
        expr: walproxy_learner == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} is still a learner, and counts in no handover"}
      - alert: WalproxyArchiveFailing
        expr: walproxy_archive_failing == 1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot archive"}
      - alert: WalproxyArchiveLagging
        expr: walproxy_archive_lag_bytes / walproxy_wal_max_bytes > 0.5
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The archive of {{ $labels.instance }} lags by over half of buffer.max_size"}
      - alert: WalproxyDiskLow
        expr: walproxy_disk_free_bytes / walproxy_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has {{ $value | humanizePercentage }} of its disk left"}
      - alert: WalproxySlotNearLimit
        expr: walproxy_slot_retained_bytes / ignoring (slot) group_left () walproxy_wal_max_bytes > 0.75
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Slot {{ $labels.slot }} on {{ $labels.instance }} keeps {{ $value | humanizePercentage }} of buffer.max_size"}
      - alert: WalproxyIdleSlotHoldsVacuum
        expr: walproxy_slot_idle_seconds > 3600 and walproxy_slot_holds_vacuum == 1
        labels: {severity: warning}
        annotations: {summary: "Idle slot {{ $labels.slot }} on {{ $labels.instance }} holds back vacuum"}
      - alert: WalproxyClientLagging
        expr: walproxy_client_lag_seconds{stage="write"} > 60
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.application_name }} is {{ $value | humanizeDuration }} behind {{ $labels.instance }}"}
      - alert: WalproxySlowFlush
        expr: histogram_quantile(0.99, rate(walproxy_flush_seconds_bucket[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Flushes on {{ $labels.instance }} are slow"}
      - alert: WalproxyTapDown
        expr: walproxy_early_state{state="connecting"} == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot use its tap"}
      - alert: WalproxyRetractions
        expr: increase(walproxy_retractions_total[15m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} retracted early WAL"}
      - alert: WalproxyLoginsRefused
        expr: increase(walproxy_logins_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} turns clients away at a limit"}
      - alert: WalproxyReloadFailed
        expr: walproxy_reload_failed == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} refused its configuration file"}
      - alert: WalproxyRestartPending
        expr: walproxy_restart_pending == 1
        for: 1h
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has changed keys that need a restart"}
