# Each `runbook` is a heading of docs/runbook.md. The numbers suit the default settings.
groups:
  - name: fraud-worker
    rules:
      - alert: FraudWorkersGone
        expr: |
          (max by (deployment) (max_over_time(fraud_ready[1h])) unless on (deployment) fraud_ready)
          or absent(max_over_time(fraud_ready[1h]))
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No worker answers, so nothing is being scored.
          runbook: A worker is down or unready

      - alert: FraudWorkerUnready
        expr: fraud_ready == 0
        for: 4m
        labels: { severity: warning }
        annotations:
          summary: The worker is unready, and /readyz says why.
          runbook: A worker is down or unready

      - alert: FraudPartitionStalled
        expr: max by (deployment, partition) (fraud_stalled_seconds) > 120
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The partition is behind, and nothing of it has been committed for minutes.
          runbook: A partition is stalled

      # The first half is for a truncation that was found before the worker's first scrape.
      - alert: FraudLogTruncated
        expr: |
          max by (deployment) (
            (fraud_truncations_total > 0 unless fraud_truncations_total offset 1h)
            or increase(fraud_truncations_total[1h]) > 0
          )
        labels: { severity: warning }
        annotations:
          summary: Kafka has lost input records that had been scored.
          runbook: A log was truncated

      # Every worker reports a stalled partition, so each is counted once.
      - alert: FraudWorkerLagging
        expr: |
          sum by (deployment) (max by (deployment, partition) (fraud_lag_records)) > 1000
          and sum by (deployment) (max by (deployment, partition) (fraud_lag_records))
            > 60 * sum by (deployment) (rate(fraud_records_total[5m]))
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: More than a minute's work is waiting.
          runbook: Lag

      - alert: FraudAlertsLate
        expr: |
          histogram_quantile(
            0.9, sum by (deployment, le) (rate(fraud_alert_delay_seconds_bucket[10m]))
          ) > 30
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One alert in ten comes more than 30 s after its record.
          runbook: Lag

      - alert: FraudClockAhead
        expr: max by (deployment) (fraud_clock_timestamp_seconds) - time() > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A partition's events are dated more than an hour ahead.
          runbook: Wrong event times

      - alert: FraudNoInput
        expr: sum by (deployment) (increase(fraud_records_total[30m])) == 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: No record has been committed for an hour.
          runbook: No alerts at all

      # At the default alerts.rate, 10,000 records give about 20 alerts.
      - alert: FraudNoAlertsAtAll
        expr: |
          (
            sum by (deployment) (increase(fraud_alerts_total[1h])) == 0
            and sum by (deployment) (increase(fraud_records_total[1h])) > 10000
          ) or (
            sum by (deployment) (increase(fraud_alerts_total[1d])) == 0
            and sum by (deployment) (increase(fraud_records_total[1d])) > 10000
          )
        for: 15m
        labels: { severity: critical }
        annotations:
          summary: Records flow, but none is flagged.
          runbook: No alerts at all

      - alert: FraudAlertFlood
        expr: |
          sum by (deployment) (increase(fraud_alerts_total[15m])) > 100
          and sum by (deployment) (increase(fraud_alerts_total[15m]))
            > 0.02 * sum by (deployment) (increase(fraud_events_total[15m]))
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: More than 2% of events are flagged.
          runbook: An alert flood

      - alert: FraudRecordsRejected
        expr: |
          sum by (deployment) (rate(fraud_events_total{outcome="rejected"}[15m]))
            > 0.01 * sum by (deployment) (rate(fraud_events_total[15m]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of events are dead-lettered, unscored.
          runbook: Rejected records

      - alert: FraudFeedBroken
        expr: max by (deployment, field, fault) (fraud_feed_broken) == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: A field has vanished, or amounts have jumped. Learning is held.
          runbook: A broken feed

      - alert: FraudFieldMissing
        expr: |
          avg by (deployment, field) (fraud_field_presence)
            < 0.5 * (avg by (deployment, field) (fraud_field_usual_presence) > 0.2)
          or max by (deployment, field) (fraud_field_usual_presence) == 0
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A field is in under half as many events as usual, or is mapped and in none.
          runbook: A broken feed

      - alert: FraudInputDrifted
        expr: avg by (deployment, field) (fraud_input_psi) > 2
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: An input's values are far from those that the model learned.
          runbook: A broken feed

      - alert: FraudRuleInactive
        expr: max by (deployment, rule) (fraud_rule_problem{problem="inactive"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A worker leaves a rule out, for lack of its list or its field.
          runbook: A rule can't match

      - alert: FraudRulesUnreadable
        expr: max by (deployment) (fraud_rules_unreadable) > 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The latest rules, or a list, can't be read.
          runbook: A rule can't match

      - alert: FraudRuleFieldNeverSeen
        expr: max by (deployment, rule) (fraud_rule_problem{problem="field_never_seen"}) == 1
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: A rule tests a field that no event has.
          runbook: A rule can't match

      - alert: FraudSnapshotsStale
        expr: max by (deployment) (fraud_snapshot_age_seconds) > 600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A partition has gone unsaved for ten minutes, and its replay is growing.
          runbook: Stale snapshots or a stale model

      - alert: FraudModelStale
        expr: max by (deployment) (fraud_model_age_seconds unless fraud_model_pinned == 1) > 7 * 86400
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: The model is not pinned, yet has not been refitted for a week.
          runbook: Stale snapshots or a stale model

      - alert: FraudModelStillPinned
        expr: max by (deployment) (fraud_model_pinned) == 1
        for: 1d
        labels: { severity: info }
        annotations:
          summary: A model has been pinned for a day, and learns nothing.
          runbook: A rollback
