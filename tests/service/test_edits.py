"""`model rename-class` and `model forget` under running workers."""

import json
import math
import sys
from contextlib import suppress

import pytest
from support.streams import FEATURES, mixed_records
from support.verifier import model_faults

from stream_nb.consumers.model_store.model_files import read_with_offsets, save_with_offsets
from stream_nb.consumers.model_store.replica import StateReplacedError
from stream_nb.consumers.worker.drift_keeper import erase_from_references
from stream_nb.errors import InputError
from stream_nb.model.file import dump_model
from stream_nb.records.messages import Messages, Partition
from stream_nb.records.sources import combine_keys, hash_names


def reload(service):
    """Let time pass, and start again each worker that asks for it, as `serve` does."""
    for _ in range(4):
        running = [worker for worker in service.workers if worker.running]
        with suppress(StateReplacedError):
            service.wait(2)
        for worker in running:
            if not worker.running:
                service.recover(worker, settle=False, monitor=worker.monitor)


def counts(service):
    return service.model()["class_counts"]


def shares(service):
    (group,) = service.stored().current()[0].history.export().groups.values()
    return {slot: memoryview(data).cast("d").tolist() for slot, data in group.slots.items()}


def share(of):
    return {"derive": "label_share", "of": of, "by": "shop", "half_life": 1e12}


def test_a_merge_learns_what_one_name_would_have_with_rows_on_either_side_of_it(simulate):
    service = simulate(partitions=2, model={"mode": "classic"})
    records = mixed_records(300, labelled=1)
    service.start(), service.start()
    service.send(records[:100])
    assert service.stored().rename_class("a", "b").merged
    service.send(records[100:200], partition=1)  # before either has looked at the log
    reload(service)
    service.send(records[200:], partition=1)
    merged = [r | {"label": r["label"].replace("a", "b")} for r in records]
    assert model_faults(merged, FEATURES, service.model()) == []
    assert set(service.predictions()[-1]["probabilities"]) == {"b", "c"}


def test_waiting_events_and_labels_with_either_name_are_scored_as_one_class(simulate):
    service = simulate({"size": "gaussian"}, labels={"wait": "1h"}, model={"classes": ["a", "c"]})
    service.start()
    service.send([{"size": n % 2 * 9 + n / 99, "label": "ac"[n % 2]} for n in range(60)])
    service.send([{"id": n, "size": 0.3} for n in range(3)] + [{"id": 3, "label": "a"}])
    service.stored().rename_class("a", "b")
    reload(service)
    labels = [{"id": n, "label": label} for n, label in [(0, "a"), (1, "b"), (2, "a"), (3, "b")]]
    service.send([*labels, {"id": 2, "label": "b"}, {"id": 3, "size": 0.3}])
    worker = service.workers[-1]
    late = {cell: n for cell, n in worker.series("evaluated_total").items() if "as_served" in cell}
    assert late == {("b", "b", "as_served"): 4}
    assert (counts(service), service.dead_letters()) == ({"b": 34, "c": 30}, [])


def test_an_event_that_waited_through_a_merge_has_both_classes_chances(simulate):
    service = simulate({"size": "gaussian"}, labels={"wait": "1h"})
    worker = service.start()
    service.send([{"size": (n % 3 == 2) * 9 + n / 999, "label": "abc"[n % 3]} for n in range(300)])
    service.send([{"id": n, "size": 0.1} for n in range(2)])
    served = service.predictions()[-1]["probabilities"]
    assert min(served["a"], served["b"]) > 0.01
    service.stored().rename_class("a", "b")
    reload(service)
    service.send([{"id": 0, "label": "a"}, {"id": 1, "label": "b"}])
    assert worker.series("evaluated_total") == {("b", "b", "as_served"): 2}
    loss = -math.log(served["a"] + served["b"])
    assert worker.metric("log_loss", "as_served") == pytest.approx(loss, abs=1e-4)
    assert counts(service) == {"b": 202, "c": 100}


def test_live_scores_carry_over_a_rename_and_start_again_at_a_merge(simulate):
    service = simulate(goal={"find": "a", "segments": ["colour"]})
    worker = service.start()
    service.send(mixed_records(600, labelled=1))
    scores = ["evaluated_total", "predictions_total", "average_precision_ratio", "goal_score"]
    scores += ["recall_ratio", "segment_score", "baseline_accuracy_ratio"]
    before = {name: worker.series(name) for name in scores}
    service.stored().rename_class("a", "x")
    reload(service)
    for name, series in before.items():
        moved = {tuple("x" if v == "a" else v for v in key): n for key, n in series.items()}
        assert worker.series(name) == moved != {}
    service.stored().rename_class("x", "b")
    reload(service)
    assert worker.metric("scored_total") == 0


def test_neither_a_rename_nor_a_merge_is_taken_for_drift(simulate):
    service = simulate()
    service.start()
    service.send(mixed_records(6000, labelled=1))
    service.wait(12, in_steps_of=4)
    service.stored().rename_class("a", "x")
    service.stored().rename_class("b", "c")
    reload(service)
    service.send(mixed_records(4000, seed=1, labelled=1))
    assert service.cluster.read("m.drift") == []


def test_requests_are_answered_in_the_new_name_and_with_its_label_share(simulate):
    service = simulate({"risk": share("a")}, http={"predict": True})
    worker = service.start()
    service.send([{"shop": n % 2, "label": "ac"[n % 2]} for n in range(200)])
    service.stored().rename_class("a", "b")
    reload(service)
    asked = Messages.of(Partition("request", 0), [0], [0], [None], [b'{"shop": 0}'])
    (answer,) = worker.committed.pipeline.predict(asked).predictions[0].values
    assert json.loads(answer)["probabilities"]["b"] > 0.9


def test_a_config_may_name_the_class_either_way(simulate):
    service = simulate(
        {"size": "gaussian", "risk": share("a")},
        labels={"wait": "1m", "otherwise": "a"},
        goal={"find": "a", "recall": 0.9},
        output={"routes": {"a": "routed"}},
    )
    service.start()
    rows = [{"size": n % 2 * 9 + n / 999, "shop": 1, "label": "ac"[n % 2]} for n in range(400)]
    service.send([*rows, {"id": 1, "size": 0.2, "shop": 1}])
    served = service.stored().current()[0].threshold.export().histograms
    notes = service.stored().rename_class("a", "b").notes
    assert len(notes) == 4
    assert service.stored().current()[0].threshold.export().histograms == served
    reload(service)
    service.wait(80, in_steps_of=4)
    routed = len(service.cluster.read("routed"))
    service.send([{"size": 0.2, "shop": 1}])
    assert len(service.cluster.read("routed")) == routed + 1
    service.workers[-1].kill()
    service.configure(features={"risk": share("b")}, goal={"find": "b"})
    service.start()
    assert counts(service) == {"b": 201, "c": 200}
    assert service.model()["features"]["risk"]["classes"]["b"]["weight"] == 200
    assert shares(service)["share 1000000000000.0 b 0"] == [pytest.approx(201)]


def test_merged_label_shares_add_up(simulate):
    service = simulate({"of a": share("a"), "of b": share("b")})
    service.start()
    service.send([{"shop": 1, "label": label} for label in "aabc"])
    service.stored().rename_class("a", "b")
    assert list(shares(service).values()) == [[pytest.approx(3)], [pytest.approx(4)]]


def test_chains_renaming_back_and_rollbacks(simulate):
    service = simulate()
    service.start()
    service.send([{"size": 1, "label": label} for label in "abc"])
    stored = service.stored()
    before = stored.rename_class("a", "x").before
    stored.rename_class("x", "b")
    reload(service)
    service.send([{"size": 1, "label": label} for label in "ax"])
    assert counts(service) == {"b": 4, "c": 1}
    stored.rename_class("b", "a")
    assert counts(service) == {"a": 4, "c": 1}
    stored.roll_back(before.id)
    assert counts(service) == {"a": 2, "c": 1}
    stored.roll_back(before.id, undo_renames=True)
    reload(service)
    service.send([{"size": 1, "label": "b"}])
    assert counts(service) == {"a": 1, "b": 2, "c": 1}


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        ("a", "y", "already renamed to 'x'"),
        ("b", "a", "former name of 'x'"),
        ("b", "x", "decisions.costs has 3.0 for 'b' and 2.0 for 'x'"),
        ("B", "y", "no class 'B'"),
        ("b", " b", "both 'b'"),
        ("b", "", "empty"),
    ],
)
def test_a_rename_that_could_mean_two_things_is_refused(simulate, old, new, error):
    service = simulate(decisions={"costs": {"a": 2, "b": 3}})
    service.start()
    service.send([{"size": 1, "label": label} for label in "ab"])
    service.stored().rename_class("a", "x")
    with pytest.raises(InputError, match=error):
        service.stored().rename_class(old, new)
    assert counts(service) == {"x": 1, "b": 1}


CARD = 4111222233334444
BY_CARD = {
    "size": "gaussian",
    "card": "categorical",
    "shop": "categorical",
    "uses": {"derive": "count", "by": "card", "half_life": "1d"},
    "new": {"derive": "is_new", "of": "shop", "by": "card"},
    "risk": {"derive": "label_share", "of": "a", "by": ["card", "shop"], "half_life": 4},
}


def payments(**more):
    return [{"size": 1, "card": card, "shop": s} | more for card in (CARD, 7) for s in ("x", "y")]


def traces(model):
    """The places in which a model has the card."""
    card = hash_names([str(CARD)])
    keys = [card, *(combine_keys([card, hash_names([shop])]) for shop in "xy")]
    marks = [str(CARD).encode(), *(key.tobytes() for key in keys)]
    return sum(dump_model(model).count(mark) for mark in marks)


@pytest.fixture
def cards(simulate):
    service = simulate(BY_CARD, partitions=2, labels={"wait": "1h"}, goal={"segments": ["card"]})
    service.start(), service.start()
    service.send(payments(label="a"))
    service.wait(2)
    assert traces(service.stored().current()[0]) == 6
    return service


def test_an_erased_value_comes_back_through_no_event_from_before(cards):
    cards.send([event | {"id": n} for n, event in enumerate(payments())])
    cards.cluster.produce("in", payments(label="b"), partition=1)  # not read yet
    erased, report = cards.stored().forget([f"card={CARD}"])
    erase_from_references(cards.cluster, cards.config, erased)
    assert [line[-1] for line in report["card"] if "removed" in line][:4] == ["1", "2", "2", "1"]
    cards.send([{"id": 0, "label": "b"}])  # before either has looked at the log
    cards.wait(2)
    cards.send([{"id": n, "label": "b"} for n in (1, 2, 3)])
    cards.wait(2)
    assert traces(cards.stored().current()[0]) == 0
    for worker in cards.workers:
        assert traces(worker._session._replica.model) == 0
        assert str(CARD) not in str(worker.monitor.read().series)
        worker.stop()
    assert sum(worker.metric("scored_total") for worker in cards.workers) == 12
    assert counts(cards) == {"a": 4, "b": 8}
    by_class = cards.model()["features"]["card"]["classes"]
    assert by_class == {
        "a": {"total": 2, "counts": {"7": 2}},
        "b": {"total": 4, "counts": {"7": 4}},
    }
    newest = {m.key: m.value for m in cards.cluster.read("m.snapshots")}
    assert str(CARD).encode() not in b"".join(filter(None, newest.values()))


def test_a_backlog_from_before_is_learned_without_the_value_and_later_events_with_it(cards):
    for worker in cards.workers:
        worker.stop()
    cards.cluster.produce("in", payments(label="b"))
    erased, _ = cards.stored().forget([f"card={CARD}.0"])
    erase_from_references(cards.cluster, cards.config, erased)
    references = {m.key: m.value for m in cards.cluster.read("m.snapshots") if m.partition == 2}
    assert references
    assert str(CARD).encode() not in b"".join(references.values())
    cards.start()
    assert traces(cards.stored().current()[0]) == 0
    cards.send([payments(id="again", card=str(CARD))[0], {"id": "again", "label": "b"}])
    assert traces(cards.stored().current()[0]) == 4


def test_no_rollback_or_import_brings_it_back_and_none_erases_new_data(cards, tmp_path):
    stored = cards.stored()
    save_with_offsets(tmp_path / "old", *stored.current())
    before = stored.rename_class("a", "b").before
    stored.forget([f"card={CARD}"])
    stored.roll_back(before.id, undo_renames=True)
    assert traces(stored.current()[0]) == 0
    model, learned_to = read_with_offsets(tmp_path / "old")
    stored.replace(model, "import", learned_to)
    assert traces(stored.current()[0]) == 0
    reload(cards)
    cards.send(payments(label="a"))
    save_with_offsets(tmp_path / "new", *stored.current())
    model, learned_to = read_with_offsets(tmp_path / "new")
    stored.replace(model, "import", learned_to)
    assert traces(stored.current()[0]) == 6


def test_keys_that_cannot_be_found_are_named(simulate):
    service = simulate({"new": BY_CARD["new"]})
    service.start()
    service.send(payments(label="a"))
    _, report = service.stored().forget([f"card={CARD}"])
    assert "NOT FOUND: the rest, since the model knows no value of shop" in report["card"][1]
    _, report = service.stored().forget([f"card={CARD}", "shop=x"])
    assert report["card"][0].endswith(": 1")


@pytest.mark.parametrize(
    ("argument", "error"),
    [("crad=1", "no field 'crad'"), ("size=1", "gaussian"), ("card", "FIELD="), ("card=", "empty")],
)
def test_a_field_that_cannot_be_erased_stops_the_whole_erasure(simulate, argument, error):
    service = simulate(BY_CARD)
    service.start()
    with pytest.raises(InputError, match=error):
        service.stored().forget(["shop=x", argument])
    assert service.stored().current()[1].edits.erasures == []


@pytest.mark.parametrize("mode", ["classic", "adaptive"])
def test_a_merge_and_an_erasure_among_many_classes_and_word_pairs(simulate, mode):
    features = {"text": {"kind": "multinomial", "word_pairs": True}, "card": "categorical"}
    service = simulate(features, model={"mode": mode})
    tickets = [
        {"text": f"about w{n % 12} now", "card": CARD if n % 5 else 7, "label": f"c{n % 12}"}
        for n in range(600)
    ]
    service.start()
    service.send(tickets)
    service.stored().rename_class("c9", "c2")
    reload(service)
    service.stored().forget([f"card={CARD}"])
    service.wait(2)
    service.send([ticket | {"card": 7} for ticket in tickets[:12]])
    assert [p["prediction"] for p in service.predictions()[-12:]] == [
        ticket["label"].replace("c9", "c2") for ticket in tickets[:12]
    ]
    assert service.model()["features"]["card"]["classes"]["c2"]["counts"] == {"7": 22}
    model = service.stored().current()[0]
    assert traces(model) == 0
    assert dump_model(model) == dump_model(service.workers[-1]._session._replica.model)


def test_a_rename_that_was_cut_short_is_finished_by_running_it_again(simulate, monkeypatch):
    service = simulate({"risk": share("a")})
    worker = service.start()
    service.send([{"shop": 1, "label": label} for label in "aac"])
    worker.stop()
    stored = service.stored()
    commit = stored._commit
    monkeypatch.setattr(stored, "_commit", lambda *entry: commit(*entry) or sys.exit())
    with pytest.raises(SystemExit):
        stored.rename_class("a", "b")
    with pytest.raises(InputError, match="already renamed"):
        service.stored().rename_class("a", "b")
    service.configure(features={"risk": share("b")})
    assert counts(service) == {"b": 2, "c": 1}
