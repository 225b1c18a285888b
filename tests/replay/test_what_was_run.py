"""A replay says what it did, and claims no more than it tested."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest

from stream_nb.consumers.replay import reordering
from stream_nb.consumers.replay.drift_coverage import FEWEST_LABELS, FEWEST_RECORDS
from stream_nb.errors import InputError

CONFIG = ("-c", "x.toml")


@pytest.fixture
def write(run):
    """Writes in.csv, whose one feature is noise about `means`."""
    Path("x.toml").write_text('name = "x"\nfeatures.x = "gaussian"\n')

    def write(labels, means=0):
        values = np.random.default_rng(0).normal(means, size=len(labels))
        rows = (f"{n},{values[n]:.3f},{label}\n" for n, label in enumerate(labels))
        Path("in.csv").write_text("id,x,label\n" + "".join(rows))
        return "in.csv"

    return write


def mixed(count, classes=("a", "b")):
    return np.random.default_rng(1).choice(classes, count).tolist()


def test_the_summary_the_report_and_the_json_say_what_was_run(write, run, replay):
    first = run(write(mixed(600)), *CONFIG, "--to", 200, "--save", "m.snb").stdout
    assert "adaptive mode, starting empty" in first
    Path("y.toml").write_text(Path("x.toml").read_text() + "decisions.costs = { b = 3 }")
    words = ["in.csv", "-c", "y.toml", "--model", "m.snb", "--no-learn"]
    words += ["--from", 200, "--to", 500, "--label-delay", 10]
    summary = run(*words, "--report", "r.html").stdout
    for fact in (
        "records 201 to 500 of the file (--from 200 --to 500)",
        "adaptive mode, starting from m.snb and learning nothing (--no-learn)",
        "labels 10 records late",
        "costs = {",
    ):
        assert fact in summary
        assert fact in Path("r.html").read_text()
    found = replay(*words)
    assert (found["mode"], found["label_delay"]) == ("adaptive", 10)
    assert found["run"] == {
        "source": "in.csv",
        "config": "y.toml",
        "label": "label",
        "from": "200",
        "to": "500",
        "resumed": False,
        "shuffle_seed": None,
        "model": "m.snb",
        "learn": False,
        "decisions": {"costs": {"b": 3}},
    }


def test_an_alarm_has_the_files_record_number(write, replay):
    write(mixed(6000), np.repeat([0, 9], [5000, 1000]))

    def alarms(*words):
        drift = replay("in.csv", *CONFIG, *words)["drift"]
        return [alarm["record"] for alarm in drift if alarm["kind"] == "feature"]

    assert alarms() == alarms("--from", 1000) == [5500]
    lines = Path("in.csv").read_text().splitlines(keepends=True)
    lines[5900:5900] = lines[5200:5200] = ["1,2,3,4,5\n"] * 7
    Path("in.csv").write_text("".join(lines))
    assert alarms("--from", 1000) == [5507]


@pytest.mark.parametrize(
    ("labels", "untested", "sentence"),
    [
        (mixed(FEWEST_LABELS), {"concept", "feature", "prediction"}, None),
        (mixed(FEWEST_LABELS + 1), {"feature", "prediction"}, "No concept drift was detected."),
        (mixed(FEWEST_RECORDS + 2), set(), "No drift was detected."),
        (mixed(20) + [""] * 4000, {"concept"}, "No feature or prediction drift was detected."),
    ],
)
def test_no_drift_is_claimed_only_where_it_was_tested(
    write, run, replay, labels, untested, sentence
):
    write(labels, [3 * (label == "a") for label in labels])
    assert set(replay("in.csv", *CONFIG)["drift_untested"]) == untested
    lines = run("in.csv", *CONFIG).stdout.splitlines()
    assert [line for line in lines if "was detected" in line] == [sentence] * bool(sentence)
    assert sum("drift was not tested" in line for line in lines) == len(untested)


def test_the_fewest_labels_for_concept_drift_are_enough_for_an_alarm(write, replay):
    write(["a"] * (FEWEST_LABELS - 31) + [f"new{n}" for n in range(32)])
    assert [alarm["record"] for alarm in replay("in.csv", *CONFIG)["drift"]] == [FEWEST_LABELS + 1]


def test_classes_with_reserved_names_are_counted_like_any_other(write, replay):
    plain = replay(write(mixed(300, ["a", "b", "c"])), *CONFIG)
    found = replay(write(mixed(300, ["__none__", "__other__", "c"])), *CONFIG, "--report", "r.html")
    for key, name in (("__none__ (class)", "a"), ("__other__ (class)", "b")):
        assert found["classes"][key] == plain["classes"][name]
    assert sum(row.get("__none__", 0) for row in found["confusion"].values()) == 1
    assert "{ __none__ = " in found["thresholds"]["__none__ (class)"]["by_recall"][0]["config"]
    assert (
        ">-" not in Path("r.html").read_text().partition('"confusion"')[2].partition("</table")[0]
    )


def test_sorted_rows_get_a_warning_and_shuffling_shows_the_truth(write, replay):
    found = replay(write(["a"] * 100 + ["b"] * 100), *CONFIG)
    assert "look sorted by label: 200 of them lie in 2 runs" in found["warnings"][0]
    assert "--shuffle" in found["said"]
    shuffled = replay("in.csv", *CONFIG, "--shuffle")
    assert shuffled["accuracy"] < 0.6 < 0.9 < found["accuracy"]
    assert "sorted" not in shuffled["said"]
    assert len(shuffled["drift_untested"]) == 3


@pytest.mark.parametrize(
    "labels", [["a"] * 300, ["a"] * 300 + ["b"], ["a", "a", "b", "b"], list("aaaaabbbbb" * 100)]
)
def test_one_class_a_stray_label_and_short_runs_are_not_called_sorted(write, replay, labels):
    assert "sorted" not in replay(write(labels), *CONFIG)["said"]


@pytest.mark.parametrize("name", ["in.csv", "in.jsonl", "in.parquet"])
def test_a_shuffle_is_a_replay_of_the_same_rows_in_a_seeded_order(write, replay, name):
    table = pyarrow.csv.read_csv(write(mixed(1500)))
    rows = [json.dumps(row) for row in table.to_pylist()]
    Path("in.jsonl").write_text("\n".join(rows))
    pyarrow.parquet.write_table(table, "in.parquet", row_group_size=400)

    def predicted(source, *words):
        lines = replay(source, *CONFIG, *words)["predictions"]
        return [(line["id"], line["probabilities"]) for line in lines]

    shuffled = predicted(name, "--shuffle", "--from", 100)
    assert sorted(number for number, _ in shuffled) == list(range(100, 1500))
    Path("same.jsonl").write_text("\n".join(rows[number] for number, _ in shuffled))
    assert shuffled == predicted("same.jsonl")
    assert shuffled == predicted(name, "--shuffle", "--from", 100, "--seed", 0)
    assert shuffled != predicted(name, "--shuffle", "--from", 100, "--seed", 1)


def test_a_shuffle_rejects_the_same_rows(write, replay):
    Path("in.csv").write_text(Path(write(mixed(3000))).read_text() + "1,big,a\n1,2,3,4,5\n")
    found = replay("in.csv", *CONFIG, "--shuffle")
    assert (found["records"], found["rejections"]) == (3002, {"bad_value": 1, "ragged_row": 1})
    assert "line 3002: field 'x' is 'big'" in found["said"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["in.csv", "--seed", 1], "--seed is for --shuffle"),
        (["kafka:in", "--shuffle"], "--shuffle is for a file"),
        (["in.csv", "--shuffle", "--score-from", 5], "cannot go with --score-from"),
        (["in.csv", "--shuffle", "--label-delay", "1h"], "cannot go with a duration"),
        (["in.csv", "--shuffle"], "up to 50 records"),
    ],
)
def test_a_shuffle_that_cannot_be_done_is_refused(write, run, monkeypatch, words, cause):
    monkeypatch.setattr(reordering, "MAX_RECORDS", 50)
    write(mixed(51))
    with pytest.raises(InputError, match=cause):
        run(*words, *CONFIG)


def test_without_a_report_nothing_that_only_it_needs_is_imported(write):
    command = [sys.executable, "-X", "importtime", "-m", "stream_nb.consumers", "replay"]
    done = subprocess.run(
        [*command, write(mixed(10)), *CONFIG], capture_output=True, text=True, check=True
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "stream_nb.offline.backtest.results" in imported
    assert not imported & {
        "matplotlib",
        "jinja2",
        "structlog",  # unconfigured, it would log to stdout
        "stream_nb.offline.report",
        "stream_nb.offline.backtest.insights",
        "stream_nb.model.telling",
    }
