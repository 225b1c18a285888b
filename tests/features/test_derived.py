"""Derived features, from JSON records to the values that the model sees."""

import json
import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.streams import as_messages

from stream_nb import NaiveBayes
from stream_nb.consumers.config.service import Config
from stream_nb.drift.watch import DriftWatch
from stream_nb.errors import InputError
from stream_nb.features.history import History
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.pipeline import Pipeline

START, NOW, HOUR = 1_600_000_000, 1_700_000_000_000, 3600
FADED = {"of": "x", "by": "card", "half_life": "1h"}
FEATURES = {
    "count": {"derive": "count", "by": ["card", "shop"], "half_life": "1h"},
    "sum": {"derive": "sum", **FADED},
    "mean": {"derive": "mean", **FADED},
    "ratio": {"derive": "ratio", **FADED},
    "trend": {"derive": "trend", **FADED, "against": "1d"},
    "since_last": {"derive": "since_last", "by": "card"},
    "is_new": {"derive": "is_new", "of": "shop", "by": "card"},
    "label_share": {"derive": "label_share", "of": "bad", "by": "shop", "half_life": 2},
    "hour": {"derive": "hour", "zone": "Asia/Kolkata"},
    "weekday": {"derive": "weekday"},
}
COUNT = {"n": {"derive": "count", "by": "card", "half_life": "1d"}}


def config_for(features):
    return Config(name="m", features=features, record={"time": "t"})


def derived(records, features=FEATURES, history=None):
    config = config_for(features)
    schema = config.feature_schema
    batch = config.decoder().decode(as_messages(records)).batch
    (history or History(schema)).derive(batch, NOW)
    values = dict(zip((f.name for f in schema.numeric), batch.numbers.T.tolist(), strict=True))
    for at, feature in enumerate(schema.categorical):
        values[feature.name] = [[*batch.terms[at], None][c] for c in batch.categories[:, at]]
    return values


def recomputed(earlier, row):
    def sharing(*fields):
        return [r for r in earlier if all(r[f] == row[f] for f in fields)]

    def fade(r, half_life=HOUR):
        return 0.5 ** ((row["t"] - r["t"]) / half_life)

    def mean(rows, half_life=HOUR):
        rows = [r for r in rows if r["x"] is not None]
        weight = sum(fade(r, half_life) for r in rows)
        return sum(fade(r, half_life) * r["x"] for r in rows) / weight if rows else math.nan

    own, x = sharing("card"), row["x"] or math.nan
    values = dict.fromkeys(FEATURES, math.nan) | {"is_new": None}
    if row["card"]:
        values["sum"] = sum(fade(r) * (r["x"] or 0) for r in own)
        values["mean"], values["ratio"] = mean(own), x / mean(own)
        values["trend"] = mean([*own, row]) / mean([*own, row], 24 * HOUR) if row["x"] else math.nan
        values["since_last"] = row["t"] - own[-1]["t"] if own else math.nan
    if row["card"] and row["shop"]:
        values["count"] = sum(map(fade, sharing("card", "shop")))
        values["is_new"] = "false" if sharing("card", "shop") else "true"
    if row["shop"] and (labels := [r["label"] == "bad" for r in sharing("shop") if r["label"]]):
        values["label_share"] = np.average(
            labels[::-1], weights=0.5 ** (np.arange(len(labels)) / 2)
        )
    values["hour"] = str(datetime.fromtimestamp(row["t"], ZoneInfo("Asia/Kolkata")).hour)
    values["weekday"] = datetime.fromtimestamp(row["t"], UTC).strftime("%A")
    return values


ROWS = st.lists(
    st.fixed_dictionaries(
        {
            "t": st.integers(START, START + 48 * HOUR),
            "card": st.sampled_from(["a", "é", 7, None]),
            "shop": st.sampled_from(["a", "b", None]),
            "x": st.none() | st.floats(0.01, 1e6),
            "label": st.sampled_from(["bad", "ok", None]),
        }
    ),
    min_size=1,
    max_size=25,
).map(lambda rows: sorted(rows, key=lambda row: row["t"]))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(ROWS, st.integers(0, 25))
def test_each_derive_equals_a_plain_recomputation_across_a_save(rows, cut):
    schema = config_for(FEATURES).feature_schema
    before = History(schema)
    first = derived(rows[:cut], history=before)
    second = derived(rows[cut:], history=History(schema, before.export()))
    expected = [recomputed(rows[:at], row) for at, row in enumerate(rows)]
    for name in FEATURES:
        wanted = [values[name] for values in expected]
        if name not in ("is_new", "hour", "weekday"):
            wanted = pytest.approx(wanted, rel=1e-9, nan_ok=True)
        assert first[name] + second[name] == wanted, name


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.permutations(range(8)))
def test_a_sum_does_not_depend_on_the_order_of_its_records(order):
    rows = [{"card": "a", "t": START + n * HOUR, "x": n} for n in [*order, 8]]
    assert derived(rows)["sum"][-1] == pytest.approx(sum(n * 0.5 ** (8 - n) for n in range(8)))


@pytest.mark.parametrize(
    ("absurd", "how_many"), [(1, 5), ("2021-09-01", 1), ("9999-01-01", 1), ("9999-01-01", 5)]
)
def test_absurdly_dated_records_wipe_no_history(absurd, how_many):
    times = [*[START] * 10, *[absurd] * how_many, START + 1]
    count = derived([{"card": "a", "t": t} for t in times], COUNT)["n"][-1]
    assert 9.99 < count <= 10 + how_many


@pytest.mark.parametrize(
    "time", [START, START * 1000, str(START), "2020-09-13T12:26:40Z", "2020-09-13 14:26:40+02:00"]
)
def test_times_are_read_in_every_form(time):
    rows = [{"card": "a", "t": START - 5}, {"card": "a", "t": time}]
    assert derived(rows)["since_last"][1] == 5


@pytest.mark.parametrize("time", ["yesterday", "13/09/2020", -5, True, [1], 1e30])
def test_an_unreadable_time_is_a_dead_letter(time):
    decoded = config_for(COUNT).decoder().decode(as_messages([{"card": "a", "t": time}]))
    (letter,) = decoded.dead_letters
    assert not len(decoded.batch)
    assert "is not a time" in letter.rejection.error


def test_the_least_recently_seen_key_goes_first_and_pairs_count():
    features = {"new": {"derive": "is_new", "of": "shop", "by": "card"}}
    history = History(config_for(features).feature_schema)
    history.limit(2)
    new = derived([{"card": "c", "shop": shop} for shop in "abacab"], features, history)["new"]
    assert new == ["true", "true", "false", "true", "false", "true"]
    assert (history.keys, history.evicted) == (2, 2)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"derive": "median"}, "use one of: count"),
        ({"derive": "count", "by": "card"}, "needs `half_life`"),
        ({"derive": "count", "by": "card", "half_life": 5}, "not a duration"),
        ({"derive": "count", "by": [], "half_life": "1h"}, "give a field's name"),
        ({"derive": "label_share", "of": "a", "by": "k", "half_life": "1d"}, "the key's labels"),
        ({"derive": "hour", "zone": "Mars"}, "not a time zone"),
        ({"derive": "hour", "by": "card"}, "takes no option"),
    ],
)
def test_a_bad_derivation_names_its_cause(spec, cause):
    with pytest.raises(InputError, match=cause):
        NaiveBayes({"f": spec})


def payments(count):
    rng = np.random.default_rng(1)
    return [
        {
            "t": START + 600 * n,
            "card": f"c{rng.integers(9)}",
            "shop": f"s{(shop := rng.integers(6))}",
            "x": float(rng.exponential(20)),
            "label": "bad" if rng.random() < shop / 6 else "ok",
        }
        for n in range(count)
    ]


def replayed(rows, delay=0, by_time=False, step=70):
    config = config_for(FEATURES)
    classifier = DecidingModel(Model(config.feature_schema, config.model))
    pipeline = Pipeline(config.decoder(), classifier)
    if delay:
        late = LabelDelay(classifier, delay, by_time, NOW)
        pipeline = Pipeline(config.decoder(), late, derive=late.derive)
    steps = (as_messages(rows[at : at + step]) for at in range(0, len(rows), step))
    parts = [part for each in steps for part in pipeline.process(each, NOW).predictions]
    return [json.loads(v)["probabilities"].get("bad", 0) for part in parts for v in part.values]


def test_naive_bayes_gives_the_pipeline_s_predictions_across_a_save(tmp_path):
    rows, model, given = payments(200), NaiveBayes(FEATURES, time="t"), []
    model.learn_many(pd.DataFrame(rows[:50]), [row["label"] for row in rows[:50]])
    model.save(tmp_path / "m.snb")
    model = NaiveBayes.load(tmp_path / "m.snb")
    for row in rows[50:]:
        given.append(model.predict_proba_one(row)["bad"])
        model.learn_one(row, row["label"])
    assert given == pytest.approx(replayed(rows)[50:], abs=1e-4)


@pytest.mark.parametrize("predicts_first", [False, True])
def test_a_late_label_counts_from_its_arrival_and_its_row_is_learned_as_served(predicts_first):
    rows, model, given, served = payments(200), NaiveBayes(FEATURES, time="t"), [], []
    for at, row in enumerate(rows):
        served += [] if predicts_first else [model.evidence_one(row)]
        given.append(model.predict_proba_one(row).get("bad", 0))
        served += [model.evidence_one(row)] if predicts_first else []
        if at >= 11:
            model.learn_one(rows[at - 11], rows[at - 11]["label"], served=served[at - 11])
    assert given == pytest.approx(replayed(rows, 11), abs=1e-4)
    assert given == pytest.approx(replayed(rows, 2 * HOUR * 1000, True, step=7), abs=1e-4)


def test_a_record_from_the_far_future_brings_no_label_early_and_holds_none_back():
    rows = payments(100)
    wrong, usual = (
        replayed([*rows[:50], {"t": t, "x": 1}, *rows[50:]], HOUR * 1000, by_time=True)
        for t in ("9999-01-01", rows[49]["t"])
    )
    assert wrong[51:] == usual[51:]


@pytest.mark.parametrize("delay", [0, 100])
def test_drift_alarms_after_a_warm_up_do_not_depend_on_the_size_of_the_steps(delay):
    """The gap between a card's records doubles a little after 150 cards have 20 records each."""
    features = {"gap": {"derive": "since_last", "by": "card"}}
    times = START + np.where(np.arange(9000) < 6500, 1, 2).cumsum()
    records = [{"t": t, "card": n % 150, "label": "ok"} for n, t in enumerate(times.tolist())]
    messages = as_messages(records)

    def alarms(step):
        config = config_for(features)
        model = DecidingModel(Model(config.feature_schema, config.model), config.decisions)
        classifier = LabelDelay(model, delay) if delay else model
        pipeline = Pipeline(config.decoder(), classifier, watch=DriftWatch(config.feature_schema))
        parts = (messages.take(slice(at, at + step)) for at in range(0, len(messages), step))
        found = [alarm for part in parts for alarm in pipeline.process(part, NOW).alarms]
        return [alarm.message for alarm in found], pipeline.watch.references().features

    expected = alarms(100)
    assert expected[0] == ["the median of 'gap' rose from 150 to 300"]
    for step in (333, 2900, 4000, 9000):
        assert alarms(step) == expected
