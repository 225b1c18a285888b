"""The name, type, labels and help text of every metric. The docs' table is checked against it."""

from typing import Literal, NamedTuple, get_args

from stream_nb.scoring.judge import Standing

PREFIX = "streamnb_"
STANDINGS = get_args(Standing)
# The judge's scores that get a series for each segment, with their titles. {} is the goal's class.
SCORE_TITLES = {
    "accuracy": "Accuracy",
    "average_precision": "Average precision on {}",
    "cost": "Cost a record",
    "answered": "Answered",
    "answered_accuracy": "Right when answered",
    "recall": "Recall of {}",
    "precision": "Precision on {}",
}

Sample = tuple[str, tuple[str, ...], float]  # a metric's name, its labels' values, its value


class Metric(NamedTuple):
    """A metric's description. Its name lacks the prefix, and its labels lack `model`."""

    name: str
    type: Literal["counter", "gauge", "histogram"]
    labels: tuple[str, ...]
    help: str


def _metric(name: str, labels: str, help: str) -> Metric:
    """Describe a counter if the name ends in `_total`, and else a gauge."""
    return Metric(
        name, "counter" if name.endswith("_total") else "gauge", tuple(labels.split()), help
    )


CATALOGUE = (
    _metric("records_total", "kind", "Input records committed, by kind."),
    _metric("rejections_total", "reason", "Dead letters committed, by reason."),
    _metric("predictions_total", "class", "Predictions published, by class."),
    _metric(
        "evaluated_total", "actual predicted basis", "Scored predictions: the confusion matrix."
    ),
    _metric("scored_total", "basis", "Predictions scored against a label."),
    _metric("correct_total", "basis", "Scored predictions that were right."),
    _metric("baseline_correct_total", "baseline basis", "Labels that a baseline guessed right."),
    _metric("accuracy_ratio", "basis", "Accuracy over the last 1,000 labels."),
    _metric(
        "baseline_accuracy_ratio",
        "baseline basis",
        "A baseline's accuracy over the last 1,000 labels.",
    ),
    _metric("log_loss", "basis", "Mean log loss over the last 1,000 labels."),
    _metric("calibration_error_ratio", "basis", "ECE, in 10 bins, over the last 5,000 labels."),
    _metric("precision_ratio", "class basis", "Precision over the last 5,000 labels."),
    _metric("recall_ratio", "class basis", "Recall over the last 5,000 labels."),
    _metric(
        "average_precision_ratio", "class basis", "Average precision over the last 5,000 labels."
    ),
    _metric(
        "expected_accuracy_ratio",
        "",
        "Mean probability of the predicted class over the last 1,000 unlabelled records.",
    ),
    _metric("goal_score", "measure class basis", "The goal's measure, over the labels judged."),
    _metric("goal_baseline", "measure class basis", "What guessing scores on those labels."),
    _metric("goal_labels", "measure class basis", "Labels judged: the latest, after the warm-up."),
    _metric(
        "goal_standing",
        "standing measure class basis",
        "1 for the verdict, else 0: unknown, beats, ties, loses or misses.",
    ),
    _metric(
        "goal_held_ratio", "key basis", "A held precision, recall or accuracy, on those labels."
    ),
    _metric("goal_held_met", "key basis", "0 if that is clearly below its target, else 1."),
    _metric("segment_scored_total", "field value basis", "Predictions scored, by segment."),
    _metric("segment_correct_total", "field value basis", "Those that were right."),
    _metric("segment_score", "field value score basis", "A segment's recent scores for the goal."),
    _metric("segment_weak", "field value basis", "1 if it is clearly worse than the rest, else 0."),
    _metric("drift_events_total", "kind", "Drift alarms: concept, feature or prediction."),
    _metric("feature_drift_events_total", "feature", "Feature drift alarms, by feature."),
    _metric(
        "feature_drift_score",
        "feature",
        "Highest drift score of the last minute, else the latest; 1 is the alarm level.",
    ),
    _metric("feature_drift_psi", "feature", "Population stability index at that score."),
    _metric(
        "late_labels_total",
        "outcome",
        "Late labels: joined, orphan, duplicate, conflict, assumed, corrected, retracted, ignored.",
    ),
    _metric(
        "unlearned_events_total",
        "reason",
        "Events given up: expired, evicted, repeated, copied, labels_missing, no_id, too_large,"
        " unknown.",
    ),
    _metric(
        "waiting_records", "kind", "Events, and early labels, in this worker's part of the join."
    ),
    _metric("unassumed_events", "", "Overdue events that wait on, because labels have stopped."),
    Metric("label_delay_seconds", "histogram", (), "From an event to its label, in record time."),
    Metric("latency_seconds", "histogram", (), "From an input's timestamp to its step's commit."),
    _metric("requests_total", "status", "Requests to POST /predict, by their HTTP status."),
    Metric("request_seconds", "histogram", (), "From a request's headers to its predictions."),
    _metric("event_requests_total", "status", "Requests to POST /events, by their HTTP status."),
    Metric("event_request_seconds", "histogram", (), "From an event's headers to its answer."),
    _metric("event_retries_total", "", "Records of POST /events whose id had come before."),
    _metric("consumer_lag_records", "topic partition", "Offsets left in each owned partition."),
    _metric(
        "blocked_records",
        "topic partition",
        "Offsets behind an input's transaction that has been open for 10 s.",
    ),
    _metric(
        "blocked_seconds",
        "topic partition",
        "How long that transaction has been seen open, else 0.",
    ),
    _metric("last_commit_timestamp_seconds", "", "When this worker last committed a step."),
    _metric("last_snapshot_timestamp_seconds", "", "When the newest known snapshot was taken."),
    _metric("model_version", "", "Labelled records that the model has learned."),
    _metric("threshold", "", "The cut-off in force, under a held goal."),
    _metric("goal_state", "state", "1 for `holding`, `too_few_labels` or `unreachable`; else 0."),
    _metric("history_keys", "", "Keys whose history the derived features hold."),
    _metric("history_evicted_keys_total", "", "Keys forgotten at history.max_keys."),
    _metric(
        "cap_reached", "cap", "1 once a class, category, token, series or event found no room."
    ),
    _metric("ready", "", "1 while the worker is connected and has its assignment."),
    _metric("registry_down", "", "1 while records wait for Schema Registry to answer."),
    _metric("throttled_seconds_total", "", "Time for which a Kafka quota has held writes back."),
    _metric("recoveries_total", "", "Start-ups after a failed or doubtful Kafka call."),
    _metric("damaged_snapshots_total", "", "Snapshots passed over at start-up."),
)

_KINDS = "unlabelled labelled late_label tombstone delete idle_update rejected"
_UNLEARNED = "expired evicted repeated no_id too_large labels_missing unknown"
_REASONS = (
    "invalid_json not_an_object no_features late_label bad_value out_of_range too_large bad_label"
    " conflicting_label unknown_class no_registry unknown_schema bad_schema invalid_avro"
    " invalid_protobuf foreign_framing no_envelope bad_envelope"
)

# Prometheus sees no increase in a series' first sample, so these exist before their first event.
STARTING_AT_ZERO = (
    *(("records_total", kind) for kind in _KINDS.split()),
    *(("rejections_total", reason) for reason in _REASONS.split()),
    *(("drift_events_total", kind) for kind in ("concept", "feature", "prediction")),
    ("throttled_seconds_total",),
    ("recoveries_total",),
    ("damaged_snapshots_total",),
)
STARTING_AT_ZERO_IF_JOINING = (
    *(("late_labels_total", o) for o in ("joined", "assumed", "duplicate", "conflict", "orphan")),
    *(("unlearned_events_total", r) for r in _UNLEARNED.split()),
)
