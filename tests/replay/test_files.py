import gzip
import json
import re
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model.streams import batch_of, classic
from river import metrics as river_metrics
from river.naive_bayes import GaussianNB
from sklearn import metrics
from support.reference import essence, one_by_one
from support.service import run_command
from support.streams import FEATURES, mixed_records

from stream_nb import NaiveBayes
from stream_nb.errors import InputError
from stream_nb.model.classifier import DecidingModel
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.scoring.baselines import WithBaselines

RECORDS = mixed_records(1500)
CONFIG = ("-c", "mixed.toml")


def write_lines(records, name="in.jsonl"):
    Path(name).write_text("".join(json.dumps(record) + "\n" for record in records))
    return name


def csv_text(records, separator=",", missing=""):
    names = ["id", *FEATURES, "label"]
    cells = (
        [missing if n == "size" and r[n] is None else str(r.get(n, "")).lower() for n in names]
        for r in records
    )
    return "".join(separator.join(row) + "\n" for row in [names, *cells])


def test_every_metric_equals_scikit_learns(replay):
    found = replay(write_lines(RECORDS), *CONFIG)
    assert essence(found["predictions"]) == one_by_one(RECORDS, FEATURES, "adaptive")
    assert found["predictions"][4]["source"] == {"file": "in.jsonl", "line": 5}
    scored = [p for p in found["predictions"] if "label" in p]
    actual, said = [p["label"] for p in scored], [p["prediction"] or "__none__" for p in scored]
    assert (found["records"], found["labelled"], found["rejected"]) == (1500, len(scored), 0)
    assert found["accuracy"] == pytest.approx(metrics.accuracy_score(actual, said))
    per_class = {"labels": list("abc"), "average": "macro"}
    assert found["balanced_accuracy"] == pytest.approx(
        metrics.recall_score(actual, said, **per_class)
    )
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(actual, said, **per_class))
    assert found["kappa"] == pytest.approx(metrics.cohen_kappa_score(actual, said))
    cells = {(a, p): count for a, row in found["confusion"].items() for p, count in row.items()}
    assert cells == Counter(zip(actual, said, strict=True))
    precision = metrics.precision_score(actual, said, labels=["b"], average="macro")
    assert found["classes"]["b"]["precision"] == pytest.approx(precision)

    chances = np.array([[p["probabilities"].get(c, 0) for c in "abc"] for p in scored[1:]])
    loss = metrics.log_loss(actual[1:], np.maximum(chances, 1e-15))
    assert found["log_loss"] == pytest.approx(loss)
    confidence, right = chances.max(axis=1), np.equal(actual[1:], said[1:])
    bins = [np.minimum(confidence * 10 // 1, 9) == index for index in range(10)]
    gaps = [b.mean() * abs(confidence[b].mean() - right[b].mean()) for b in bins if b.any()]
    assert found["ece"] == pytest.approx(sum(gaps))
    assert found["baselines"]["no_change"] == np.equal(actual[1:], actual[:-1]).sum() / len(actual)


@given(st.lists(st.lists(st.integers(-1, 2), max_size=9), max_size=6), st.integers(0, 12))
def test_the_baselines_know_only_the_labels_that_have_arrived(batches, delay):
    guessing, guessed = WithBaselines(DecidingModel(classic())), []
    delayed = LabelDelay(guessing, delay)
    for labels in batches:
        rows = batch_of([{"label": None if label < 0 else label} for label in labels])
        scores, names = delayed.start(rows)(), guessing.baselines.classes.names
        for guesses in scores.baseline_guesses.tolist():
            guessed.append([int(names[guess]) if guess >= 0 else -1 for guess in guesses])
    labels = [label for batch in batches for label in batch]
    for row, (majority, last) in enumerate(guessed):
        arrived = [label for label in labels[: max(0, row - delay)] if label >= 0] or [-1]
        assert last == arrived[-1]
        assert arrived.count(majority) == max(Counter(arrived).values())


def semicolons():
    return re.sub(r"(\d)\.(\d)", r"\1,\2", csv_text(RECORDS, ";"))


def shouting():
    header, _, rows = csv_text(RECORDS).partition("\n")
    return " , ".join(header.upper().split(",")) + "\n" + rows


@pytest.mark.parametrize(
    "text",
    [
        lambda: csv_text(RECORDS),
        lambda: "\ufeff" + csv_text(RECORDS).replace("\n", "\r\n"),
        lambda: "Export of Monday\n\n" + csv_text(RECORDS, "\t").replace("\n", "\n\n"),
        lambda: csv_text(RECORDS, missing="NA"),
        lambda: csv_text(RECORDS, missing="?"),
        semicolons,
        shouting,
    ],
)
def test_a_table_as_people_save_it_gives_what_json_gives(replay, text):
    expected = replay(write_lines(RECORDS), *CONFIG)["predictions"]
    found = replay("-", *CONFIG, input=gzip.compress(text().encode()))["predictions"]
    assert [p | {"source": 0} for p in found] == [p | {"source": 0} for p in expected]


def test_a_dotted_name_reaches_into_parquet(replay):
    rows = [{"card": {"size": r["size"]}, "label": r.get("label")} for r in RECORDS]
    pyarrow.parquet.write_table(pa.Table.from_pylist(rows), "in.parquet")
    Path("c.toml").write_text('name = "c"\n[features]\n"card.size" = "gaussian"')
    found = replay("in.parquet", "-c", "c.toml")["predictions"]
    assert essence(found) == one_by_one(RECORDS, {"size": "gaussian"}, "adaptive")


def test_without_a_config_it_says_what_it_chose(replay):
    Path("in.csv").write_text(csv_text(RECORDS).replace("label", "Kind"))
    found = replay("in.csv", "--label", "kind")
    assert "gaussian: size" in found["said"]
    assert "left out id" in found["said"]
    assert found["accuracy"] > found["baselines"]["majority"] + 0.3


def test_rejections_are_counted_and_shown_by_line(replay):
    lines = csv_text(mixed_records(2000)).splitlines()
    lines[1500], lines[1600] = "1,big,c1,w1,true,A", "1,2,3,4,5,6,7,8"
    Path("in.csv").write_text("\n".join([*lines, "1,2,c1,w1,true,A"]))
    found = replay("in.csv", *CONFIG)
    assert (found["records"], found["rejected"], len(found["predictions"])) == (2001, 2, 1999)
    assert "line 1501: field 'size' is 'big'" in found["said"]
    assert "line 1601:" in found["said"]
    assert "['A', 'a'] differ only in case" in found["said"]
    part = replay("in.csv", *CONFIG, "--from", 1550, "--to", 1650)
    assert (part["records"], part["rejected"]) == (100, 1)
    assert [part["predictions"][at]["id"] for at in (0, -1)] == [1550, 1649]


def test_the_summary_says_when_a_baseline_wins(run):
    said = run(write_lines(RECORDS), *CONFIG).stdout
    assert re.search(r"majority class .*\nlast label .*(?s:.*)beats both baselines", said)
    runs = [{"size": 1, "label": "ab"[index // 3 % 2]} for index in range(300)]
    assert "does NOT beat" in run(write_lines(runs), *CONFIG, "--mode", "classic").stdout


def test_a_saved_model_carries_on_or_only_scores(replay):
    whole = replay(write_lines(RECORDS), *CONFIG)["predictions"]
    replay("in.jsonl", *CONFIG, "--to", 1000, "--save", "m.snb")
    assert replay("in.jsonl", "--model", "m.snb", "--from", 1000)["predictions"] == whole[1000:]
    frozen, model = replay("in.jsonl", "--model", "m.snb", "--no-learn"), NaiveBayes.load("m.snb")
    assert frozen["predictions"][-1]["probabilities"] == model.predict_proba_one(RECORDS[-1])
    assert frozen["accuracy"] > 0.7


def test_late_labels_delay_the_model_and_none_is_lost(replay):
    records = mixed_records(300, labelled=1)
    found = replay(write_lines(records), *CONFIG, "--label-delay", 100, "--save", "m.snb")
    assert [p["model_version"] for p in found["predictions"]] == [0] * 100 + list(range(200))
    assert replay("in.jsonl", "--model", "m.snb")["predictions"][0]["model_version"] == 300


def test_challengers_see_the_same_records(replay):
    Path("less.toml").write_text('name = "less"\n[features]\nsize = "gaussian"')
    others = ["classic", "less.toml", "GaussianNB", "tree.HoeffdingTreeClassifier"]
    others += ["river.linear_model.LogisticRegression", "MultinomialNB"]
    found = replay(write_lines(RECORDS), *CONFIG, *(w for o in others for w in ("--compare", o)))
    compared = {name: scores["accuracy"] for name, scores in found["compared"].items()}
    assert list(compared) == others
    assert min(compared.values()) > found["baselines"]["majority"] + 0.05
    assert compared["classic"] == replay("in.jsonl", *CONFIG, "--mode", "classic")["accuracy"]
    assert compared["less.toml"] == replay("in.jsonl", "-c", "less.toml")["accuracy"]
    peer, accuracy = GaussianNB(), river_metrics.Accuracy()
    for record in (record for record in RECORDS if "label" in record):
        x = {} if record["size"] is None else {"size": record["size"]}
        accuracy.update(record["label"], peer.predict_one(x) or "")
        peer.learn_one(x, record["label"])
    assert compared["GaussianNB"] == pytest.approx(accuracy.get())


def test_the_report_is_written(run):
    run(write_lines(RECORDS), *CONFIG, "--report", "r.html")
    assert all(word in Path("r.html").read_text() for word in ("beats both", "colour", "<svg"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--compare", "os.system"], "not a config file, a mode, or a river classifier"),
        (["--predictions", "in.jsonl"], "named twice"),
        (["--report", "absent/r.html"], "cannot write"),
        (["--from", "7d"], "no record times"),
        (["--from", "9", "--to", "3"], "after --to"),
        (["--no-learn"], "needs --model"),
        (["--label", "size"], "one of the features"),
        (["--label", "absent"], "none of the 1,500 records has a label"),
    ],
)
def test_bad_usage_names_the_cause(run, words, cause):
    with pytest.raises(InputError, match=cause):
        run(write_lines(RECORDS), *CONFIG, *words)


def test_the_wrong_config_is_named(run):
    with pytest.raises(InputError, match="every record was rejected.*line 1.*none of the"):  # noqa: RUF043
        run(write_lines([{"other": 1}]), *CONFIG)
    with pytest.raises(InputError, match="none of the features"):
        run("-", *CONFIG, input="other,label\n1,a\n")


def test_help_loads_nothing_heavy():
    imported = run_command("replay", "--help", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    assert " typer" in imported
    assert not re.search(r"\| +(numpy|river|kafka|pyarrow)$", imported, re.MULTILINE)


def test_without_a_config_whole_numbers_that_look_like_codes_are_categories(replay, tmp_path):
    apps = [app for app in (12, 47, 83, 131) for _ in range(60)] + list(range(200, 240))
    rows = "".join(f"{app},{n % 2}\n" for n, app in enumerate(apps))
    (tmp_path / "apps.csv").write_text(f"app,label\n{rows}")
    assert "categorical: app" in replay("apps.csv")["said"]
