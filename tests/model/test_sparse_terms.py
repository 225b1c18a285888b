"""The sparse table of terms by classes: its size, its file, and the copies that share it."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pytest
from model.streams import batch_of, learned
from model.test_damaged_state import HEADER, body_of, file_of

from stream_nb.errors import InputError
from stream_nb.model.file import dump_model, load_model, read_model
from stream_nb.model.term_cells import USED

GOLDEN = Path(__file__).parents[1] / "golden"
FEATURES = {"note": "multinomial", "shop": "categorical"}
MODES = ["classic", "adaptive"]


def tickets(count, classes=40, seed=0):
    """Rows with common words, words of their class, and a word that is seldom seen again."""
    rng = np.random.default_rng(seed)
    rows = []
    for c, own, common, rare in rng.integers([classes, 4, 9, 10 * count], size=(count, 4)).tolist():
        note = f"the w{common} own{c}x{own} rare{rare}"
        rows.append({"note": note, "shop": f"s{(c + own) % 30}", "label": f"c{c}"})
    return rows


def batch(rows):
    return batch_of(rows, FEATURES)


@pytest.mark.parametrize("mode", MODES)
def test_memory_and_files_follow_what_was_seen(mode):
    model = learned(mode, tickets(4000, classes=100), FEATURES)
    terms = model.tables.state.terms
    dense_cells = sum(map(len, model.tables.vocabularies)) * 100
    assert len(terms.owners) < dense_cells / 5
    assert len(dump_model(model)) < 8 * dense_cells / 3
    probe = tickets(200, classes=100, seed=1)
    scores = model.predict(batch(probe))
    said = np.array(scores.classes)[scores.predicted]
    assert np.mean(said == [row["label"] for row in probe]) > 0.8


@pytest.mark.parametrize("mode", MODES)
def test_batches_files_and_copies_change_no_bit(mode):
    # The first files are dense, since they have few classes.
    rows = tickets(200, classes=5) + tickets(1300)
    model = learned(mode, features=FEATURES, max_tokens=500)
    for turn, start in enumerate(range(0, len(rows), 100)):
        model.learn(batch(rows[start : start + 100]))
        model = model.copy() if turn % 2 == 0 else load_model(dump_model(model))[0]
    assert dump_model(model) == dump_model(learned(mode, rows, FEATURES, max_tokens=500))


@pytest.mark.parametrize("mode", MODES)
def test_a_copy_shares_cells_and_stays_as_it_was(mode):
    model = learned(mode, tickets(500), FEATURES)
    probe = batch(tickets(50, seed=1))
    before = dump_model(model)
    expected = model.predict(probe).probabilities
    model.tables.make_room(100)
    copied = model.copy()
    model.learn(probe)
    own = model.tables.state.terms
    assert np.shares_memory(own.counts, copied.tables.state.terms.counts)
    assert own.usage[USED] > copied.tables.state.terms.usage[USED]
    np.testing.assert_array_equal(copied.predict(probe).probabilities, expected)
    assert dump_model(copied) == before
    after = dump_model(model)
    copied.learn(batch(tickets(50, seed=2)))
    assert dump_model(model) == after


def test_scaling_down_an_absurd_past_spares_a_copy():
    model = learned("adaptive", [tickets(1)[0] | {"weight": 1e12}], FEATURES)
    model.learn(batch([row | {"weight": 1e12} for row in tickets(7, seed=1)]))
    copied = model.copy()
    before = dump_model(copied)
    model.learn(batch(tickets(8, seed=2)))
    assert model.tables.state.class_weights.sum() < 1e3
    assert dump_model(copied) == before


@pytest.mark.parametrize(
    ("part", "values"),
    [(0, [-1]), (0, [41]), (0, [0]), (1, [-1]), (1, [40]), (1, [1, 1]), (1, [2, 1])],
)
def test_cells_that_the_kernel_could_not_follow_are_refused(part, values):
    body = body_of(learned("adaptive", tickets(300), FEATURES))
    stored = body["sparse"]["note"]
    stored[part] = np.array(values, "<i4").tobytes() + stored[part][4 * len(values) :]
    with pytest.raises(InputError, match="'note'"):
        load_model(file_of(body, 3))


@pytest.mark.parametrize("name", ["model-v2-many-classes", "model-v3-sparse"])
def test_a_golden_file_predicts_as_it_did_and_is_saved_sparse(name):
    model, _ = read_model(GOLDEN / f"{name}.snb")
    expected = json.loads((GOLDEN / f"{name}.json").read_text())["probabilities"]
    saved = dump_model(model)
    assert msgspec.msgpack.decode(saved[HEADER.size :])["sparse"].keys() >= FEATURES.keys()
    for loaded in (model, load_model(saved)[0]):
        scores = loaded.predict(batch(tickets(5, classes=12, seed=1)))
        np.testing.assert_allclose(scores.probabilities, expected, atol=1e-6)
