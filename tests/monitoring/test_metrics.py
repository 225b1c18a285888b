import math
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support
from support.streams import FEATURES, mixed_records

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.model.scores import join_scores


def baseline_hits(labels):
    counts, majority, last = Counter(), None, None
    hits = {"majority": [], "no_change": []}
    for label in labels:
        hits["majority"].append(label == majority)
        hits["no_change"].append(label == last)
        counts[label] += 1
        majority, last = label if counts[label] > counts[majority] else majority, label
    return hits


@pytest.mark.parametrize("step", [11, 900, 8000])
def test_figures_equal_a_plain_calculation_whatever_the_step(monitored, step):
    worker, records = monitored(abstain_below=0.8), mixed_records(8000)
    scores = join_scores(
        [
            part.scores
            for at in range(0, 8000, step)
            for part in worker.step(records[at : at + step]).scored
        ]
    )
    said = ["__none__" if slot < 0 else scores.classes[slot] for slot in scores.predicted]
    chances = [dict(zip(scores.classes, row, strict=True)) for row in scores.probabilities]
    rows = [row for row, record in enumerate(records) if "label" in record]
    actual, predicted = [records[row]["label"] for row in rows], [said[row] for row in rows]
    right = np.array(actual) == np.array(predicted)
    assert len(rows) > 5000
    assert predicted.count("__none__") > 100

    assert worker.series("predictions_total", "class") == dict(Counter(said))
    confusion = Counter(zip(actual, predicted, strict=True))
    assert worker.series("evaluated_total", "actual", "predicted") == dict(confusion)
    assert worker.value("correct_total") == right.sum()
    assert worker.value("accuracy_ratio") == pytest.approx(right[-1000:].mean())
    for name, hits in baseline_hits(actual).items():
        assert worker.series("baseline_correct_total", "baseline")[name] == sum(hits)
        assert worker.series("baseline_accuracy_ratio", "baseline")[name] == np.mean(hits[-1000:])

    loss = np.mean([-math.log(chances[row][records[row]["label"]]) for row in rows[-1000:]])
    assert worker.value("log_loss") == pytest.approx(loss)
    gaps = Counter()
    for row in rows[-5000:]:
        name, confidence = max(chances[row].items(), key=lambda item: item[1])
        gaps[min(int(confidence * 10), 9)] += confidence - (name == records[row]["label"])
    error = sum(map(abs, gaps.values())) / 5000
    assert worker.value("calibration_error_ratio") == pytest.approx(error)
    by_class = precision_recall_fscore_support(actual[-5000:], predicted[-5000:], labels=[*"abc"])
    for name, values in zip(("precision_ratio", "recall_ratio"), by_class, strict=False):
        assert worker.series(name, "class") == pytest.approx(dict(zip("abc", values, strict=True)))
    hopes = [chances[row].get(said[row], 0) for row in range(8000) if "label" not in records[row]]
    assert worker.value("expected_accuracy_ratio") == pytest.approx(np.mean(hopes[-1000:]))


def test_counters_start_at_zero_and_ratios_wait_for_data(monitored):
    worker = monitored()
    kinds = ("concept", "feature", "prediction")
    assert worker.series("drift_events_total", "kind") == dict.fromkeys(kinds, 0)
    assert worker.series("feature_drift_events_total", "feature") == dict.fromkeys(FEATURES, 0)
    page = (Path(__file__).parents[2] / "docs/reference/records.md").read_text()
    rows = page.partition("| `reason` |")[2].partition("\n\n")[0].splitlines()[2:]
    reasons = [name for row in rows for name in re.findall(r"`(\w+)`", row.split("|")[1])]
    assert worker.series("rejections_total", "reason") == dict.fromkeys(reasons, 0)
    for name in ("correct_total", "recoveries_total", "damaged_snapshots_total", "ready"):
        assert worker.value(name) == 0
    assert worker.value("accuracy_ratio") is worker.value("last_commit_timestamp_seconds") is None

    worker.step([b"{", None])
    worker.step([{"size": 1}])
    worker.step([{"size": 1, "label": "a"}])
    assert worker.series("records_total", "kind") == {
        "delete": 0,
        "idle_update": 0,
        **dict.fromkeys(["rejected", "tombstone", "unlabelled", "labelled"], 1),
        "late_label": 0,
    }
    assert worker.value("accuracy_ratio") == worker.value("expected_accuracy_ratio") == 0
    assert worker.value("log_loss") is worker.value("calibration_error_ratio") is None
    assert worker.value("last_commit_timestamp_seconds") == worker.now


def test_latency_passes_over_timestamps_that_are_no_send_time(monitored):
    worker = monitored()
    now = int(worker.now * 1000)
    sent = [now + 500, now - 200, now - 2000, now - 7_200_000]
    worker.step([{"size": 1}] * 8, [*sent, -1, 0, -(2**63), 2**63 - 1])
    buckets = worker.series("latency_seconds_bucket", "le")
    assert [buckets[le] for le in ("0.005", "0.25", "2.5", "3600.0", "+Inf")] == [1, 2, 3, 3, 4]
    assert worker.value("latency_seconds_sum") == pytest.approx(7202.2)


def test_a_drift_score_holds_its_peak_for_a_minute(monitored):
    worker = monitored()
    alarm = Alarm(0, "feature", "size", "the median of 'size'", 1, 2, "value")
    worker.drift([alarm], {"size": FeatureScore(3, 0.5), "new": FeatureScore(0.4, 0.1)})
    for _ in range(59):
        worker.now += 1
        worker.drift([], {"size": FeatureScore(0.2, 0.7)})
    assert worker.series("feature_drift_score", "feature") == {"size": 3, "new": 0.4}
    assert worker.series("feature_drift_psi", "feature")["size"] == 0.5
    worker.now += 7
    assert worker.series("feature_drift_score", "feature") == {"size": 0.2, "new": 0.4}
    assert worker.series("feature_drift_events_total", "feature")["size"] == 1
    assert worker.series("drift_events_total", "kind")["feature"] == 1


def test_features_past_the_cap_are_counted_together(monitored):
    worker = monitored({f"f{number}": "gaussian" for number in range(300)})
    worker.drift(
        [Alarm(0, "feature", name, "it", 0, 1) for name in ("f250", "f299")],
        {"f250": FeatureScore(4, 1), "f299": FeatureScore(2, 3)},
    )
    events = worker.series("feature_drift_events_total", "feature")
    assert (len(events), events["__other__"]) == (201, 2)
    assert worker.series("feature_drift_score", "feature") == {"__other__": 4}
    assert worker.series("cap_reached", "cap")["series"] == 1


def test_classes_past_the_cap_are_pooled_but_still_scored_apart(monitored):
    worker = monitored()
    labels = ["__other__", "__none__", *(str(number // 2) for number in range(3000))]
    result = worker.step([{"colour": label, "label": label} for label in labels])
    scores = join_scores([part.scores for part in result.scored])
    said = [None if slot < 0 else scores.classes[slot] for slot in scores.predicted]
    assert worker.value("correct_total") == sum(a == b for a, b in zip(said, labels, strict=True))
    confusion = worker.series("evaluated_total", "actual", "predicted")
    assert sum(confusion.values()) == len(labels)
    assert len({actual for actual, _ in confusion}) <= 51
    assert sum(worker.series("predictions_total", "class").values()) == len(labels)
    assert 900 < worker.series("baseline_correct_total", "baseline")["no_change"] <= 1000
    assert worker.series("cap_reached", "cap")["series"] == 1


def test_classes_keep_their_names_when_late_or_reordered_by_a_recovery(monitored):
    worker = monitored()
    first, late = ({"colour": name, "label": name} for name in ("first", "late"))
    worker.step([first] * 6000)
    worker.step([late])
    worker.forget()
    worker.step([late] * 3)
    assert worker.series("evaluated_total", "actual", "predicted") == {
        ("first", "__none__"): 1,
        ("first", "first"): 5999,
        ("late", "first"): 1,
        ("late", "__none__"): 1,
        ("late", "late"): 2,
    }
    assert worker.series("recall_ratio", "class") == {"first": 1, "late": 0.5}
    assert worker.series("cap_reached", "cap")["series"] == 0
