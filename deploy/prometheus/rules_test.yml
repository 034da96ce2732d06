# promtool test rules rules_test.yml
# In each test the deployment "sick" must alert, and the others must not.
rule_files: [rules.yml]
evaluation_interval: 1m
tests:
  - name: the last worker of a deployment goes, not just one of two
    interval: 1m
    input_series:
      - series: fraud_ready{deployment="sick"}
        values: 1x10 stale
      - series: fraud_ready{deployment="well", instance="a"}
        values: 1x10 stale
      - series: fraud_ready{deployment="well", instance="b"}
        values: 1x30
    alert_rule_test:
      - { alertname: FraudWorkersGone, eval_time: 12m }
      - alertname: FraudWorkersGone
        eval_time: 16m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: No worker answers, so nothing is being scored.
              runbook: A worker is down or unready

  - name: no worker was ever scraped
    interval: 1m
    alert_rule_test:
      - { alertname: FraudWorkersGone, eval_time: 2m }
      - alertname: FraudWorkersGone
        eval_time: 4m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: No worker answers, so nothing is being scored.
              runbook: A worker is down or unready

  - name: a worker stays unready for longer than a restore
    interval: 1m
    input_series:
      - series: fraud_ready{deployment="sick"}
        values: 0x20
      - series: fraud_ready{deployment="well"}
        values: 0x2 1x15
    alert_rule_test:
      - { alertname: FraudWorkerUnready, eval_time: 3m }
      - alertname: FraudWorkerUnready
        eval_time: 4m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: The worker is unready, and /readyz says why.
              runbook: A worker is down or unready

  - name: one partition stalls, as two workers see it, and another only during a failover
    interval: 1m
    input_series:
      - series: fraud_stalled_seconds{deployment="sick", partition="3", instance="a"}
        values: 0+60x10
      - series: fraud_stalled_seconds{deployment="sick", partition="3", instance="b"}
        values: _ 60+60x9
      - series: fraud_stalled_seconds{deployment="sick", partition="4", instance="a"}
        values: 0x10
      - series: fraud_stalled_seconds{deployment="well", partition="3", instance="a"}
        values: 0 0 30 90 0x6
    alert_rule_test:
      - { alertname: FraudPartitionStalled, eval_time: 3m }
      - alertname: FraudPartitionStalled
        eval_time: 4m
        exp_alerts:
          - exp_labels: { deployment: sick, partition: "3", severity: critical }
            exp_annotations:
              summary: The partition is behind, and nothing of it has been committed for minutes.
              runbook: A partition is stalled

  - name: a log is truncated, before the first scrape and again later
    interval: 1m
    input_series:
      - series: fraud_truncations_total{deployment="sick"}
        values: 1x90 2x90
      - series: fraud_truncations_total{deployment="well"}
        values: 0x180
    alert_rule_test:
      - alertname: FraudLogTruncated
        eval_time: 1m
        exp_alerts: &truncated
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: Kafka has lost input records that had been scored.
              runbook: A log was truncated
      - { alertname: FraudLogTruncated, eval_time: 80m }
      - { alertname: FraudLogTruncated, eval_time: 95m, exp_alerts: *truncated }
      - { alertname: FraudLogTruncated, eval_time: 170m }

  - name: the same lag is a long wait at one rate and not at another
    interval: 1m
    input_series:
      - series: fraud_lag_records{deployment="sick"}
        values: 50000x20
      - series: fraud_records_total{deployment="sick"}
        values: 0+6000x20
      - series: fraud_lag_records{deployment="well"}
        values: 50000x20
      - series: fraud_records_total{deployment="well"}
        values: 0+600000x20
      - series: fraud_lag_records{deployment="idle"}
        values: 2x20
      - series: fraud_records_total{deployment="idle"}
        values: 0x20
    alert_rule_test:
      - { alertname: FraudWorkerLagging, eval_time: 9m }
      - alertname: FraudWorkerLagging
        eval_time: 15m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: More than a minute's work is waiting.
              runbook: Lag

  - name: alerts come late
    interval: 1m
    input_series:
      - series: fraud_alert_delay_seconds_bucket{deployment="sick", le="30.0"}
        values: 0+5x30
      - series: fraud_alert_delay_seconds_bucket{deployment="sick", le="60.0"}
        values: 0+10x30
      - series: fraud_alert_delay_seconds_bucket{deployment="sick", le="+Inf"}
        values: 0+10x30
      - series: fraud_alert_delay_seconds_bucket{deployment="well", le="30.0"}
        values: 0+10x30
      - series: fraud_alert_delay_seconds_bucket{deployment="well", le="60.0"}
        values: 0+10x30
      - series: fraud_alert_delay_seconds_bucket{deployment="well", le="+Inf"}
        values: 0+10x30
    alert_rule_test:
      - { alertname: FraudAlertsLate, eval_time: 10m }
      - alertname: FraudAlertsLate
        eval_time: 20m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: One alert in ten comes more than 30 s after its record.
              runbook: Lag

  - name: events are dated a day ahead, while another deployment works off old ones
    interval: 1m
    input_series:
      - series: fraud_clock_timestamp_seconds{deployment="sick", partition="0"}
        values: 86400+60x10
      - series: fraud_clock_timestamp_seconds{deployment="sick", partition="1"}
        values: 0+60x10
      - series: fraud_clock_timestamp_seconds{deployment="well", partition="0"}
        values: -86400+600x10
    alert_rule_test:
      - { alertname: FraudClockAhead, eval_time: 4m }
      - alertname: FraudClockAhead
        eval_time: 5m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: A partition's events are dated more than an hour ahead.
              runbook: Wrong event times

  - name: the input dries up
    interval: 1m
    input_series:
      - series: fraud_records_total{deployment="sick"}
        values: 0+100x10 1000x70
      - series: fraud_records_total{deployment="well"}
        values: 0+1x80
    alert_rule_test:
      - { alertname: FraudNoInput, eval_time: 60m }
      - alertname: FraudNoInput
        eval_time: 75m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: No record has been committed for an hour.
              runbook: No alerts at all

  - name: a busy topic raises no alert for an hour
    interval: 1m
    input_series:
      - series: fraud_records_total{deployment="sick"}
        values: 0+1000x100
      - series: fraud_alerts_total{deployment="sick"}
        values: 0+2x20 40x80
      - series: fraud_records_total{deployment="well"}
        values: 0+1000x100
      - series: fraud_alerts_total{deployment="well"}
        values: 0+2x50 0+2x50
      - series: fraud_records_total{deployment="quiet"}
        values: 0+10x100
      - series: fraud_alerts_total{deployment="quiet"}
        values: 0x100
    alert_rule_test:
      - { alertname: FraudNoAlertsAtAll, eval_time: 80m }
      - alertname: FraudNoAlertsAtAll
        eval_time: 100m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: Records flow, but none is flagged.
              runbook: No alerts at all

  - name: a quiet topic raises no alert in 10,000 records
    interval: 1m
    input_series:
      - series: fraud_records_total{deployment="sick"}
        values: 0+10x1200
      - series: fraud_alerts_total{deployment="sick"}
        values: 0x1200
    alert_rule_test:
      - { alertname: FraudNoAlertsAtAll, eval_time: 15h }
      - alertname: FraudNoAlertsAtAll
        eval_time: 19h
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: Records flow, but none is flagged.
              runbook: No alerts at all

  - name: a flood, but not a few alerts on little traffic
    interval: 1m
    input_series:
      - series: fraud_events_total{deployment="sick", outcome="scored"}
        values: 0+1000x30
      - series: fraud_alerts_total{deployment="sick"}
        values: 0+2x10 70+50x20
      - series: fraud_events_total{deployment="well", outcome="scored"}
        values: 0+100000x30
      - series: fraud_alerts_total{deployment="well"}
        values: 0+200x30
      - series: fraud_events_total{deployment="quiet", outcome="scored"}
        values: 0+10x30
      - series: fraud_alerts_total{deployment="quiet"}
        values: 0+1x30
    alert_rule_test:
      - { alertname: FraudAlertFlood, eval_time: 10m }
      - alertname: FraudAlertFlood
        eval_time: 30m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: More than 2% of events are flagged.
              runbook: An alert flood

  - name: many events are rejected
    interval: 1m
    input_series:
      - series: fraud_events_total{deployment="sick", outcome="scored"}
        values: 0+900x30
      - series: fraud_events_total{deployment="sick", outcome="rejected"}
        values: 0+100x30
      - series: fraud_events_total{deployment="well", outcome="scored"}
        values: 0+999x30
      - series: fraud_events_total{deployment="well", outcome="rejected"}
        values: 0+1x30
    alert_rule_test:
      - { alertname: FraudRecordsRejected, eval_time: 10m }
      - alertname: FraudRecordsRejected
        eval_time: 20m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: More than 1% of events are dead-lettered, unscored.
              runbook: Rejected records

  - name: snapshots stop
    interval: 1m
    input_series:
      - series: fraud_snapshot_age_seconds{deployment="sick"}
        values: 0+60x20
      - series: fraud_snapshot_age_seconds{deployment="well"}
        values: 55x20
    alert_rule_test:
      - { alertname: FraudSnapshotsStale, eval_time: 12m }
      - alertname: FraudSnapshotsStale
        eval_time: 18m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: A partition has gone unsaved for ten minutes, and its replay is growing.
              runbook: Stale snapshots or a stale model

  - name: the model is old without being pinned
    interval: 1m
    input_series:
      - series: fraud_model_age_seconds{deployment="sick"}
        values: 604000+60x60
      - series: fraud_model_pinned{deployment="sick"}
        values: 0x60
      - series: fraud_model_age_seconds{deployment="well"}
        values: 604000+60x60
      - series: fraud_model_pinned{deployment="well"}
        values: 1x60
    alert_rule_test:
      - { alertname: FraudModelStale, eval_time: 30m }
      - alertname: FraudModelStale
        eval_time: 50m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: warning }
            exp_annotations:
              summary: The model is not pinned, yet has not been refitted for a week.
              runbook: Stale snapshots or a stale model

  - name: a pin is forgotten
    interval: 4m
    input_series:
      - series: fraud_model_pinned{deployment="sick"}
        values: 1x400
      - series: fraud_model_pinned{deployment="well"}
        values: 1x200 0x200
    alert_rule_test:
      - { alertname: FraudModelStillPinned, eval_time: 23h }
      - alertname: FraudModelStillPinned
        eval_time: 25h
        exp_alerts:
          - exp_labels: { deployment: sick, severity: info }
            exp_annotations:
              summary: A model has been pinned for a day, and learns nothing.
              runbook: A rollback

  - name: a rule lacks its list or its field, or the rules are damaged
    interval: 1m
    input_series:
      - series: fraud_rule_problem{deployment="sick", rule="a", problem="inactive"}
        values: 1x70
      - series: fraud_rule_problem{deployment="sick", rule="b", problem="field_never_seen"}
        values: 1x70
      - series: fraud_rule_problem{deployment="well", rule="a", problem="value_never_seen"}
        values: 1x70
      - series: fraud_rules_unreadable{deployment="sick"}
        values: 1x70
      - series: fraud_rules_unreadable{deployment="well"}
        values: 1 0x69
    alert_rule_test:
      - alertname: FraudRuleInactive
        eval_time: 3m
        exp_alerts:
          - exp_labels: { deployment: sick, rule: a, severity: critical }
            exp_annotations:
              summary: A worker leaves a rule out, for lack of its list or its field.
              runbook: A rule can't match
      - alertname: FraudRulesUnreadable
        eval_time: 3m
        exp_alerts:
          - exp_labels: { deployment: sick, severity: critical }
            exp_annotations:
              summary: The latest rules, or a list, can't be read.
              runbook: A rule can't match
      - { alertname: FraudRuleFieldNeverSeen, eval_time: 30m }
      - alertname: FraudRuleFieldNeverSeen
        eval_time: 65m
        exp_alerts:
          - exp_labels: { deployment: sick, rule: b, severity: warning }
            exp_annotations:
              summary: A rule tests a field that no event has.
              runbook: A rule can't match

  - name: a field vanishes, thins out or never comes, and an input drifts
    interval: 1m
    input_series:
      - series: fraud_feed_broken{deployment="sick", field="card", fault="vanished"}
        values: 0 1x69
      - series: fraud_feed_broken{deployment="well", field="card", fault="vanished"}
        values: 0x70
      - series: fraud_field_presence{deployment="sick", field="bin"}
        values: 0.4x70
      - series: fraud_field_usual_presence{deployment="sick", field="bin"}
        values: 0.9x70
      - series: fraud_field_usual_presence{deployment="sick", field="lat"}
        values: 0x70
      - series: fraud_field_presence{deployment="well", field="rare"}
        values: 0x70
      - series: fraud_field_usual_presence{deployment="well", field="rare"}
        values: 0.01x70
      - series: fraud_input_psi{deployment="sick", field="amount"}
        values: 3x70
      - series: fraud_input_psi{deployment="well", field="amount"}
        values: 3x30 0.5x39
    alert_rule_test:
      - alertname: FraudFeedBroken
        eval_time: 2m
        exp_alerts:
          - exp_labels: { deployment: sick, field: card, fault: vanished, severity: critical }
            exp_annotations:
              summary: A field has vanished, or amounts have jumped. Learning is held.
              runbook: A broken feed
      - alertname: FraudFieldMissing
        eval_time: 65m
        exp_alerts:
          - exp_labels: { deployment: sick, field: bin, severity: warning }
            exp_annotations: &missing
              summary: A field is in under half as many events as usual, or is mapped and in none.
              runbook: A broken feed
          - exp_labels: { deployment: sick, field: lat, severity: warning }
            exp_annotations: *missing
      - alertname: FraudInputDrifted
        eval_time: 65m
        exp_alerts:
          - exp_labels: { deployment: sick, field: amount, severity: warning }
            exp_annotations:
              summary: An input's values are far from those that the model learned.
              runbook: A broken feed
