"""What one bad producer does to the model must not last."""

from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from model.streams import adaptive, batch_of, classic, learned, mixed_rows

from stream_nb import NaiveBayes
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.file import dump_model, load_model
from stream_nb.model.scores import join_scores
from stream_nb.model.term_table import dense, term_counts
from stream_nb.offline.backtest.label_delay import LabelDelay

FEATURES = {"x": "gaussian", "shop": "categorical", "note": "multinomial"}


def honest(count, seed=0, classes="ab"):
    rng = np.random.default_rng(seed)
    return [
        {"x": rng.normal(2 * ord(label), 1), "shop": f"s{rng.integers(3)}", "label": label}
        for label in rng.choice(list(classes), count).tolist()
    ]


def junk(count):
    return [row | {"label": f"id-{n}"} for n, row in enumerate(honest(count, 1))]


def accuracy(model, rows):
    scores = model.run(batch_of(rows, FEATURES))
    said = np.array([*scores.classes, None])[scores.predicted]
    return np.mean(said == [row["label"] for row in rows])


@pytest.mark.parametrize("before", [0, 1000])
def test_junk_classes_are_retired_and_make_room_for_a_real_one(before):
    model = adaptive(honest(before) + junk(300), FEATURES)
    assert len(model.classes) == 256
    model.learn(batch_of(honest(7000, 2, "abc"), FEATURES))
    assert sorted(model.classes) == ["a", "b", "c"]
    assert accuracy(model, honest(1000, 3, "abc")) > 0.75
    assert len(dump_model(model)) < 2 * len(dump_model(adaptive(honest(99, 0, "abc"), FEATURES)))


def test_a_rare_but_real_class_stays():
    rare = [{"x": 0, "label": "rare"}]
    assert "rare" in adaptive(rare + honest(20_000), FEATURES).classes
    flooded = adaptive(rare * 3 + junk(300) + honest(20_000), FEATURES)
    assert sorted(flooded.classes) == ["a", "b", "rare"]


def test_classic_mode_forgets_nothing():
    model = classic(junk(300) + honest(8000), FEATURES)
    assert model.classes == [f"id-{n}" for n in range(256)]


@pytest.mark.parametrize("field", ["shop", "note"])
@pytest.mark.parametrize("cap", [20, 1000])
def test_stale_rare_names_give_way_to_a_telling_one(field, cap):
    labels = np.random.default_rng(0).choice(["a", "b"], 8000).tolist()
    rows = [{field: f"u{n}" if n < 3000 else f"new{y}", "label": y} for n, y in enumerate(labels)]
    for row in rows[::50]:
        row[field] = "common"
    model = adaptive(rows[:7000], FEATURES, max_categories=cap, max_tokens=cap)
    assert accuracy(model, rows[7000:]) > 0.97
    terms, table, _ = model.statistics().counted[field]
    assert len(terms) <= cap
    assert term_counts(table, np.array([terms.index("common")])) == 160


@pytest.mark.parametrize("weight", [1e6, 1e12])
@pytest.mark.parametrize("at", [0, 1, 30, 3000])
def test_one_absurd_weight_is_soon_forgotten(weight, at):
    rows, test = honest(at + 2000), honest(3000, 5)
    expected = accuracy(adaptive(rows, FEATURES), test)
    rows[at]["weight"] = weight
    assert accuracy(adaptive(rows, FEATURES), test) > expected - 0.01


def test_ordinary_weights_count_in_full():
    weights = np.random.default_rng(0).choice([1, 5, 200], 3000, p=[0.8, 0.19, 0.01])
    rows = [row | {"weight": weight} for row, weight in zip(honest(3000), weights, strict=True)]
    assert adaptive(rows, FEATURES).describe() | {"mode": "classic"} == (
        classic(rows, FEATURES).describe()
    )


TROUBLED = [
    row | {"note": f"w{n} w{n % 7}", "weight": 1e9 if n in (0, 900) else 1}
    for n, row in enumerate(honest(100) + junk(30) + honest(6500, 2) + junk(5) + honest(500, 3))
]


@settings(max_examples=8)
@given(st.lists(st.sampled_from([1, 1023, 1024, 2500, 6143, 6144, 6145])), st.sampled_from([0, 40]))
def test_pruning_depends_on_no_batch_boundary_or_reload(cuts, delay):
    def run(bounds):
        model, parts = adaptive(features=FEATURES, max_tokens=300), []
        runner = LabelDelay(DecidingModel(model), delay)
        for start, end in pairwise([0, *bounds, len(TROUBLED)]):
            if not delay:
                runner = model = load_model(dump_model(model))[0]
            parts.append(runner.start(batch_of(TROUBLED[start:end], FEATURES), background=True)())
        scores = join_scores(parts)
        assert len(model.classes) == 7 < len(scores.classes)
        return (
            scores.classes,
            scores.known.tobytes(),
            scores.probabilities.tobytes(),
            dump_model(model),
        )

    assert run(sorted(cuts)) == run([])


def test_the_python_api_keeps_each_label_s_type_through_a_retirement():
    model = NaiveBayes({"x": "gaussian"})
    for label in [*range(100, 120), *[True, False] * 3500, 105]:
        model.learn_one({"x": float(label)}, label)
    assert model.predict_proba_one({"x": 1}).keys() == {True, False, 105}


def counts_by_term(terms, table, classes):
    counts = dense(table, table.counts, np.arange(len(terms)), classes)
    return dict(zip(terms, counts.tolist(), strict=True))


def held(model):
    learned = model.statistics()
    return (
        dict(zip(learned.classes, learned.class_weights, strict=True)),
        {name: moments.tolist() for name, (moments, _) in learned.gaussian.items()},
        {
            name: (counts_by_term(terms, table, len(totals)), totals.tolist())
            for name, (terms, table, totals) in learned.counted.items()
        },
    )


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_dropping_classes_keeps_all_else(mode):
    rows = mixed_rows(300)
    model = learned(mode, rows)
    version = model.version
    model.drop_classes({"c1", "c9", "never seen"})
    clean = learned(mode, [row for row in rows if row.get("label") not in ("c1", "c9")])
    assert held(model) == held(clean)
    assert model.version == version
    probe = batch_of(mixed_rows(50, 1))
    if mode == "classic":
        np.testing.assert_allclose(*(m.predict(probe).probabilities for m in (model, clean)))
    reloaded = load_model(dump_model(model))[0]
    assert model.run(probe).probabilities.tobytes() == reloaded.run(probe).probabilities.tobytes()

    model.drop_classes(model.classes)
    assert load_model(dump_model(model))[0].run(probe).informed.tolist()[::49] == [False, True]
