"""Promoting a candidate and going back, in simulation."""

import re
import tempfile
import tomllib
from pathlib import Path

import pytest
from support.late_streams import split_labels
from support.streams import FEATURES, mixed_records

from stream_nb import NaiveBayes
from stream_nb.consumers.kafka.port import Partition
from stream_nb.consumers.kafka.service_topics import prepare_state_topics
from stream_nb.consumers.model_store import carry_over
from stream_nb.consumers.model_store.candidate import candidate_config
from stream_nb.consumers.model_store.import_warnings import import_warnings
from stream_nb.consumers.model_store.ledger import Ledger
from stream_nb.consumers.model_store.model_files import read_with_offsets, save_with_offsets
from stream_nb.consumers.model_store.replica import StateReplacedError
from stream_nb.errors import InputError

SIZE, HAM_SPAM = {"size": "gaussian"}, ["ham", "spam"]
CLASSIC, ADAPTIVE = {"model": {"mode": "classic"}}, {"model": {"mode": "adaptive"}}
KINDS = {"features": {"new": "categorical", "size": {"kind": "bernoulli", "binarize": 1}}}
CHANGES = {
    "kinds": (ADAPTIVE | {"features": FEATURES}, KINDS),
    "to classic": (ADAPTIVE, CLASSIC),
    "to adaptive": (CLASSIC, ADAPTIVE),
}


def start_candidate(service, **change):
    """From then on the simulation has the changed config, under the live name."""
    service.configure(**change)
    service.rename("candidate")
    service.settings |= {"candidate_of": "m", "cold_start": True}
    service.configure()
    worker, stored = service.start(), service.stored()
    del service.settings["candidate_of"]
    service.rename("m")
    return worker, stored


def promote(service, exported):
    model, learned_to = exported
    return service.stored().replace(model, "import", learned_to)


def last_replaced(service):
    return next(m for m in service.stored().snapshots.kept() if m.origin == "replaced").chunks.id


@pytest.mark.parametrize(("before", "change"), CHANGES.values(), ids=CHANGES)
def test_waiting_events_and_last_steps_are_learned_once_there_and_back(simulate, before, change):
    service = simulate(labels={"wait": "1h"}, **before)
    events, labels = split_labels(mixed_records(100, labelled=1))
    worker = service.start()
    service.send(events[:60] + labels[:20])
    candidate, stored = start_candidate(service, **change)
    exported = stored.current()
    candidate.stop()
    service.send(labels[20:25])  # in between, so the import carries them over

    def restart(worker, last_labels, last_records, replace):
        for owned in worker._session._pipeline.join.owned.values():
            owned.caught_up = False  # so that labels travel, as they would to a peer
        service.cluster.produce("in", last_labels)
        worker.turn()  # forwards them to the join
        replace()
        service.cluster.produce("in", last_records)
        service.settle()  # no time passes, so it commits before it looks at the log
        assert service.predictions()[-1]["id"] == last_records[-1]["id"]
        with pytest.raises(StateReplacedError):
            service.wait(2)
        with pytest.raises(InputError, match=r"was learned .* replaced by .* config that fits"):
            service.recover(worker)
        return service.start()

    last = mixed_records(3, first_id=100, labelled=1)
    worker = restart(worker, labels[25:30], last, lambda: promote(service, exported))
    before_promotion = last_replaced(service)
    assert worker.metric("model_version") == 20 + 5 + 5 + 3
    service.send(labels[30:50] + events[60:])
    assert worker.metric("model_version") == service.model()["model_version"] == 53

    with pytest.raises(InputError, match=r"was learned .* Give -c the config"):
        service.stored().roll_back(before_promotion)
    service.configure(**before)
    last = mixed_records(3, first_id=103, labelled=1)
    worker = restart(
        worker, labels[60:65], last, lambda: service.stored().roll_back(before_promotion)
    )
    service.send(labels[50:60] + labels[65:])
    assert worker.metric("model_version") == service.model()["model_version"] == 25 + 50 + 3
    assert sorted(prediction["id"] for prediction in service.predictions()) == list(range(106))


@pytest.mark.parametrize("transaction_bytes", [0, 2**20])
def test_labels_between_export_and_import_are_learned_once(
    simulate, monkeypatch, tmp_path, transaction_bytes
):
    monkeypatch.setattr(carry_over, "_TRANSACTION_BYTES", transaction_bytes)
    risk = {"derive": "label_share", "of": "a", "by": "card", "half_life": 4}
    uses = {"derive": "count", "by": "card", "half_life": "1h"}
    service = simulate(SIZE | {"risk": risk, "uses": uses}, **CLASSIC)
    rows = [{"id": id, "card": id % 3, "size": id, "label": "ab"[id % 7 < 2]} for id in range(60)]
    worker = service.start()
    service.send(rows[:20])
    _, stored = start_candidate(service)
    save_with_offsets(tmp_path / "file", *stored.current())
    service.send(rows[20:30])
    service.send(rows[30:40])
    worker.stop()
    for _ in range(2):
        exported = read_with_offsets(tmp_path / "file")
        replaced = promote(service, exported)
        assert replaced.carried.labels == 20
        assert list(import_warnings(service.config, exported[1], replaced)) == []
    service.start()
    service.send(rows[40:])
    live = service.predictions()[40:]
    service.rename("candidate")  # which has learned every label in its own time
    assert [(p["model_version"], p["probabilities"]) for p in live] == [
        (p["model_version"], pytest.approx(p["probabilities"])) for p in service.predictions()[40:]
    ]


def test_labels_of_a_partition_that_came_after_the_export_are_carried_over(simulate):
    service, rows = simulate(), mixed_records(60, labelled=1)
    worker = service.start()
    service.send(rows[:20])
    candidate, stored = start_candidate(service)
    exported = stored.current()
    worker.stop()
    candidate.stop()
    service.cluster.add_partition("in")
    service.start()
    service.send(rows[20:], partition=1)
    assert promote(service, exported).carried.labels == 40


@pytest.mark.parametrize(("ahead", "said"), [(False, "50 fewer labels"), (True, "50 more labels")])
def test_an_import_counts_the_labels_that_offsets_cannot_place(simulate, ahead, said):
    service = simulate(labels={"wait": "60s", "otherwise": "ok"})
    worker = service.start()
    service.send(split_labels(mixed_records(50, labelled=1))[0])
    candidate, stored = start_candidate(service)
    (worker if ahead else candidate).stop()
    service.wait(70)  # so that only one of them learns the events
    exported = stored.current()
    (warning,) = import_warnings(service.config, exported[1], promote(service, exported))
    assert said in warning


def test_a_candidates_file_is_refused_if_the_labels_since_are_damaged(simulate):
    service = simulate()
    worker = service.start()
    service.send(mixed_records(5, labelled=1))
    exported = start_candidate(service)[1].current()
    worker.kill()
    service.cluster.produce("m.learning-log", [b"junk"])
    with pytest.raises(InputError, match=r"cannot read offset .* --discard-learned"):
        promote(service, exported)


def test_a_candidates_file_is_refused_once_the_labels_since_are_out_of_reach(simulate):
    service = simulate(snapshots={"every_records": 1, "keep": 2})
    service.start()
    service.send(mixed_records(5, labelled=1))
    exported = start_candidate(service)[1].current()
    for _ in range(4):
        service.send(mixed_records(2, labelled=1))
        service.wait(2)
    with pytest.raises(InputError, match=r"labels in between would be lost.* Export it again"):
        promote(service, exported)
    assert service.model()["model_version"] == 13


def test_a_candidates_file_is_refused_until_the_service_has_read_as_far(simulate):
    service = simulate()
    service.start().stop()
    candidate, stored = start_candidate(service)
    service.send(mixed_records(5, labelled=1))
    exported = stored.current()
    with pytest.raises(InputError, match=r"would learn labels twice.* catch up"):
        promote(service, exported)
    service.start().stop()
    promote(service, exported)
    assert service.start().metric("model_version") == candidate.metric("model_version") == 5


def test_a_waiting_event_teaches_all_but_the_features_that_changed_or_are_new(simulate):
    service = simulate({"size": "gaussian", "code": "gaussian"}, labels={"wait": "1h"}, **CLASSIC)
    worker = service.start()
    row = {"size": 2, "code": 7, "age": 30}
    service.send([row | {"id": 1}, row | {"id": 2, "label": "a"}])
    _, stored = start_candidate(service, features={"code": "categorical", "age": "gaussian"})
    worker.stop()
    promote(service, stored.current())
    service.start()
    service.send([{"id": 1, "label": "a"}])
    learned = {name: f["classes"]["a"] for name, f in service.model()["features"].items()}
    assert (learned["size"]["weight"], learned["age"]["weight"]) == (2, 1)
    assert learned["code"]["counts"] == {"7": 1}


def test_a_changed_kind_is_still_refused_where_only_the_log_has_the_old_one(simulate):
    service = simulate()
    worker = service.start()
    service.send(mixed_records(5, labelled=1))
    worker.stop()
    service.configure(features={"age": "gaussian"})
    worker = service.start()
    service.send([{"age": 30, "label": "a"}])
    worker.kill()
    service.configure(features={"age": "categorical"})
    with pytest.raises(InputError, match="'age' was learned as gaussian"):
        service.start()


def test_the_replaced_model_is_kept_for_as_long_as_the_hourly_snapshots(simulate):
    service = simulate(snapshots={"every_records": 1, "keep": 2, "keep_hourly": 2})

    def snapshots(count, seconds):
        for _ in range(count):
            service.clock.now += seconds
            service.send(mixed_records(2, labelled=1))
            service.wait(2)
        return [manifest.origin for manifest in service.stored().snapshots.kept()]

    worker = service.start()
    snapshots(1, 1)
    worker.stop()
    promote(service, service.stored().current())
    service.start()
    assert "replaced" in snapshots(4, 1)
    assert "replaced" in snapshots(1, 3600)
    assert "replaced" not in snapshots(1, 3600)


def test_a_candidates_new_derived_features_bring_their_history(simulate):
    def count(by, half_life):
        return {"derive": "count", "by": by, "half_life": half_life}

    service = simulate({"visits": count("card", "1h")}, **CLASSIC)
    rows = [
        {"id": id, "card": id % 7, "shop": id % 3, "size": id, "label": "ab"[id % 7 < 2]}
        for id in range(121)
    ]
    worker = service.start()
    service.send(rows[:100])
    added = {
        "spent": {"derive": "sum", "of": "size", "by": "card", "half_life": "1d"},
        "crowd": count("shop", "1h"),
        "visits": count("card", "2h"),
    }
    _, stored = start_candidate(service, features=added)
    worker.stop()
    promote(service, stored.current())
    service.start()
    service.send(rows[100:])
    live = service.predictions()[100:]
    service.rename("candidate")
    assert [p["probabilities"] for p in live] == [
        pytest.approx(p["probabilities"]) for p in service.predictions()[100:]
    ]


def warnings_of(service, features, labels, learned_to=None):
    warm = NaiveBayes(features)
    for label in labels:
        warm.learn_one({"size": 1}, label)
    with tempfile.TemporaryDirectory() as folder:
        warm.save(Path(folder) / "warm.snb")
        model, _ = read_with_offsets(Path(folder) / "warm.snb")
    prepare_state_topics(service.cluster, service.config)
    learned_to = learned_to or Ledger()
    replaced = promote(service, (model, learned_to))
    return list(import_warnings(service.config, learned_to, replaced))


def test_an_import_warns_of_what_may_not_be_meant(simulate):
    service = simulate(SIZE)
    service.send([{"size": 1, "label": label} for label in HAM_SPAM * 5])
    service.start().stop()
    assert warnings_of(service, SIZE, HAM_SPAM, Ledger({Partition("in", 0): 10})) == []
    (behind,) = warnings_of(service, SIZE, HAM_SPAM, Ledger({Partition("in", 0): 3}))
    assert "read 7 offsets more" in behind
    (ahead,) = warnings_of(service, SIZE, HAM_SPAM, Ledger({Partition("in", 0): 12}))
    assert "in between again" in ahead
    (dropped,) = warnings_of(service, SIZE | {"age": "gaussian"}, HAM_SPAM)
    assert re.search(r"\['age'\].*add them to \[features\]", dropped)
    (foreign,) = warnings_of(service, SIZE, [True, False])
    assert re.search(r"\['true', 'false'\].*\['ham', 'spam'\].*roll back", foreign)
    service.configure(features={"size": "categorical"})
    (stopping,) = warnings_of(service, {"size": "categorical"}, [True])
    assert re.search(r"now stop: feature 'size'.*Restart them", stopping)


@pytest.mark.parametrize(
    ("sections", "labels", "warned"),
    [
        ({}, [True, False], False),
        ({"model": {"classes": HAM_SPAM}}, ["ham"], False),
        ({"model": {"classes": HAM_SPAM}}, ["ham", "eggs"], True),
        ({"labels": {"wait": "1h", "otherwise": "ham"}}, HAM_SPAM, False),
        ({"labels": {"wait": "1h", "otherwise": "ham"}}, [True, False], True),
    ],
)
def test_a_new_service_knows_its_classes_from_its_config(simulate, sections, labels, warned):
    assert len(warnings_of(simulate(SIZE, **sections), SIZE, labels)) == warned


LIVE = """\
name = "m" # as deployed
features.size = "gaussian"
http = { listen = "0.0.0.0:9464" }

[topics]
inputs = ["in"]
start = "latest"
predictions = "scores"
dead_letters = "bad"
drift = "alarms"

[output]
keep = ["tenant"]

[output.routes]
fraud = "review"
"""


def test_a_candidate_shares_no_output_with_the_live_service(tmp_path, monkeypatch):
    path = tmp_path / "next.toml"
    path.write_text(LIVE)
    text = candidate_config(path, "trial", "127.0.0.1:1")
    assert "# as deployed" in text
    assert tomllib.loads(text) == {
        "name": "trial",
        "candidate_of": "m",
        "features": SIZE,
        "http": {"listen": "127.0.0.1:1"},
        "topics": {"inputs": ["in"]},
        "output": {"keep": ["tenant"]},
    }
    cold = tomllib.loads(candidate_config(path, "trial", "127.0.0.1:1", warm=False))
    assert cold == tomllib.loads(text) | {"cold_start": True}
    with pytest.raises(InputError, match="live service's name"):
        candidate_config(path, "m", "127.0.0.1:1")
    monkeypatch.setenv("STREAM_NB_TOPICS__PREDICTIONS", "scores")
    with pytest.raises(InputError, match=r"would write to the live service's \['scores'\]"):
        candidate_config(path, "trial", "127.0.0.1:1")


def test_workers_without_a_mode_follow_the_imported_one_and_serve_on(simulate):
    service = simulate()
    worker, live = service.start(), service.config
    service.send(mixed_records(20, labelled=1))
    _, stored = start_candidate(service, features={"colour": None}, **CLASSIC)
    promote(service, stored.current())
    with pytest.raises(StateReplacedError):
        service.wait(2)
    worker = service.recover(worker)
    service.send(mixed_records(5, first_id=20, labelled=1))
    assert (worker.config, worker.metric("model_version")) == (live, 25)
    assert service.model()["mode"] == "classic"
    assert [prediction["id"] for prediction in service.predictions()] == list(range(25))
