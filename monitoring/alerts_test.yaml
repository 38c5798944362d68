# Run with: promtool test rules alerts_test.yaml
# In each case the instance "bad" must fire, and its neighbours must not.
rule_files: [alerts.yaml]
evaluation_interval: 30s
tests:
  - interval: 1m
    input_series:
      - {series: 'up{instance="bad", job="walproxy-tap"}', values: '1 0x5'}
      - {series: 'up{instance="restarted", job="walproxy"}', values: '1x4 0'}
      - {series: 'up{instance="other", job="node"}', values: '0x5'}
    alert_rule_test:
      - alertname: WalproxyDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, job: walproxy-tap}
            exp_annotations: {summary: bad does not answer}
  - interval: 1m
    input_series:
      - {series: 'walproxy_lost_commits{instance="bad"}', values: '0 3'}
      - {series: 'walproxy_lost_commits{instance="good"}', values: '0 0'}
    alert_rule_test:
      - alertname: WalproxyLostCommits
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: The upstream of bad lacks 3 commits}
  - interval: 1m
    input_series:
      - {series: 'walproxy_learner{instance="bad"}', values: '1x6'}
      - {series: 'walproxy_learner{instance="joined"}', values: '1x3 0x2'}
      - {series: 'walproxy_learner{instance="just-replaced"}', values: '0x4 1 1'}
    alert_rule_test:
      - alertname: WalproxyStillLearning
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad is still a learner, and counts in no handover"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_upstream_state{instance="bad", state="streaming"}', values: '1 0x5'}
      - {series: 'walproxy_upstream_state{instance="good", state="streaming"}', values: '1x5'}
      - {series: 'walproxy_upstream_state{instance="good", state="fenced"}', values: '0x5'}
    alert_rule_test:
      - alertname: WalproxyUpstreamDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, state: streaming}
            exp_annotations: {summary: bad is not streaming from its upstream}
  - interval: 1m
    input_series:
      - {series: 'walproxy_quorum_met{instance="bad"}', values: '1 0 0'}
      - {series: 'walproxy_quorum_met{instance="blip"}', values: '1 1 0'}
    alert_rule_test:
      - alertname: WalproxyQuorumLost
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: Commits wait for the quorum of bad}
  - interval: 1m
    input_series:
      - {series: 'walproxy_position_bytes{instance="bad", position="confirmed"}', values: '200x10'}
      - {series: 'walproxy_position_bytes{instance="bad", position="acknowledged"}', values: '100x10'}
      - {series: 'walproxy_upstream_state{instance="bad", state="streaming"}', values: '1x10'}
      - {series: 'walproxy_quorum_met{instance="bad"}', values: '1x10'}
      - {series: 'walproxy_position_bytes{instance="busy", position="confirmed"}', values: '200+100x10'}
      - {series: 'walproxy_position_bytes{instance="busy", position="acknowledged"}', values: '100+100x10'}
      - {series: 'walproxy_upstream_state{instance="busy", state="streaming"}', values: '1x10'}
      - {series: 'walproxy_quorum_met{instance="busy"}', values: '1x10'}
      - {series: 'walproxy_position_bytes{instance="idle", position="confirmed"}', values: '100x10'}
      - {series: 'walproxy_position_bytes{instance="idle", position="acknowledged"}', values: '100x10'}
      - {series: 'walproxy_upstream_state{instance="idle", state="streaming"}', values: '1x10'}
      - {series: 'walproxy_quorum_met{instance="idle"}', values: '1x10'}
      - {series: 'walproxy_position_bytes{instance="no-quorum", position="confirmed"}', values: '200x10'}
      - {series: 'walproxy_position_bytes{instance="no-quorum", position="acknowledged"}', values: '100x10'}
      - {series: 'walproxy_upstream_state{instance="no-quorum", state="streaming"}', values: '1x10'}
      - {series: 'walproxy_quorum_met{instance="no-quorum"}', values: '0x10'}
      - {series: 'walproxy_position_bytes{instance="no-upstream", position="confirmed"}', values: '200x10'}
      - {series: 'walproxy_position_bytes{instance="no-upstream", position="acknowledged"}', values: '100x10'}
      - {series: 'walproxy_upstream_state{instance="no-upstream", state="streaming"}', values: '0x10'}
      - {series: 'walproxy_quorum_met{instance="no-upstream"}', values: '1x10'}
    alert_rule_test:
      - alertname: WalproxyAcknowledgementStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad has stopped acknowledging WAL}
  - interval: 1m
    input_series:
      - {series: 'walproxy_damaged_files{instance="bad"}', values: '0 1'}
      - {series: 'walproxy_damaged_files{instance="good"}', values: '0 0'}
    alert_rule_test:
      - alertname: WalproxyDamage
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: bad has damaged files}
  - interval: 1m
    input_series:
      - {series: 'walproxy_slot_invalidated{instance="bad", slot="s"}', values: '0 1'}
      - {series: 'walproxy_slot_invalidated{instance="good", slot="s"}', values: '0 0'}
    alert_rule_test:
      - alertname: WalproxySlotInvalidated
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, slot: s}
            exp_annotations: {summary: Slot s on bad has lost its WAL}
  - interval: 1m
    input_series:
      - {series: 'walproxy_archive_last_gap_timestamp_seconds{instance="bad"}', values: '0 30'}
      - {series: 'walproxy_archive_last_gap_timestamp_seconds{instance="good"}', values: '0 0'}
    alert_rule_test:
      - alertname: WalproxyArchiveGap
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: The archive of bad has a gap}
  - interval: 1m
    input_series:
      - {series: 'walproxy_archive_corrupt_objects{instance="bad"}', values: '0 1'}
      - {series: 'walproxy_archive_corrupt_objects{instance="good"}', values: '0 0'}
    alert_rule_test:
      - alertname: WalproxyArchiveCorrupt
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: The archive of bad has corrupt objects}
  - interval: 1m
    input_series:
      - {series: 'walproxy_archive_failing{instance="bad"}', values: '1x11'}
      - {series: 'walproxy_archive_failing{instance="blip"}', values: '0x9 1 1'}
    alert_rule_test:
      - alertname: WalproxyArchiveFailing
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad cannot archive}
  - interval: 1m
    input_series:
      - {series: 'walproxy_archive_lag_bytes{instance="bad"}', values: '60x6'}
      - {series: 'walproxy_wal_max_bytes{instance="bad"}', values: '100x6'}
      - {series: 'walproxy_archive_lag_bytes{instance="good"}', values: '40x6'}
      - {series: 'walproxy_wal_max_bytes{instance="good"}', values: '100x6'}
    alert_rule_test:
      - alertname: WalproxyArchiveLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: The archive of bad lags by over half of buffer.max_size}
  - interval: 1m
    input_series:
      - {series: 'walproxy_disk_free_bytes{instance="bad"}', values: '5x6'}
      - {series: 'walproxy_disk_size_bytes{instance="bad"}', values: '100x6'}
      - {series: 'walproxy_disk_free_bytes{instance="good"}', values: '11x6'}
      - {series: 'walproxy_disk_size_bytes{instance="good"}', values: '100x6'}
    alert_rule_test:
      - alertname: WalproxyDiskLow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad has 5% of its disk left}
  - interval: 1m
    input_series:
      - {series: 'walproxy_slot_retained_bytes{instance="bad", slot="s"}', values: '80x6'}
      - {series: 'walproxy_slot_retained_bytes{instance="bad", slot="good"}', values: '70x6'}
      - {series: 'walproxy_wal_max_bytes{instance="bad"}', values: '100x6'}
    alert_rule_test:
      - alertname: WalproxySlotNearLimit
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, slot: s}
            exp_annotations: {summary: Slot s on bad keeps 80% of buffer.max_size}
  - interval: 1m
    input_series:
      - {series: 'walproxy_slot_idle_seconds{instance="bad", slot="s"}', values: '4000'}
      - {series: 'walproxy_slot_holds_vacuum{instance="bad", slot="s"}', values: '1'}
      - {series: 'walproxy_slot_idle_seconds{instance="no-hold", slot="s"}', values: '4000'}
      - {series: 'walproxy_slot_holds_vacuum{instance="no-hold", slot="s"}', values: '0'}
      - {series: 'walproxy_slot_idle_seconds{instance="active", slot="s"}', values: '0'}
      - {series: 'walproxy_slot_holds_vacuum{instance="active", slot="s"}', values: '1'}
    alert_rule_test:
      - alertname: WalproxyIdleSlotHoldsVacuum
        eval_time: 0m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, slot: s}
            exp_annotations: {summary: Idle slot s on bad holds back vacuum}
  - interval: 1m
    input_series:
      - {series: 'walproxy_client_lag_seconds{instance="bad", application_name="s", stage="write"}', values: '90x6'}
      - {series: 'walproxy_client_lag_seconds{instance="bad", application_name="delayed", stage="replay"}', values: '900x6'}
    alert_rule_test:
      - alertname: WalproxyClientLagging
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, application_name: s, stage: write}
            exp_annotations: {summary: s is 1m 30s behind bad}
  - interval: 1m
    input_series:
      - {series: 'walproxy_flush_seconds_bucket{instance="bad", le="0.01"}', values: '0+900x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="bad", le="0.1"}', values: '0+900x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="bad", le="0.5"}', values: '0+1000x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="bad", le="+Inf"}', values: '0+1000x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="good", le="0.01"}', values: '0+999x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="good", le="0.1"}', values: '0+999x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="good", le="0.5"}', values: '0+1000x20'}
      - {series: 'walproxy_flush_seconds_bucket{instance="good", le="+Inf"}', values: '0+1000x20'}
    alert_rule_test:
      - alertname: WalproxySlowFlush
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: Flushes on bad are slow}
  - interval: 1m
    input_series:
      - {series: 'walproxy_early_state{instance="bad", state="connecting"}', values: '1x6'}
      - {series: 'walproxy_early_state{instance="good", state="resting"}', values: '1x6'}
    alert_rule_test:
      - alertname: WalproxyTapDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, state: connecting}
            exp_annotations: {summary: bad cannot use its tap}
  - interval: 1m
    input_series:
      - {series: 'walproxy_retractions_total{instance="bad"}', values: '0 0 1'}
      - {series: 'walproxy_retractions_total{instance="long-ago"}', values: '1 1 1'}
    alert_rule_test:
      - alertname: WalproxyRetractions
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad retracted early WAL}
  - interval: 1m
    input_series:
      - {series: 'walproxy_logins_refused_total{instance="bad"}', values: '0 0 1'}
      - {series: 'walproxy_logins_refused_total{instance="long-ago"}', values: '1 1 1'}
    alert_rule_test:
      - alertname: WalproxyLoginsRefused
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad turns clients away at a limit}
  - interval: 1m
    input_series:
      - {series: 'walproxy_reload_failed{instance="bad"}', values: '1x6'}
      - {series: 'walproxy_reload_failed{instance="fixed"}', values: '1x4 0 0'}
    alert_rule_test:
      - alertname: WalproxyReloadFailed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad refused its configuration file}
  - interval: 1m
    input_series:
      - {series: 'walproxy_restart_pending{instance="bad"}', values: '1x61'}
      - {series: 'walproxy_restart_pending{instance="recent"}', values: '0x30 1x30'}
    alert_rule_test:
      - alertname: WalproxyRestartPending
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: bad has changed keys that need a restart}
  - interval: 1m
    input_series:
      - {series: 'walproxy_health{instance="bad", verdict="hanging"}', values: '0 1 1'}
      - {series: 'walproxy_health{instance="in-handover", verdict="hanging"}', values: '0 0 1'}
      - {series: 'walproxy_health{instance="good", verdict="sound"}', values: '1 1 1'}
    alert_rule_test:
      - alertname: WalproxyCommitsHang
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, verdict: hanging}
            exp_annotations: {summary: "Commits hang, as bad sees its group"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_health{instance="bad", verdict="unprotected"}', values: '0 1x60'}
      - {series: 'walproxy_commits_wait{instance="bad"}', values: '1 0x60'}
      - {series: 'walproxy_health{instance="asynchronous", verdict="unprotected"}', values: '1x61'}
      - {series: 'walproxy_commits_wait{instance="asynchronous"}', values: '0x61'}
      - {series: 'walproxy_health{instance="good", verdict="unprotected"}', values: '0x61'}
      - {series: 'walproxy_commits_wait{instance="good"}', values: '1x61'}
    alert_rule_test:
      - alertname: WalproxyCommitsUnprotected
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad, verdict: unprotected}
            exp_annotations: {summary: "The group of bad no longer protects commits"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_ahead_alarm{instance="bad"}', values: '0 1'}
      - {series: 'walproxy_ahead_alarm{instance="reloaded"}', values: '1 0'}
    alert_rule_test:
      - alertname: WalproxyAheadContradicted
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations: {summary: "The upstream contradicted WAL that bad acknowledged ahead"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_health{instance="bad", verdict="degraded"}', values: '1x6'}
      - {series: 'walproxy_health{instance="restarting", verdict="degraded"}', values: '0x4 1 1'}
    alert_rule_test:
      - alertname: WalproxyGroupDegraded
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, verdict: degraded}
            exp_annotations: {summary: "The group of bad is degraded"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_health{instance="bad", verdict="unknown"}', values: '0 1x5'}
      - {series: 'walproxy_commits_wait{instance="bad"}', values: '1 0x5'}
      - {series: 'walproxy_health{instance="far", verdict="unknown"}', values: '1x6'}
      - {series: 'walproxy_commits_wait{instance="far"}', values: '0x6'}
    alert_rule_test:
      - alertname: WalproxyHealthUnknown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, verdict: unknown}
            exp_annotations: {summary: "bad cannot tell whether commits are safe"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_patroni_drift{instance="bad"}', values: '1x3'}
      - {series: 'walproxy_patroni_drift{instance="attaching"}', values: '0x2 1'}
    alert_rule_test:
      - alertname: WalproxyPatroniDrift
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "The Patroni cluster of bad has left the recipe"}
  - interval: 1m
    input_series:
      - {series: 'walproxy_refused_clients{instance="bad"}', values: '2x3'}
      - {series: 'walproxy_refused_clients{instance="moved-on"}', values: '1 1 0 0'}
    alert_rule_test:
      - alertname: WalproxyClientRefused
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations: {summary: "bad refuses a client again and again"}
