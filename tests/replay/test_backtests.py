import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics

from stream_nb.errors import InputError

START, MINUTE = 1_600_000_000, 60


@pytest.fixture
def payments(run):
    """3,000 labelled payments, a minute apart, and configs without and with [labels]."""
    random = np.random.default_rng(1)
    frauds = random.random(3000) < 0.04
    rows = [
        {
            "id": n,
            "at": START + n * MINUTE,
            "amount": round(random.normal(2.5 * fraud), 3),
            "label": "fraud" if fraud else "ok",
        }
        for n, fraud in enumerate(frauds.tolist())
    ]
    Path("in.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    lines = [rows[0], *(row.values() for row in rows)]
    Path("in.csv").write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    plain = 'name = "p"\nfeatures.amount = "gaussian"\n'
    Path("plain.toml").write_text(plain)
    Path("late.toml").write_text(f'{plain}labels.wait = "10h"\n')
    Path("assuming.toml").write_text(f'{plain}labels = {{ wait = "10h", otherwise = "ok" }}\n')
    return frauds


def chances(found):
    return np.array([p["probabilities"].get("fraud", 0) for p in found["predictions"]])


def test_the_warm_up_is_set_apart_and_the_old_keys_still_count_it(payments, replay, run):
    words = "in.csv", "-c", "plain.toml", "--label-delay", 1999
    found = replay(*words, "--compare", "classic", "--compare", "GaussianNB")
    said = np.array([p["prediction"] for p in found["predictions"]])
    right = said == np.where(payments, "fraud", "ok")
    after = found["after_warm_up"]
    assert (found["labelled"], found["warm_up"], after["labelled"]) == (3000, 2000, 1000)
    assert (found["accuracy"], after["accuracy"]) == (right.mean(), right[2000:].mean())
    assert after["baselines"]["majority"] == pytest.approx(1 - payments[2000:].mean(), abs=0.002)
    assert [scores["labelled"] for scores in after["compared"].values()] == [1000, 1000]
    summary = run(*words).stdout
    assert 2000 < found["goal"]["left_out"] < 2500
    assert f"warm-up of {found['goal']['left_out']:,}" in summary
    fraud = found["settled"]["classes"]["fraud"]
    assert f"average precision ({fraud['average_precision']:.3f}) beats guessing" in summary
    lead = f"precision {fraud['precision']:.1%}, recall {fraud['recall']:.1%}"
    assert summary.index(lead) < summary.index("kappa")


def test_a_replay_that_is_all_warm_up_says_so(payments, replay):
    found = replay("in.csv", "-c", "plain.toml", "--label-delay", 5000, "--report", "r.html")
    assert found["after_warm_up"]["accuracy"] is None
    assert found["warnings"][-1].startswith("All 3,000 labelled records")
    assert found["warnings"][-1] in Path("r.html").read_text()


def test_the_reports_thresholds_agree_with_the_predictions_and_the_json(payments, replay):
    found = replay("in.csv", "-c", "plain.toml", "--label-delay", 1000, "--report", "r.html")
    report = re.sub(r"<t[hd]>|\s+", " ", Path("r.html").read_text()).split()
    after, whole = (s["thresholds"]["fraud"]["by_recall"] for s in (found["settled"], found))
    first = found["goal"]["settled_from"]
    assert [row["target"] for row in after] == [0.1, 0.25, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]
    assert whole[-1]["target"] < 0.8  # the warm-up's frauds cannot be found
    for row in after:
        said = (chances(found) >= row["threshold"]) & (np.arange(len(payments)) >= first)
        hits, misses = payments[said].sum(), (~payments[said]).sum()
        recall, precision = hits / payments[first:].sum(), hits / said.sum()
        assert (row["recall"], row["precision"]) == (recall, precision)
        assert recall >= row["target"]
        cells = f"{recall:.1%} {precision:.1%} {hits} {misses:,}"
        assert f"{row['target']:.0%} {cells}" in " ".join(report)
    assert "labels that come 1,000 records late" in found["threshold_caveats"][-1]


@pytest.mark.parametrize(
    ("aim", "words"),
    [
        ("recall", ["-c", "plain.toml"]),
        ("precision", ["-c", "plain.toml", "--mode", "classic"]),
        ("recall", ["-c", "late.toml", "--time", "at", "--label-delay", "1h", "--score-from", 900]),
    ],
)
def test_a_pasted_threshold_gives_its_rows_figures(payments, replay, aim, words):
    rows = replay("in.csv", *words)["thresholds"]["fraud"][f"by_{aim}"]
    (row,) = (row for row in rows if row["target"] == 0.7)
    Path(words[1]).write_text(f"{Path(words[1]).read_text()}[decisions]\n{row['config']}")
    found = replay("in.csv", *words)
    fraud = found["classes"]["fraud"]
    assert (fraud["recall"], fraud["precision"]) == (row["recall"], row["precision"])
    assert fraud[aim] >= 0.7
    assert found["run"]["decisions"] == {"thresholds": {"fraud": row["threshold"]}}


@pytest.mark.parametrize("mode", ["adaptive", "classic"])
def test_average_precision_and_roc_auc_are_scikit_learns(payments, replay, mode):
    found = replay("in.csv", "-c", "plain.toml", "--label-delay", 99, "--mode", mode)
    scored, fraud = (payments[100:], chances(found)[100:]), found["classes"]["fraud"]
    expected = metrics.average_precision_score(*scored), metrics.roc_auc_score(*scored)
    assert (fraud["average_precision"], fraud["roc_auc"]) == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("config", ["plain.toml", "late.toml"])
@pytest.mark.parametrize("bound", ["2000", "2020-09-14T21:46:40Z"])
def test_score_from_scores_only_the_later_records_and_learns_all(payments, replay, config, bound):
    if config == "late.toml":  # a repeated id, which calls for the join
        Path("in.csv").write_text(Path("in.csv").read_text().replace("\n201,", "\n200,"))
    words = "in.csv", "-c", config, "--time", "at", "--label-delay", 300, "--from", 100
    found = replay(*words, "--score-from", bound, "--compare", "classic")
    assert (found["score_from"], found["labelled"], found["warm_up"]) == (2000, 1000, 0)
    assert found["compared"]["classic"]["labelled"] == 1000
    assert found["predictions"][1900]["model_version"] > 1500
    said = np.array([p["prediction"] == "fraud" for p in found["predictions"][1900:]])
    assert found["accuracy"] == (said == payments[2000:]).mean()
    assert found["baselines"]["majority"] == (~payments[2000:]).mean()


def with_an_orphan():
    """Begin the JSON lines with a late label, so that only the join can replay them."""
    orphan = json.dumps({"id": "lost", "at": START, "label": "ok"})
    Path("in.jsonl").write_text(f"{orphan}\n{Path('in.jsonl').read_text()}")


@pytest.mark.parametrize(("source", "delay"), [("in.csv", "5h"), ("in.jsonl", "300")])
def test_a_labels_section_changes_no_score_of_delayed_labels(payments, replay, source, delay):
    found, plain = (
        replay(source, "-c", config, "--time", "at", "--label-delay", delay)
        for config in ("late.toml", "plain.toml")
    )
    assert found["late_labels"] == {"joined": 3000, "events_waiting": 0, "labels_waiting": 0}
    assert chances(found).tolist() == chances(plain).tolist()
    assert (found["settled"], found["warnings"]) == (plain["settled"], plain["warnings"])


def test_a_repeated_id_teaches_once_as_in_a_worker(payments, replay):
    lines = Path("in.jsonl").read_text().splitlines(keepends=True)
    Path("in.jsonl").write_text("".join(lines[:50] + lines[:100]))
    found = replay("in.jsonl", "-c", "late.toml", "--label-delay", 10)
    assert (found["labelled"], found["late_labels"]["events_repeated"]) == (100, 50)


def test_a_challenger_keeps_its_own_otherwise(payments, replay):
    words = "in.csv", "-c", "late.toml", "--time", "at", "--label-delay", 10, "--to", 700
    found = replay(*words, "--compare", "assuming.toml")
    assert found["compared"]["assuming.toml"]["labelled"] < 150 < found["labelled"]


@pytest.mark.parametrize(
    ("last", "counted"),
    [
        ({"id": "lost", "label": "ok"}, "labels_waiting"),
        ({"id": 99, "amount": 1}, "events_repeated"),
    ],
)
def test_what_needs_the_join_past_the_sample_gets_it(payments, replay, monkeypatch, last, counted):
    lines = Path("in.jsonl").read_text().splitlines()[:100]
    text = "\n".join([*lines, json.dumps(last)])
    Path("in.jsonl").write_text(text)
    words = "-c", "late.toml", "--label-delay", 10
    sampled = replay("in.jsonl", *words)
    monkeypatch.setattr("stream_nb.consumers.replay.source.SAMPLE_RECORDS", 0)
    found = replay("in.jsonl", *words)
    assert "starts again" in found["said"]
    assert found["predictions"] == sampled["predictions"]
    assert found["late_labels"] == sampled["late_labels"]
    assert found["late_labels"][counted] == 1
    with pytest.raises(InputError, match="Replay it from a file"):
        replay("-", *words, input=text)


@pytest.mark.parametrize("delay", ["5h", "300"])
def test_labels_in_the_rows_go_late_through_the_join(payments, replay, delay):
    with_an_orphan()
    found = replay("in.jsonl", "-c", "late.toml", "--time", "at", "--label-delay", delay)
    assert +Counter(found["late_labels"]) == {"joined": 3000, "orphan": 1}
    assert (found["records"], found["labelled"]) == (3001, 3000)
    assert not any("label" in prediction for prediction in found["predictions"])
    # None is learned before it is due, or more than a step after.
    behind = {n - p["model_version"] for n, p in enumerate(found["predictions"]) if n > 300}
    assert 300 <= min(behind) <= max(behind) <= 360
    assert not any("flatters" in warning for warning in found["warnings"])


def test_labels_in_the_rows_without_a_delay_are_warned_of(payments, replay):
    found = replay("in.csv", "-c", "late.toml", "--time", "at", "--to", 200)
    assert "--label-delay" in found["warnings"][0]
    assert f"warning: {found['warnings'][0]}" in found["said"]


def test_labels_that_cannot_be_joined_are_warned_of(payments, replay):
    words = "in.csv", "--time", "at", "--label-delay"
    found = replay(*words, 1000, "-c", "assuming.toml")
    assert any("labels.wait must cover" in warning for warning in found["warnings"])
    for config, said in (("assuming.toml", "50 labelled"), ("late.toml", "50 of the first 50")):
        Path(config).write_text(Path(config).read_text() + 'record.id = "absent"')
        found = replay(*words, 10, "-c", config, "--to", 50)
        assert found["warnings"][0].startswith(f"{said} records have no id")


DERIVED = """
features.busy = { derive = "count", by = "shop", half_life = "1h" }
features.risk = { derive = "label_share", of = "fraud", by = "shop", half_life = 4 }
"""


def test_a_duration_delays_as_the_same_number_of_records_does(payments, replay):
    Path("timed.toml").write_text(Path("plain.toml").read_text() + 'record.time = "at"')
    by_records = replay("in.csv", "-c", "plain.toml", "--label-delay", 299)
    for words in (["in.csv", "-c", "plain.toml", "--time", "AT"], ["in.jsonl", "-c", "timed.toml"]):
        found = replay(*words, "--label-delay", "5h")
        assert found["warm_up"] == 300
        assert (found["label_delay"], found["label_delay_seconds"]) == (None, 18_000)
        assert chances(found) == pytest.approx(chances(by_records))


@pytest.mark.parametrize("config", ["plain.toml", "assuming.toml"])
def test_a_label_share_sees_no_label_before_its_delay(payments, replay, run, config):
    """Each shop has one label, and all its payments within ten minutes."""
    rows = [
        {"id": n, "at": START + n * MINUTE, "shop": n // 10, "label": "fraud" if fraud else "ok"}
        for n, fraud in enumerate(np.repeat(np.random.default_rng(0).random(150) < 0.3, 10))
    ]
    Path("shops.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path("derived.toml").write_text(Path(config).read_text() + DERIVED)
    words = "shops.jsonl", "-c", "derived.toml"
    with pytest.raises(InputError, match=r"(derived feature|otherwise) needs record times.*--time"):
        run(*words)
    with pytest.raises(InputError, match="a challenger's derived feature needs"):
        run("in.csv", "-c", "late.toml", "--compare", "derived.toml")
    at_once = replay(*words, "--time", "at")
    assert at_once["classes"]["fraud"]["roc_auc"] > 0.9
    assert "flatters" in at_once["warnings"][0]
    late = replay(*words, "--time", "at", "--label-delay", "1h")
    assert late["classes"]["fraud"]["roc_auc"] < 0.65


def test_an_unreadable_time_is_rejected_or_ends_the_replay(payments, replay, run):
    Path("in.csv").write_text(Path("in.csv").read_text().replace(str(START + MINUTE), "soon"))
    Path("timed.toml").write_text(Path("late.toml").read_text() + 'record.time = "at"')
    found = replay("in.csv", "-c", "timed.toml", "--label-delay", "1h", "--to", 200)
    assert (found["rejections"], found["labelled"]) == ({"bad_value": 1}, 199)
    with pytest.raises(InputError, match="line 3: field 'at' is 'soon'"):
        run("in.csv", "-c", "late.toml", "--time", "at")


def test_a_table_is_checked_for_the_fields_that_features_read(payments, replay):
    Path("derived.toml").write_text(Path("plain.toml").read_text() + DERIVED)
    found = replay("in.csv", "-c", "derived.toml", "--time", "at", "--to", 50)
    assert found["warnings"][0] == "the file has no column for the features ['shop']"


def test_printed_cautions_are_in_the_json(payments, replay):
    rows = [{"amount": 1, "label": "ab"[n // 3 % 2]} for n in range(300)] + [{"amount": "x"}]
    Path("runs.jsonl").write_text("\n".join(map(json.dumps, rows)))
    rejected, verdict = replay("runs.jsonl", "-c", "plain.toml", "--mode", "classic")["warnings"]
    assert rejected == "rejected 1 bad_value"
    assert "does NOT beat" in verdict


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--label-delay", "soon"], "number of records"),
        (["--label-delay", "1h"], "--time FIELD"),
        (["--label-delay", "11h", "--time", "at"], "longer than labels.wait"),
        (["--score-from", "2020-09-14"], "--time FIELD"),
        (["--time", "absent"], "no record from line 2 on has a time"),
        (["--score-from", "then"], "--score-from: 'then'"),
        (["--score-from", "20", "--to", "20"], "after the last"),
    ],
)
def test_bad_usage_names_the_cause(payments, run, words, cause):
    with pytest.raises(InputError, match=cause):
        run("in.csv", "-c", "late.toml", *words)


def test_no_label_is_lost_where_a_step_goes_in_parts(payments, replay, monkeypatch):
    with_an_orphan()
    words = "in.jsonl", "-c", "late.toml", "--time", "at", "--label-delay", 300
    whole = replay(*words)
    monkeypatch.setattr("stream_nb.pipeline._PART_RECORDS", 7)
    in_parts = replay(*words)
    assert in_parts | {"records_per_second": 0} == whole | {"records_per_second": 0}
