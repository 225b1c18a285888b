# Only `critical` is meant to page. Each alert has an entry in docs/alerts.md, and a firing and a
# quiet case in tests/prometheus/alert_cases.yml.
groups:
  - name: stream-nb-service
    rules:
      - alert: StreamNbNoWorkerReady
        # Looking back a day finds a model whose workers have left service discovery.
        expr: |
          (
            group by (model) (last_over_time(streamnb_ready[1d]))
            unless group by (model) (streamnb_ready == 1)
          )
          or on () absent(streamnb_ready)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: 'No worker is serving {{ or $labels.model "any model" }}'
          runbook: docs/alerts.md#streamnbnoworkerready

      - alert: StreamNbWorkerDown
        expr: max by (instance) (up{job="stream-nb"}) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.instance }} does not answer"
          runbook: docs/alerts.md#streamnbworkerdown

      - alert: StreamNbWorkerNotReady
        # With no ready peer, StreamNbNoWorkerReady says it once for all of them.
        expr: |
          max by (model, instance) (streamnb_ready) == 0
          and on (model) streamnb_ready == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: worker {{ $labels.instance }} is not ready"
          runbook: docs/alerts.md#streamnbworkernotready

      - alert: StreamNbCommitsStalled
        expr: |
          sum by (model, instance) (streamnb_consumer_lag_records) > 0
          unless on (model, instance) changes(streamnb_last_commit_timestamp_seconds[3m]) > 0
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: worker {{ $labels.instance }} has input waiting and commits nothing"
          runbook: docs/alerts.md#streamnbcommitsstalled

      # Two workers may report one partition while it changes hands.
      - record: model:streamnb_consumer_lag_records:sum
        expr: sum by (model) (max by (model, topic, partition) (streamnb_consumer_lag_records))

      - alert: StreamNbLagGrowing
        # The low point ignores bursts that drain.
        expr: |
          min_over_time(model:streamnb_consumer_lag_records:sum[5m]) > 1000
          > min_over_time(model:streamnb_consumer_lag_records:sum[5m] offset 5m) + 100
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: lag keeps growing, and is over {{ $value | humanize }} records"
          runbook: docs/alerts.md#streamnblaggrowing

      - alert: StreamNbInputBlocked
        # The age of one transaction. With `for`, a run of shorter ones could pass for it.
        expr: max by (model, topic) (streamnb_blocked_seconds) > 5 * 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: an open transaction has blocked {{ $labels.topic }} for {{ $value | humanizeDuration }}"
          runbook: docs/alerts.md#streamnbinputblocked

      - alert: StreamNbManyRejections
        expr: |
          (sum by (model) (increase(streamnb_records_total{kind="rejected"}[5m])) >= 10)
          / sum by (model) (increase(streamnb_records_total[5m])) > 0.05
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: {{ $value | humanizePercentage }} of input is rejected"
          runbook: docs/alerts.md#streamnbmanyrejections

      - alert: StreamNbRegistryDown
        expr: max by (model) (streamnb_registry_down) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: records are waiting for Schema Registry"
          runbook: docs/alerts.md#streamnbregistrydown

      - alert: StreamNbRepeatedRecoveries
        # One outage makes every worker retry many times, so this counts spells, not retries.
        expr: |
          count_over_time((sum by (model) (increase(streamnb_recoveries_total[5m])) > 0)[1h:5m]) >= 4
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: workers keep starting again after failed Kafka calls"
          runbook: docs/alerts.md#streamnbrepeatedrecoveries

      - alert: StreamNbSnapshotStale
        expr: |
          max by (model) (changes(streamnb_model_version[10m])) > 0
          unless time() - max by (model) (streamnb_last_snapshot_timestamp_seconds) < 30 * 60
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} is learning, but has no recent snapshot"
          runbook: docs/alerts.md#streamnbsnapshotstale

      - alert: StreamNbSnapshotDamaged
        # Counted at start-up, often before the first scrape, where increase() would miss it.
        expr: max by (model) (streamnb_damaged_snapshots_total) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: a worker passed over a damaged snapshot"
          runbook: docs/alerts.md#streamnbsnapshotdamaged

      - alert: StreamNbCapReached
        # StreamNbEventsEvicted covers the cap on waiting events, and ends when evictions do.
        expr: max by (model, cap) (streamnb_cap_reached{cap!="waiting"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }} has reached its cap on {{ $labels.cap }}"
          runbook: docs/alerts.md#streamnbcapreached

  - name: stream-nb-model
    rules:
      # Not the sum of streamnb_evaluated_total: a cell appears with its first count, which
      # increase() misses.
      - record: model_basis:streamnb_labels:increase30m
        expr: sum by (model, basis) (increase(streamnb_scored_total[30m]))

      - record: model_basis:streamnb_correct:increase30m
        expr: sum by (model, basis) (increase(streamnb_correct_total[30m]))

      - record: model_basis:streamnb_accuracy:ratio30m
        expr: |
          clamp_max(
            model_basis:streamnb_correct:increase30m / (model_basis:streamnb_labels:increase30m >= 200),
            1
          )

      - record: model_basis:streamnb_majority_accuracy:ratio30m
        expr: |
          clamp_max(
            sum by (model, basis) (increase(streamnb_baseline_correct_total{baseline="majority"}[30m]))
            / (model_basis:streamnb_labels:increase30m >= 200),
            1
          )

      # Weighted by labels. Each label falls in six of these half hours, so it needs about 1,000.
      - record: model_basis:streamnb_past_accuracy:ratio6h
        expr: |
          sum_over_time((
            model_basis:streamnb_accuracy:ratio30m * model_basis:streamnb_labels:increase30m
          )[6h:5m] offset 30m)
          / (sum_over_time((model_basis:streamnb_labels:increase30m >= 200)[6h:5m] offset 30m) >= 6000)

      # Each worker's judge gives a verdict on the goal, and the workers vote with their labels.
      - alert: StreamNbGoalMissed
        expr: |
          sum by (model, basis, measure) (
            (
              streamnb_goal_labels{measure!="accuracy"}
              and ignoring (standing) streamnb_goal_standing{standing=~"loses|misses"} == 1
            ) or (
              streamnb_goal_labels{measure!="accuracy"} >= 5000
              and ignoring (standing) streamnb_goal_standing{standing="ties"} == 1
            )
          )
          > on (model, basis) group_left sum by (model, basis) (streamnb_goal_labels) / 2
          and on (model, basis) model_basis:streamnb_labels:increase30m > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }} misses its class, or does not beat guessing on {{ $labels.measure }}"
          runbook: docs/alerts.md#streamnbgoalmissed

      - alert: StreamNbGoalUnreachable
        expr: max by (model) (streamnb_goal_state{state="unreachable"}) == 1
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: no threshold reaches the goal"
          runbook: docs/alerts.md#streamnbgoalunreachable

      - alert: StreamNbGoalNotHeld
        expr: |
          avg by (model, basis, key) (streamnb_goal_held_met) < 0.5
          and on (model, basis) model_basis:streamnb_labels:increase30m > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: {{ $labels.key }} is clearly below its goal"
          runbook: docs/alerts.md#streamnbgoalnotheld

      # The square root in these two bounds the standard error of the gap between two accuracies.
      - alert: StreamNbAccuracyBelowBaseline
        expr: |
          model_basis:streamnb_accuracy:ratio30m
          < model_basis:streamnb_majority_accuracy:ratio30m - clamp_min(
            3 * sqrt(
              (2 - model_basis:streamnb_accuracy:ratio30m - model_basis:streamnb_majority_accuracy:ratio30m)
              / model_basis:streamnb_labels:increase30m
            ),
            0.02
          )
          unless on (model, basis) streamnb_goal_labels{measure!="accuracy"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: accuracy is {{ $value | humanizePercentage }}, worse than always guessing the commonest class"
          runbook: docs/alerts.md#streamnbaccuracybelowbaseline

      - alert: StreamNbAccuracyDropped
        # A service that holds an accuracy answers fewer records at times, by design.
        expr: |
          model_basis:streamnb_accuracy:ratio30m
          < model_basis:streamnb_past_accuracy:ratio6h - clamp_min(
            3 * sqrt(
              (2 - model_basis:streamnb_accuracy:ratio30m - model_basis:streamnb_past_accuracy:ratio6h)
              / model_basis:streamnb_labels:increase30m
            ),
            0.05
          )
          unless on (model) streamnb_goal_held_met{key="accuracy"}
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.model }}: accuracy has dropped to {{ $value | humanizePercentage }}"
          runbook: docs/alerts.md#streamnbaccuracydropped

      # Every worker raises its own alarm for one change; the sums make one alert of them.
      - alert: StreamNbConceptDrift
        expr: sum by (model) (increase(streamnb_drift_events_total{kind="concept"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: errors have risen"
          runbook: docs/alerts.md#streamnbconceptdrift

      - alert: StreamNbPredictionDrift
        expr: sum by (model) (increase(streamnb_drift_events_total{kind="prediction"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: the mix of predicted classes has changed"
          runbook: docs/alerts.md#streamnbpredictiondrift

      - alert: StreamNbFeatureDrift
        expr: sum by (model, feature) (increase(streamnb_feature_drift_events_total[30m])) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.model }}: the input {{ $labels.feature }} has changed"
          runbook: docs/alerts.md#streamnbfeaturedrift

  - name: stream-nb-late-labels
    rules:
      - record: model:streamnb_joined:increase1h
        expr: sum by (model) (increase(streamnb_late_labels_total{outcome="joined"}[1h]))

      - record: model:streamnb_events:increase1h
        expr: sum by (model) (increase(streamnb_records_total{kind="unlabelled"}[1h]))

      # Labels for each event served, not coverage: that falls on its own when the first wait ends,
      # and shows a loss of labels in full only a whole wait later.
      - alert: StreamNbLabelsFell
        expr: |
          model:streamnb_joined:increase1h < 0.2 * (
            model:streamnb_events:increase1h
            * sum_over_time(model:streamnb_joined:increase1h[1d:10m] offset 1h)
            / (sum_over_time(model:streamnb_events:increase1h[1d:10m] offset 1h) > 0)
            >= 30
          )
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: late labels have stopped, or nearly"
          runbook: docs/alerts.md#streamnblabelsfell

      - alert: StreamNbLabelsMissing
        expr: sum by (model) (streamnb_unassumed_events) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: {{ $value }} overdue events wait for labels that have stopped"
          runbook: docs/alerts.md#streamnblabelsmissing

      - alert: StreamNbManyOrphans
        expr: |
          (sum by (model) (increase(streamnb_late_labels_total{outcome="orphan"}[30m])) >= 20)
          / sum by (model) (increase(streamnb_late_labels_total{outcome=~"joined|orphan"}[30m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: {{ $value | humanizePercentage }} of late labels find no event"
          runbook: docs/alerts.md#streamnbmanyorphans

      - alert: StreamNbEventsEvicted
        expr: sum by (model) (increase(streamnb_unlearned_events_total{reason="evicted"}[30m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.model }}: waiting events are given up, because labels.max_waiting is reached"
          runbook: docs/alerts.md#streamnbeventsevicted
