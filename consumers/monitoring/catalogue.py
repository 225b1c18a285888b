"""Every metric, once."""

from typing import Literal, NamedTuple

PREFIX = "streamnb_"


class Metric(NamedTuple):
    name: str
    type: Literal["counter", "gauge"]
    labels: tuple[str, ...]
    help: str


CATALOGUE = (
    Metric("records_total", "counter", ("kind",), "Input records committed, by kind."),
    Metric("rejections_total", "counter", ("reason",), "Dead letters committed, by reason."),
    Metric("predictions_total", "counter", ("class",), "Predictions published, by class."),
    Metric(
        "evaluated_total",
        "counter",
        ("actual", "predicted", "basis"),
        "Predictions scored against a label: the confusion matrix.",
    ),
    Metric("accuracy_ratio", "gauge", ("basis",), "Accuracy over the last 1,000 labels."),
    Metric("drift_events_total", "counter", ("kind",), "Drift alarms."),
    Metric(
        "consumer_lag_records",
        "gauge",
        ("topic", "partition"),
        "Offsets left to read in each owned partition.",
    ),
    Metric("model_version", "gauge", (), "Labelled records that the model has learned."),
    Metric(
        "cap_reached",
        "gauge",
        ("cap",),
        "1 once the model has ignored a new class, category or token for want of room.",
    ),
    Metric("recoveries_total", "counter", (), "Start-ups after a failed or doubtful Kafka call."),
    Metric("damaged_snapshots_total", "counter", (), "Snapshots passed over at start-up."),
)
