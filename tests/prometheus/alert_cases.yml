# For `promtool test rules`. There is one sample a minute. In most tests one model has the fault,
# and the others have something that only looks like it.
rule_files: [../../configs/prometheus-alerts.yml]
evaluation_interval: 1m

tests:
  - name: one worker's trouble warns, a whole model's pages, and a restart does neither
    interval: 1m
    input_series:
      - {series: 'up{job="stream-nb", instance="dead"}', values: 1x10 0x20}
      - {series: 'up{job="stream-nb", instance="restarted"}', values: 1x10 0 0 1x18}
      - {series: 'up{job="another", instance="theirs"}', values: 0x30}
      - {series: 'streamnb_ready{model="m", instance="a"}', values: 1x30}
      - {series: 'streamnb_ready{model="m", instance="b"}', values: 1x10 0x20}
      - {series: 'streamnb_ready{model="restarted", instance="c"}', values: 1x10 stale 0 1x18}
      - {series: 'streamnb_ready{model="cut-off", instance="d"}', values: 1x10 0x20}
      - {series: 'streamnb_ready{model="gone", instance="e"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: StreamNbWorkerDown, eval_time: 12m}
      - {alertname: StreamNbWorkerNotReady, eval_time: 12m}
      - {alertname: StreamNbNoWorkerReady, eval_time: 12m}
      - alertname: StreamNbWorkerDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: dead}
            exp_annotations:
              summary: Worker dead does not answer
              runbook: docs/alerts.md#streamnbworkerdown
      - alertname: StreamNbWorkerNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, instance: b}
            exp_annotations:
              summary: "m: worker b is not ready"
              runbook: docs/alerts.md#streamnbworkernotready
      - alertname: StreamNbNoWorkerReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: cut-off}
            exp_annotations:
              summary: No worker is serving cut-off
              runbook: docs/alerts.md#streamnbnoworkerready
          - exp_labels: {severity: critical, model: gone}
            exp_annotations:
              summary: No worker is serving gone
              runbook: docs/alerts.md#streamnbnoworkerready

  - name: no worker has ever been found
    interval: 1m
    alert_rule_test:
      - alertname: StreamNbNoWorkerReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No worker is serving any model
              runbook: docs/alerts.md#streamnbnoworkerready

  - name: a stall needs input waiting, and a busy peer does not hide it
    interval: 1m
    input_series:
      - {series: 'streamnb_consumer_lag_records{model="m", instance="stuck"}', values: 7x30}
      - {series: 'streamnb_last_commit_timestamp_seconds{model="m", instance="stuck"}', values: 0+60x10 600x20}
      - {series: 'streamnb_consumer_lag_records{model="m", instance="busy"}', values: 7x30}
      - {series: 'streamnb_last_commit_timestamp_seconds{model="m", instance="busy"}', values: 0+60x30}
      - {series: 'streamnb_consumer_lag_records{model="m", instance="idle"}', values: 0x19 7 0x10}
      - {series: 'streamnb_last_commit_timestamp_seconds{model="m", instance="idle"}', values: 1x20 1230x10}
      - {series: 'streamnb_consumer_lag_records{model="m", instance="never-committed"}', values: 0x10 7x20}
    alert_rule_test:
      - {alertname: StreamNbCommitsStalled, eval_time: 12m}
      - alertname: StreamNbCommitsStalled
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, instance: stuck}
            exp_annotations:
              summary: "m: worker stuck has input waiting and commits nothing"
              runbook: docs/alerts.md#streamnbcommitsstalled
          - exp_labels: {severity: critical, model: m, instance: never-committed}
            exp_annotations:
              summary: "m: worker never-committed has input waiting and commits nothing"
              runbook: docs/alerts.md#streamnbcommitsstalled

  - name: lag must keep growing, and a partition counts once
    interval: 1m
    input_series:
      - {series: 'streamnb_consumer_lag_records{model="m", instance="a", partition="0"}', values: 0+1000x25 25000x15}
      - {series: 'streamnb_consumer_lag_records{model="m", instance="b", partition="0"}', values: 0+1000x25 25000x15}
      - {series: 'streamnb_consumer_lag_records{model="m", instance="b", partition="1"}', values: 0+1000x25 25000x15}
      - {series: 'streamnb_consumer_lag_records{model="draining"}', values: 0x4 900000-10000x35}
      - {series: 'streamnb_consumer_lag_records{model="small"}', values: 0+30x40}
    alert_rule_test:
      - {alertname: StreamNbLagGrowing, eval_time: 15m}
      - {alertname: StreamNbLagGrowing, eval_time: 40m}
      - alertname: StreamNbLagGrowing
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: lag keeps growing, and is over 50k records"
              runbook: docs/alerts.md#streamnblaggrowing

  - name: rejections are a lasting share of all workers' input
    interval: 1m
    input_series:
      - {series: 'streamnb_records_total{model="m", kind="rejected"}', values: 0+20x30}
      - {series: 'streamnb_records_total{model="m", kind="unlabelled"}', values: 0+80x30}
      - {series: 'streamnb_records_total{model="uneven", instance="a", kind="rejected"}', values: 0+20x30}
      - {series: 'streamnb_records_total{model="uneven", instance="b", kind="labelled"}', values: 0+980x30}
      - {series: 'streamnb_records_total{model="trickle", kind="rejected"}', values: 0+1x30}
      - {series: 'streamnb_records_total{model="burst", kind="rejected"}', values: 0x17 5000x13}
      - {series: 'streamnb_records_total{model="idle", kind="rejected"}', values: 500x30}
    alert_rule_test:
      - {alertname: StreamNbManyRejections, eval_time: 8m}
      - alertname: StreamNbManyRejections
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "m: 20% of input is rejected"
              runbook: docs/alerts.md#streamnbmanyrejections

  - name: one long transaction blocks an input, and a run of shorter ones does not
    interval: 1m
    input_series:
      - {series: 'streamnb_blocked_seconds{model="m", topic="in", partition="0"}', values: 0+60x8 0x3}
      - {series: 'streamnb_blocked_seconds{model="m", topic="in", partition="1"}', values: 0x12}
      - {series: 'streamnb_blocked_seconds{model="checkpoints", topic="in", partition="0"}', values: 50 110 50 110 50 110 50 110 50 110 50 110}
    alert_rule_test:
      - {alertname: StreamNbInputBlocked, eval_time: 4m}
      - alertname: StreamNbInputBlocked
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, topic: in}
            exp_annotations:
              summary: "m: an open transaction has blocked in for 7m 0s"
              runbook: docs/alerts.md#streamnbinputblocked
      - {alertname: StreamNbInputBlocked, eval_time: 10m}

  - name: the registry must hold a worker up for a while
    interval: 1m
    input_series:
      - {series: 'streamnb_registry_down{model="m", instance="a"}', values: 0 1 0 0 1x5}
      - {series: 'streamnb_registry_down{model="m", instance="b"}', values: 0x9}
    alert_rule_test:
      - {alertname: StreamNbRegistryDown, eval_time: 5m}
      - alertname: StreamNbRegistryDown
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "m: records are waiting for Schema Registry"
              runbook: docs/alerts.md#streamnbregistrydown

  - name: one short outage is not repeated recoveries
    interval: 1m
    input_series:
      - {series: 'streamnb_recoveries_total{model="m"}', values: 0x7 1x9 2x9 3x9 4x22}
      - {series: 'streamnb_recoveries_total{model="outage", instance="a"}', values: 0x12 12+12x4 60x42}
      - {series: 'streamnb_recoveries_total{model="outage", instance="b"}', values: 0x12 12+12x4 60x42}
    alert_rule_test:
      - {alertname: StreamNbRepeatedRecoveries, eval_time: 30m}
      - alertname: StreamNbRepeatedRecoveries
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: workers keep starting again after failed Kafka calls"
              runbook: docs/alerts.md#streamnbrepeatedrecoveries

  - name: a snapshot is stale only while learning, and any worker may know of a newer one
    interval: 1m
    input_series:
      - {series: 'streamnb_model_version{model="m"}', values: 0+100x60}
      - {series: 'streamnb_last_snapshot_timestamp_seconds{model="m"}', values: 1x60}
      - {series: 'streamnb_model_version{model="never"}', values: 0x20 0+100x40}
      - {series: 'streamnb_model_version{model="idle"}', values: 100x60}
      - {series: 'streamnb_last_snapshot_timestamp_seconds{model="idle"}', values: 1x60}
      - {series: 'streamnb_model_version{model="fine"}', values: 0+100x60}
      - {series: 'streamnb_last_snapshot_timestamp_seconds{model="fine", instance="a"}', values: 0+60x60}
      - {series: 'streamnb_last_snapshot_timestamp_seconds{model="fine", instance="b"}', values: 1x60}
    alert_rule_test:
      - {alertname: StreamNbSnapshotStale, eval_time: 30m}
      - alertname: StreamNbSnapshotStale
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: m is learning, but has no recent snapshot
              runbook: docs/alerts.md#streamnbsnapshotstale
          - exp_labels: {severity: warning, model: never}
            exp_annotations:
              summary: never is learning, but has no recent snapshot
              runbook: docs/alerts.md#streamnbsnapshotstale

  - name: damage counted before the first scrape, and a cap that two workers reach
    interval: 1m
    input_series:
      - {series: 'streamnb_damaged_snapshots_total{model="m"}', values: 1x10 0x10}
      - {series: 'streamnb_cap_reached{model="m", instance="a", cap="classes"}', values: 0x10 1x10}
      - {series: 'streamnb_cap_reached{model="m", instance="b", cap="classes"}', values: 0x10 1x10}
      - {series: 'streamnb_cap_reached{model="m", instance="a", cap="tokens"}', values: 0x20}
    alert_rule_test:
      - {alertname: StreamNbSnapshotDamaged, eval_time: 15m}
      - {alertname: StreamNbCapReached, eval_time: 5m}
      - alertname: StreamNbSnapshotDamaged
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: a worker passed over a damaged snapshot"
              runbook: docs/alerts.md#streamnbsnapshotdamaged
      - alertname: StreamNbCapReached
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, model: m, cap: classes}
            exp_annotations:
              summary: m has reached its cap on classes
              runbook: docs/alerts.md#streamnbcapreached

  - name: below the baseline needs a real gap and enough labels, over all workers
    interval: 1m
    input_series:
      - {series: 'streamnb_scored_total{model="m", basis="on_arrival"}', values: 0+100x60}
      - {series: 'streamnb_correct_total{model="m", basis="on_arrival"}', values: 0+50x60}
      - {series: 'streamnb_baseline_correct_total{model="m", basis="on_arrival", baseline="majority"}', values: 0+70x60}
      # 62.5% against 75%, but of 240 labels.
      - {series: 'streamnb_scored_total{model="chance", basis="on_arrival"}', values: 0+8x60}
      - {series: 'streamnb_correct_total{model="chance", basis="on_arrival"}', values: 0+5x60}
      - {series: 'streamnb_baseline_correct_total{model="chance", basis="on_arrival", baseline="majority"}', values: 0+6x60}
      - {series: 'streamnb_scored_total{model="few", basis="on_arrival"}', values: 0+2x60}
      - {series: 'streamnb_correct_total{model="few", basis="on_arrival"}', values: 0x60}
      - {series: 'streamnb_baseline_correct_total{model="few", basis="on_arrival", baseline="majority"}', values: 0+2x60}
      - {series: 'streamnb_scored_total{model="rare-class", basis="on_arrival"}', values: 0+10000x60}
      - {series: 'streamnb_correct_total{model="rare-class", basis="on_arrival"}', values: 0+9900x60}
      - {series: 'streamnb_baseline_correct_total{model="rare-class", basis="on_arrival", baseline="majority"}', values: 0+9980x60}
      # The mean of these workers' accuracies is 45%; the model's is 82%.
      - {series: 'streamnb_scored_total{model="uneven", instance="a", basis="on_arrival"}', values: 0+100x60}
      - {series: 'streamnb_correct_total{model="uneven", instance="a", basis="on_arrival"}', values: 0+90x60}
      - {series: 'streamnb_baseline_correct_total{model="uneven", instance="a", basis="on_arrival", baseline="majority"}', values: 0+70x60}
      - {series: 'streamnb_baseline_correct_total{model="uneven", instance="a", basis="on_arrival", baseline="no_change"}', values: 0+99x60}
      - {series: 'streamnb_scored_total{model="uneven", instance="b", basis="on_arrival"}', values: 0+10x60}
      - {series: 'streamnb_correct_total{model="uneven", instance="b", basis="on_arrival"}', values: 0x60}
      - {series: 'streamnb_baseline_correct_total{model="uneven", instance="b", basis="on_arrival", baseline="majority"}', values: 0+7x60}
    alert_rule_test:
      - {alertname: StreamNbAccuracyBelowBaseline, eval_time: 8m}
      - alertname: StreamNbAccuracyBelowBaseline
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, basis: on_arrival}
            exp_annotations:
              summary: "m: accuracy is 50%, worse than always guessing the commonest class"
              runbook: docs/alerts.md#streamnbaccuracybelowbaseline

  - name: the goal decides, where accuracy would say the opposite
    interval: 1m
    input_series:
      # 99.2% right, and catches no fraud.
      - {series: 'streamnb_scored_total{model="weak", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_correct_total{model="weak", basis="as_served"}', values: 0+992x60}
      - {series: 'streamnb_baseline_correct_total{model="weak", basis="as_served", baseline="majority"}', values: 0+992x60}
      - {series: 'streamnb_goal_labels{model="weak", basis="as_served", measure="average_precision"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="weak", basis="as_served", measure="average_precision", standing="misses"}', values: 1x60}
      # Below the majority class, but they halve the cost, or answer rightly.
      - {series: 'streamnb_scored_total{model="costs", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_correct_total{model="costs", basis="as_served"}', values: 0+940x60}
      - {series: 'streamnb_baseline_correct_total{model="costs", basis="as_served", baseline="majority"}', values: 0+990x60}
      - {series: 'streamnb_goal_labels{model="costs", basis="as_served", measure="cost"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="costs", basis="as_served", measure="cost", standing="beats"}', values: 1x60}
      - {series: 'streamnb_goal_standing{model="costs", basis="as_served", measure="cost", standing="loses"}', values: 0x60}
      - {series: 'streamnb_scored_total{model="shy", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_correct_total{model="shy", basis="as_served"}', values: 0+220x60}
      - {series: 'streamnb_baseline_correct_total{model="shy", basis="as_served", baseline="majority"}', values: 0+400x60}
      - {series: 'streamnb_goal_labels{model="shy", basis="as_served", measure="answered"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="shy", basis="as_served", measure="answered", standing="beats"}', values: 1x60}
      # A tie counts only on many labels.
      - {series: 'streamnb_scored_total{model="tied", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_goal_labels{model="tied", basis="as_served", measure="cost"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="tied", basis="as_served", measure="cost", standing="ties"}', values: 1x60}
      - {series: 'streamnb_scored_total{model="young", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_goal_labels{model="young", basis="as_served", measure="cost"}', values: 900x60}
      - {series: 'streamnb_goal_standing{model="young", basis="as_served", measure="cost", standing="ties"}', values: 1x60}
      # A small worker is outvoted, and a verdict without new labels is old news.
      - {series: 'streamnb_scored_total{model="uneven", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_goal_labels{model="uneven", instance="a", basis="as_served", measure="cost"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="uneven", instance="a", basis="as_served", measure="cost", standing="beats"}', values: 1x60}
      - {series: 'streamnb_goal_labels{model="uneven", instance="b", basis="as_served", measure="cost"}', values: 300x60}
      - {series: 'streamnb_goal_standing{model="uneven", instance="b", basis="as_served", measure="cost", standing="loses"}', values: 1x60}
      - {series: 'streamnb_scored_total{model="stopped", basis="as_served"}', values: 5000x60}
      - {series: 'streamnb_goal_labels{model="stopped", basis="as_served", measure="cost"}', values: 5000x60}
      - {series: 'streamnb_goal_standing{model="stopped", basis="as_served", measure="cost", standing="loses"}', values: 1x60}
    alert_rule_test:
      - {alertname: StreamNbAccuracyBelowBaseline, eval_time: 60m}
      - {alertname: StreamNbGoalMissed, eval_time: 8m}
      - alertname: StreamNbGoalMissed
        eval_time: 60m
        exp_alerts:
          - exp_labels: {severity: critical, model: weak, basis: as_served, measure: average_precision}
            exp_annotations:
              summary: "weak misses its class, or does not beat guessing on average_precision"
              runbook: docs/alerts.md#streamnbgoalmissed
          - exp_labels: {severity: critical, model: tied, basis: as_served, measure: cost}
            exp_annotations:
              summary: "tied misses its class, or does not beat guessing on cost"
              runbook: docs/alerts.md#streamnbgoalmissed

  - name: a held goal that stays short warns, and a short dip or fewer answers do not
    interval: 1m
    input_series:
      - {series: 'streamnb_scored_total{model="short", basis="as_served"}', values: 0+1000x60}
      - {series: 'streamnb_goal_held_met{model="short", basis="as_served", key="precision"}', values: 0x60}
      - {series: 'streamnb_scored_total{model="dip", basis="as_served"}', values: 0+1000x160}
      - {series: 'streamnb_correct_total{model="dip", basis="as_served"}', values: 0+400x120 48200+200x39}
      - {series: 'streamnb_goal_held_met{model="dip", basis="as_served", key="accuracy"}', values: 1x40 0x10 1x110}
    alert_rule_test:
      - {alertname: StreamNbAccuracyDropped, eval_time: 155m}
      - {alertname: StreamNbGoalNotHeld, eval_time: 20m}
      - alertname: StreamNbGoalNotHeld
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, model: short, basis: as_served, key: precision}
            exp_annotations:
              summary: "short: precision is clearly below its goal"
              runbook: docs/alerts.md#streamnbgoalnotheld

  - name: a goal that stays out of reach pages, and one that was so briefly or is young does not
    interval: 1m
    input_series:
      - {series: 'streamnb_goal_state{model="m", state="unreachable"}', values: 0x10 1x30}
      - {series: 'streamnb_goal_state{model="brief", state="unreachable"}', values: 0x20 1x8 0x12}
      - {series: 'streamnb_goal_state{model="young", state="too_few_labels"}', values: 1x40}
    alert_rule_test:
      - {alertname: StreamNbGoalUnreachable, eval_time: 20m}
      - alertname: StreamNbGoalUnreachable
        eval_time: 28m
        exp_alerts:
          - exp_labels: {severity: critical, model: m}
            exp_annotations:
              summary: "m: no threshold reaches the goal"
              runbook: docs/alerts.md#streamnbgoalunreachable

  - name: a drop is not a restart, a small dip, a short past or an end to the labels
    interval: 1m
    input_series:
      - {series: 'streamnb_scored_total{model="m", basis="on_arrival"}', values: 0+100x160}
      - {series: 'streamnb_correct_total{model="m", basis="on_arrival"}', values: 0+90x120 10870+70x39}
      - {series: 'streamnb_scored_total{model="restarted", basis="on_arrival"}', values: 0+100x140 0+100x19}
      - {series: 'streamnb_correct_total{model="restarted", basis="on_arrival"}', values: 0+90x140 0+90x19}
      - {series: 'streamnb_scored_total{model="dip", basis="on_arrival"}', values: 0+1000x160}
      - {series: 'streamnb_correct_total{model="dip", basis="on_arrival"}', values: 0+900x120 108870+870x39}
      - {series: 'streamnb_scored_total{model="young", basis="on_arrival"}', values: 0x100 300x29 300+1000x29}
      - {series: 'streamnb_correct_total{model="young", basis="on_arrival"}', values: 0x100 300x29 300+700x29}
      - {series: 'streamnb_scored_total{model="ended", basis="on_arrival"}', values: 0+100x120 12000x39}
      - {series: 'streamnb_correct_total{model="ended", basis="on_arrival"}', values: 0+90x120 10800x39}
    alert_rule_test:
      - {alertname: StreamNbAccuracyDropped, eval_time: 125m}
      - alertname: StreamNbAccuracyDropped
        eval_time: 155m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, basis: on_arrival}
            exp_annotations:
              summary: "m: accuracy has dropped to 70%"
              runbook: docs/alerts.md#streamnbaccuracydropped

  - name: two workers' alarms are one alert, which outlives a restart and then ends
    interval: 1m
    input_series:
      - {series: 'streamnb_drift_events_total{model="m", instance="a", kind="concept"}', values: 0x10 1x4 0x45}
      - {series: 'streamnb_drift_events_total{model="m", instance="b", kind="concept"}', values: 0x12 1x2 0x45}
      - {series: 'streamnb_drift_events_total{model="n", instance="c", kind="prediction"}', values: 0x10 1x50}
      - {series: 'streamnb_drift_events_total{model="n", instance="d", kind="prediction"}', values: 0x12 1x48}
      - {series: 'streamnb_feature_drift_events_total{model="m", instance="a", feature="size"}', values: 0x10 1x50}
      - {series: 'streamnb_feature_drift_events_total{model="m", instance="b", feature="size"}', values: 0x12 1x48}
      - {series: 'streamnb_feature_drift_events_total{model="m", instance="a", feature="colour"}', values: 3x10 0x50}
    alert_rule_test:
      - {alertname: StreamNbConceptDrift, eval_time: 50m}
      - {alertname: StreamNbPredictionDrift, eval_time: 50m}
      - {alertname: StreamNbFeatureDrift, eval_time: 50m}
      - alertname: StreamNbConceptDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: errors have risen"
              runbook: docs/alerts.md#streamnbconceptdrift
      - alertname: StreamNbPredictionDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: "n"}
            exp_annotations:
              summary: "n: the mix of predicted classes has changed"
              runbook: docs/alerts.md#streamnbpredictiondrift
      - alertname: StreamNbFeatureDrift
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, model: m, feature: size}
            exp_annotations:
              summary: "m: the input size has changed"
              runbook: docs/alerts.md#streamnbfeaturedrift

  - name: accuracy as served alerts too, whatever labelled records score
    interval: 1m
    input_series:
      - {series: 'streamnb_scored_total{model="m", basis="as_served"}', values: 0+100x160}
      - {series: 'streamnb_correct_total{model="m", basis="as_served"}', values: 0+90x120 10850+50x39}
      - {series: 'streamnb_baseline_correct_total{model="m", basis="as_served", baseline="majority"}', values: 0+70x160}
      - {series: 'streamnb_scored_total{model="m", basis="on_arrival"}', values: 0+900x160}
      - {series: 'streamnb_correct_total{model="m", basis="on_arrival"}', values: 0+850x160}
    alert_rule_test:
      - alertname: StreamNbAccuracyDropped
        eval_time: 155m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, basis: as_served}
            exp_annotations:
              summary: "m: accuracy has dropped to 50%"
              runbook: docs/alerts.md#streamnbaccuracydropped
      - alertname: StreamNbAccuracyBelowBaseline
        eval_time: 160m
        exp_alerts:
          - exp_labels: {severity: critical, model: m, basis: as_served}
            exp_annotations:
              summary: "m: accuracy is 50%, worse than always guessing the commonest class"
              runbook: docs/alerts.md#streamnbaccuracybelowbaseline

  - name: labels fall while events go on, and not with them or by chance
    interval: 1m
    input_series:
      - {series: 'streamnb_records_total{model="stopped", kind="unlabelled"}', values: 0+1000x260}
      - {series: 'streamnb_late_labels_total{model="stopped", outcome="joined"}', values: 0+20x180 3600x79}
      - {series: 'streamnb_records_total{model="thinned", kind="unlabelled"}', values: 0+1000x260}
      - {series: 'streamnb_late_labels_total{model="thinned", outcome="joined"}', values: 0+800x180 144100+100x79}
      - {series: 'streamnb_records_total{model="night", kind="unlabelled"}', values: 0+1000x180 180050+50x79}
      - {series: 'streamnb_late_labels_total{model="night", outcome="joined"}', values: 0+800x180 144040+40x79}
      - {series: 'streamnb_records_total{model="rare", kind="unlabelled"}', values: 0+1000x260}
      - {series: 'streamnb_late_labels_total{model="rare", outcome="joined"}', values: 0+0.1x180 18x79}
    alert_rule_test:
      - {alertname: StreamNbLabelsFell, eval_time: 200m}
      - alertname: StreamNbLabelsFell
        eval_time: 255m
        exp_alerts:
          - exp_labels: {severity: warning, model: stopped}
            exp_annotations:
              summary: "stopped: late labels have stopped, or nearly"
              runbook: docs/alerts.md#streamnblabelsfell
          - exp_labels: {severity: warning, model: thinned}
            exp_annotations:
              summary: "thinned: late labels have stopped, or nearly"
              runbook: docs/alerts.md#streamnblabelsfell

  - name: orphans must be many and a large share, and an eviction is not an expiry
    interval: 1m
    input_series:
      - {series: 'streamnb_late_labels_total{model="m", outcome="joined"}', values: 0+30x60}
      - {series: 'streamnb_late_labels_total{model="m", outcome="orphan"}', values: 0x15 10+10x44}
      - {series: 'streamnb_late_labels_total{model="some", outcome="joined"}', values: 0+1000x60}
      - {series: 'streamnb_late_labels_total{model="some", outcome="orphan"}', values: 0+10x60}
      - {series: 'streamnb_late_labels_total{model="few", outcome="joined"}', values: 0x60}
      - {series: 'streamnb_late_labels_total{model="few", outcome="orphan"}', values: 0+0.2x60}
      - {series: 'streamnb_unlearned_events_total{model="m", reason="evicted"}', values: 0x10 500x50}
      - {series: 'streamnb_unlearned_events_total{model="some", reason="expired"}', values: 0+100x60}
      - {series: 'streamnb_cap_reached{model="m", cap="waiting"}', values: 0x10 1x50}
      - {series: 'streamnb_unassumed_events{model="m"}', values: 0x10 900x20 0x30}
    alert_rule_test:
      - {alertname: StreamNbLabelsMissing, eval_time: 40m}
      - alertname: StreamNbLabelsMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: 900 overdue events wait for labels that have stopped"
              runbook: docs/alerts.md#streamnblabelsmissing
      - {alertname: StreamNbManyOrphans, eval_time: 20m}
      - {alertname: StreamNbEventsEvicted, eval_time: 50m}
      - {alertname: StreamNbCapReached, eval_time: 20m}
      - alertname: StreamNbManyOrphans
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: 25% of late labels find no event"
              runbook: docs/alerts.md#streamnbmanyorphans
      - alertname: StreamNbEventsEvicted
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, model: m}
            exp_annotations:
              summary: "m: waiting events are given up, because labels.max_waiting is reached"
              runbook: docs/alerts.md#streamnbeventsevicted
