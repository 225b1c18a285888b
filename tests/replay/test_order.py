"""Files whose order would mislead: grouped by class, or not in order of time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support.service import as_toml

from stream_nb import NaiveBayes
from stream_nb.consumers.dev.payments import COLUMNS, payments
from stream_nb.errors import InputError
from stream_nb.offline.backtest.label_order import LabelOrder
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

COUNT = {"derive": "count", "by": "card", "half_life": "1h"}
SHARE = {"derive": "label_share", "of": 1, "by": "terminal", "half_life": 4}


def configured(**features):
    text = f'name = "m"\nfeatures = {as_toml(features)}\nrecord = {{ time = "time" }}'
    Path("m.toml").write_text(text)
    return "in.csv", "-c", "m.toml"


@pytest.fixture(scope="module")
def paid():
    return pd.DataFrame(payments(range(3), 1), columns=COLUMNS).drop_duplicates("time")


@pytest.fixture
def examples(run):
    """Five texts of each of 40 classes, class by class."""
    rows = [f"please word{c} form{n},c{c}" for c in range(40) for n in range(5)]
    Path("in.csv").write_text("\n".join(["text,label", *rows]))
    Path("m.toml").write_text('name = "m"\nfeatures = { text = "multinomial" }')
    return "in.csv", "-c", "m.toml", "--save", "m.snb"


@pytest.mark.parametrize(
    ("lines", "delay", "warns"), [(3, "0", True), (3, "10", False), (1, "0", False)]
)
def test_rows_that_share_an_orders_label_flatter_unless_it_comes_late(replay, lines, delay, warns):
    labels = np.random.default_rng(0).random(1000) < 0.3
    rows = [f"o{order},{label}" for order, label in enumerate(labels) for _ in range(lines)]
    Path("in.csv").write_text("\n".join(["order,label", *rows]))
    Path("m.toml").write_text('name = "m"\nfeatures = { order = "categorical" }')
    warnings = replay("in.csv", "-c", "m.toml", "--label-delay", delay)["warnings"]
    assert ("often have the same label" in str(warnings)) == warns


def test_no_model_is_saved_from_examples_grouped_by_class(run, examples):
    Path("m.snb").write_text("the one before")
    with pytest.raises(InputError, match=r"no model was saved.* 40 runs .*Give --shuffle"):
        run(*examples)
    assert Path("m.snb").read_text() == "the one before"
    run(*examples, "--keep-order")
    assert NaiveBayes.load("m.snb").predict_one({}) == "c39"


@pytest.mark.parametrize("remedy", [["--shuffle"], ["--mode", "classic"]])
def test_grouped_examples_give_a_good_model_once_order_does_not_count(run, examples, remedy):
    run(*examples, *remedy)
    model = NaiveBayes.load("m.snb")
    assert sum(model.predict_one({"text": f"word{c}"}) == f"c{c}" for c in range(40)) >= 36


@pytest.mark.parametrize("size", [7, 10_000])
@pytest.mark.parametrize(
    ("labels", "grouped"),
    [
        (np.repeat([0, 1], 10), True),
        (np.repeat([0, 1], [2000, 20]), True),
        (np.tile(np.repeat(range(100), 3), 3), True),  # three sorted files, end to end
        (np.repeat([0, 1, 0, 1, 0, 1], [300, 1, 700, 600, 1, 400]), True),  # with stray labels
        (np.tile(np.repeat([0, 1], 400), 6), False),  # as day and night
        (np.repeat([0, 1, 0], [1000, 20, 1000]), False),  # one outage
        (np.repeat([0, 1], [2000, 1]), False),
        (np.zeros(100, int), False),
    ],
)
def test_long_runs_of_a_real_stream_are_no_grouping(labels, grouped, size):
    order = LabelOrder()
    for start in range(0, len(labels), size):
        part = labels[start : start + size]
        order.add(build_batch(Schema.parse({"x": "gaussian"}), len(part), {"x": part}, part)[0])
    assert order.grouped == grouped


@pytest.mark.parametrize(
    "disorder",
    [
        lambda rows: rows.sort_values(["card", "time"]),
        lambda rows: rows.sample(frac=1, random_state=0),
        lambda rows: rows[::-1],
        lambda rows: pd.concat([rows[::2], rows[1::2]]),
    ],
    ids=["by card", "shuffled", "newest first", "two shops"],
)
def test_an_unsorted_file_is_refused_and_sorting_mends_it(run, replay, paid, disorder):
    words = *configured(amount="gaussian", count=COUNT, share=SHARE), "--label-delay", "6h"
    paid.to_csv("in.csv", index=False)
    wanted = replay(*words)
    assert "not in order" not in str(wanted["warnings"])
    disorder(paid).to_csv("in.csv", index=False)
    with pytest.raises(InputError, match=r"not in order of 'time'.*Give --sort"):
        run(*words, "--save", "m.snb")
    assert not Path("m.snb").exists()
    found = replay(*words, "--sort")
    assert found["log_loss"] == wanted["log_loss"]
    assert found["warnings"] == wanted["warnings"]
    assert replay(*words, "--keep-order")["records"] == len(paid)


def test_a_label_share_needs_order_and_an_hour_does_not(run, replay, paid):
    paid.sort_values("card").to_csv("in.csv", index=False)
    with pytest.raises(InputError, match="a derived feature depends on their order"):
        run(*configured(share=SHARE))
    assert "not in order of 'time'" in str(replay(*configured(hour={"derive": "hour"}))["warnings"])


def test_lesser_disorder_is_named(replay, paid):
    hours = paid.sample(frac=1, random_state=0)
    hours.iloc[np.argsort(hours.index // 500, kind="stable")].to_csv("in.csv", index=False)
    assert "not in order of 'time'" in str(replay(*configured(count=COUNT))["warnings"])


def test_an_empty_column_is_named(run, replay):
    Path("in.csv").write_text("time,card,tip,label\n2024-03-01,a,,0\n2024-03-02,a,,1\n")
    warnings = str(replay(*configured(count=COUNT, tip="gaussian"))["warnings"])
    assert "the field 'tip', which no record has had a value for" in warnings
