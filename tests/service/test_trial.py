"""A candidate's warm start and its comparison with the live service, in simulation."""

import random

import numpy as np
import pytest
import tomlkit
from support.histories import COUNTED, counts_in
from support.late_streams import split_labels
from support.simulation import logged
from support.streams import mixed_records
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.config.service import Config
from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.model_store import stored_model
from stream_nb.consumers.model_store.import_warnings import refuse_large_loss
from stream_nb.consumers.served.comparing import compare_services, require_comparable
from stream_nb.consumers.served.labelling import Labeller
from stream_nb.consumers.served.scoring import PairedScores
from stream_nb.consumers.worker import join_copy, warm_start
from stream_nb.errors import InputError

CLASSIC = {"model": {"mode": "classic"}}
WEAK = {"size": "gaussian"}
STRONG = {"features": {"risk": "gaussian"}}


def become_candidate(service, *, warm=True, **change):
    """From now on the simulation stands for the candidate. Return the live config."""
    live = service.config
    if warm:
        service.settings["candidate_of"] = "m"
    service.configure(**change)
    service.rename("trial")
    return live


def payments(first, count, share=0.3):
    rng = random.Random(first)
    frauds = [rng.random() < share for _ in range(count)]
    return [
        {
            "id": id,
            "card": id % 7,
            "size": rng.gauss(fraud, 1),
            "risk": rng.gauss(4 * fraud, 1),
            "label": "fraud" if fraud else "ok",
        }
        for id, fraud in enumerate(frauds, first)
    ]


def compared(service, live):
    return compare_services(service.cluster, live, service.config, service.clock)


def test_an_unchanged_candidate_serves_just_what_the_live_service_does(simulate):
    visits = {"derive": "count", "by": "card", "half_life": "1h"}
    service = simulate(WEAK | {"visits": visits}, partitions=2, labels={"wait": "1h"}, **CLASSIC)
    events, labels = split_labels(payments(0, 90))
    service.start()
    service.send(events[:60] + labels[:20])
    live = become_candidate(service)
    service.start()
    service.send(labels[20:60])
    service.send(events[60:], partition=1)
    service.send(labels[60:])
    ours = service.predictions()
    model = service.model()
    service.config = live
    assert model["model_version"] == service.model()["model_version"] == 90
    assert ours == service.predictions()[60:]


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_steps_during_the_copy_are_learned_once(simulate, monkeypatch, turns):
    service = simulate(WEAK, partitions=2, labels={"wait": "1h"}, **CLASSIC)
    events, labels = split_labels(payments(0, 200))
    worker = service.start()
    service.send(events[:100])
    rounds = iter(range(0, 100, 10))
    look_up = service.cluster.offsets

    def serve_some():
        at = next(rounds)
        service.cluster.produce("in", labels[at : at + 10] + events[100 + at : 110 + at])
        for _ in range(turns):
            worker.turn()

    def busy_scan(reader, ends, scan=join_copy.scan_all):
        serve_some()
        yield from scan(reader, look_up(list(ends), "latest"))
        serve_some()

    monkeypatch.setattr(join_copy, "scan_all", busy_scan)
    become_candidate(service)
    candidate = service.start()
    assert next(rounds) == 60
    service.send(labels[60:] + events[160:])
    assert candidate.metric("model_version") == worker.metric("model_version") == 200
    assert candidate.metric("late_labels_total", "duplicate") == 0
    assert candidate.metric("unlearned_events_total") == 0


def test_a_copy_that_was_cut_short_is_made_again_once_it_has_gone_silent(simulate, monkeypatch):
    service = simulate(WEAK, labels={"wait": "1h"}, **CLASSIC)
    events, labels = split_labels(payments(0, 40))
    service.start()
    service.send(events[:30])
    become_candidate(service)

    def fail(*_):
        raise KafkaTroubleError("cut short")

    with monkeypatch.context() as patch, pytest.raises(KafkaTroubleError, match="cut short"):  # noqa: PT012
        patch.setattr(warm_start.SnapshotStore, "upload", fail)
        service.start()
    with pytest.raises(KafkaTroubleError, match="another worker's copy"):
        service.start()
    service.send(labels[:10] + events[30:])
    service.wait(30, in_steps_of=30)
    service.start().kill()
    service.send(labels[10:])
    assert service.start().metric("model_version") == 40
    assert service.predictions() == []


def test_a_changed_feature_starts_empty_and_a_changed_mode_starts_cold_with_a_warning(simulate):
    service = simulate(WEAK | {"card": "gaussian"}, **CLASSIC)
    service.start()
    service.send(payments(0, 30))
    become_candidate(service, features={"card": "categorical"})
    with logged() as entries:
        service.start()
    assert any("new features, ['card'], can be judged once" in e["event"] for e in entries)
    learned = service.model()["features"]
    assert sum(each["weight"] for each in learned["size"]["classes"].values()) == 30
    assert not any(each["counts"] for each in learned["card"]["classes"].values())
    service.configure(model={"mode": "adaptive"})
    service.rename("other")
    with logged() as entries:
        service.start()
    assert any("starts empty, since the live model was" in e["event"] for e in entries)
    assert len(service.predictions()) == 30


@pytest.mark.parametrize(
    ("before", "change", "winner"),
    [
        (WEAK, STRONG, "trial"),
        (WEAK | STRONG["features"], {"features": {"risk": None}}, "m"),
        (WEAK, {"output": {"routes": {}, "top_classes": 1}}, None),
    ],
)
def test_the_better_model_wins_and_equals_tie(simulate, before, change, winner):
    output = {"routes": {"fraud": "review"}}
    service = simulate(before, partitions=2, goal={"find": "fraud"}, output=output, **CLASSIC)
    service.start()
    service.send(payments(0, 500))
    service.clock.now += 1
    live = become_candidate(service, **({"output": {"routes": {}}} | change))
    service.start()
    assert "no record in common" in compared(service, live).verdict
    service.send(payments(500, 50))
    assert "too early: the candidate is warming up" in compared(service, live).verdict
    service.send(payments(550, 100))
    early = compared(service, live)
    assert (early.winner, early.too_early) == (None, True)
    service.clock.now += 1
    service.send(payments(650, 500), partition=1)
    result = compared(service, live)
    assert (result.winner, result.too_early, result.both_served) == (winner, False, 650)
    assert 100 <= result.warm_up == 650 - result.labelled < 120
    if winner is None:
        ours, theirs = result.scores.values()
        assert ours == pytest.approx(theirs, abs=1e-3)


def test_late_and_assumed_labels_are_those_that_the_services_scored(simulate):
    labels = {"wait": "10s", "otherwise": "ok", "sources": [{"topic": "back", "value": "fraud"}]}
    service = simulate(WEAK, labels=labels, goal={"find": "fraud"}, **CLASSIC)
    service.cluster.create_topic("back", 1, {})
    truth = {}

    def serve(rounds):
        for _ in range(rounds):
            events, late = split_labels(payments(len(truth), 150))
            truth.update({each["id"]: each["label"] for each in late})
            service.send(events)
            service.wait(4, in_steps_of=2)
            service.send([{"id": e["id"]} for e in late if e["label"] == "fraud"], topic="back")

    service.start()
    serve(4)
    live = become_candidate(service, **STRONG)
    service.start()
    serve(4)
    assert compared(service, live).too_early
    serve(6)
    waiting = compared(service, live).labelled
    service.wait(20, in_steps_of=4)
    result = compared(service, live)
    assert result.winner == "trial"
    assert waiting < result.labelled == 1500 - result.warm_up
    scored = service.predictions()[-result.labelled :]
    flagged = [truth[p["id"]] for p in scored if p["prediction"] == "fraud"]
    assert result.scores["trial"]["caught"] == flagged.count("fraud")
    assert result.scores["trial"]["false_alarms"] == flagged.count("ok")


def test_a_trial_that_outlasts_its_topics_says_so(simulate):
    service = simulate(WEAK, **CLASSIC)
    service.start()
    live = become_candidate(service)
    service.start()
    service.send(payments(0, 20))
    assert "retention.ms" not in compared(service, live).verdict
    service.cluster.trim("trial.predictions", 10)
    assert "raise retention.ms" in compared(service, live).verdict


def test_unknown_outcomes_are_not_scored(simulate):
    service = simulate(WEAK, labels={"wait": "1h"}, **CLASSIC)
    service.start()
    live = become_candidate(service, labels={"unknown": ["blocked"]})
    service.start()
    service.send(payments(0, 200))
    before = compared(service, live).labelled
    events, labels = split_labels(payments(200, 30))
    service.send(events + labels[:20] + [each | {"label": "blocked"} for each in labels[20:]])
    service.send([{"id": "b", "size": 1, "label": "blocked"}])
    assert compared(service, live).labelled == before + 20


def test_labels_from_before_the_trial_take_few_steps(simulate, monkeypatch):
    service = simulate(WEAK, labels={"wait": "1h", "sources": [{"topic": "back"}]}, **CLASSIC)
    service.cluster.create_topic("back", 1, {})
    service.start()
    service.send(split_labels(payments(0, 1000))[1], topic="back")
    service.clock.now += 1
    live = become_candidate(service)
    service.start()
    service.send(payments(1000, 5))
    steps = []
    monkeypatch.setattr(Labeller, "step", lambda _, messages: steps.append(len(messages)) or ())
    compared(service, live)
    assert steps == [1000, 5]


def test_renames_reach_the_candidate_and_the_comparison(simulate):
    share = {"derive": "label_share", "of": "fraud", "by": "card", "half_life": 50}
    service = simulate(WEAK | {"share": share}, goal={"find": "fraud"}, **CLASSIC)
    worker = service.start()
    service.send(payments(0, 200))
    worker.stop()
    service.stored().rename_class("fraud", "theft")
    worker = service.start()
    live = become_candidate(service, **STRONG)
    service.start()
    service.send(payments(200, 400))
    assert set(service.model()["class_counts"]) == {"ok", "theft"}
    before = compared(service, live)
    assert (before.winner, before.goal["class"]) == ("trial", "theft")
    worker.stop()
    service.config, candidate = live, service.config
    service.stored().rename_class("theft", "loss")
    service.config = candidate
    after = compared(service, live)
    assert (after.goal["class"], after.scores) == ("loss", before.scores)


@pytest.mark.parametrize(
    ("warm", "change", "reason"),
    [
        (False, {"topics": {"start": "latest"}}, "has learned only"),
        (True, {"features": {"n": {"derive": "count", "by": "card", "half_life": "1d"}}}, "fill"),
    ],
)
def test_a_candidate_at_a_disadvantage_is_not_written_off(simulate, warm, change, reason):
    service = simulate(WEAK, **CLASSIC)
    service.start()
    service.send(payments(0, 1000))
    live = become_candidate(service, warm=warm, **change)
    service.start()
    service.send(payments(1000, 400))
    result = compared(service, live)
    assert (result.winner, result.too_early) == (None, True)
    assert reason in result.verdict


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"name": "m"}, "cannot be told apart"),
        ({"topics": {"inputs": ["other"]}}, "share no input"),
        ({"record": {"label": "churn"}}, "record.label is 'label' for 'm' and 'churn'"),
        ({"labels": {"wait": "1h", "otherwise": "ok"}}, "different labels"),
    ],
)
def test_services_that_cannot_be_compared_are_refused(change, error):
    live = {"name": "m", "features": WEAK, "topics": {"inputs": ["in"]}, "labels": {"wait": "1h"}}
    with pytest.raises(InputError, match=error):
        require_comparable(Config(**live), Config(**live | {"name": "trial"} | change))


def test_an_import_may_not_lose_most_of_what_was_learned(simulate):
    service = simulate(**CLASSIC)
    service.start()
    service.send(mixed_records(149, labelled=1))
    older, _ = service.stored().current()
    service.send(mixed_records(149, labelled=1))
    refuse_large_loss(older, service.stored().served_version())
    service.send(mixed_records(1, labelled=1))
    with pytest.raises(InputError, match=r"299 labels and the file only 149.* --discard-learned"):
        refuse_large_loss(older, service.stored().served_version())


def test_a_warm_start_copies_no_half_of_a_step(simulate, monkeypatch):
    service = simulate(WEAK | COUNTED, **CLASSIC)
    cluster = service.cluster
    worker = service.start()
    look_up = cluster.offsets

    def serve_a_step(*_):
        """As if a peer's open transaction lay between the step's records and its offsets."""
        service.send([{"size": 1, "colour": "new"}] * 5)
        worker.kill()
        middle = {Partition("m.learning-log", 0): cluster.read("m.learning-log")[-1].offset}

        def offsets(partitions, at):
            return middle if at == "stable" and partitions == [*middle] else look_up(partitions, at)

        monkeypatch.setattr(cluster, "offsets", offsets)

    monkeypatch.setattr(warm_start, "load_kernels", serve_a_step)
    monkeypatch.setattr("stream_nb.consumers.kafka.partition_log.scan_all", one_at_a_time)
    become_candidate(service)
    service.start()
    assert counts_in(service.stored().current()[0], ["new"]) == {"new": 5}


def one_at_a_time(reader, ends):
    while any(reader.position(partition) < end for partition, end in ends.items()):
        if polled := reader.poll(0, 1):
            yield polled


@pytest.mark.parametrize("mode", ["adaptive", "classic"])
def test_a_candidate_that_starts_empty_keeps_renames_and_erasures(simulate, mode):
    service = simulate(WEAK | {"card": "categorical"}, **CLASSIC)
    worker = service.start()
    service.send(payments(0, 70))
    worker.stop()
    for card in (3, 4):
        service.stored().forget([f"card={card}"])
    service.stored().rename_class("ok", "fine")
    service.settings["cold_start"] = mode == "classic"  # another mode is reason enough
    become_candidate(service, model={"mode": mode})
    service.start()
    assert len(service.predictions()) == 70
    assert service.model()["model_version"] == 70
    by_class = service.model()["features"]["card"]["classes"]
    assert set(by_class) == {"fine", "fraud"}
    assert set(by_class["fine"]["counts"]) == set("01256")


def test_a_rename_of_the_candidate_alone_is_not_scored_against_it(simulate):
    service = simulate(WEAK, **CLASSIC)
    service.start()
    service.send(payments(0, 20))
    live = become_candidate(service)
    service.start()
    service.stored().rename_class("fraud", "theft")
    with pytest.raises(InputError, match="'trial' counts 'fraud' as 'theft' and 'm' does not"):
        compared(service, live)


@pytest.mark.parametrize(
    "rule", [{"decisions": {"abstain_below": 0.8}}, {"goal": {"find": "fraud", "precision": 0.8}}]
)
def test_the_better_model_wins_with_abstentions_and_under_a_held_goal(simulate, rule):
    service = simulate(WEAK, **CLASSIC, **rule)
    service.start()
    service.send(payments(0, 500))
    live = become_candidate(service, **STRONG)
    service.start()
    service.send(payments(500, 1000))
    result = compared(service, live)
    assert result.winner == "trial"
    served = zip(service.predictions(), payments(500, 1000), strict=True)
    right = [said["prediction"] == record["label"] for said, record in served][-result.labelled :]
    assert result.scores["trial"]["accuracy"] == sum(right) / len(right)


def test_import_takes_the_flag_and_reads_old_names_quietly(simulate, monkeypatch, tmp_path):
    service = simulate(WEAK, model={"mode": "classic", "classes": ["ok", "fraud"]})
    monkeypatch.setattr(stored_model, "connect", lambda _: service.cluster)
    (tmp_path / "m.toml").write_text(tomlkit.dumps(service.settings))

    def run(*words):
        words = ["model", *words, "-c", tmp_path / "m.toml"]
        return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).output

    service.start()
    service.send(payments(0, 20))
    run("export", tmp_path / "small")
    service.send(payments(20, 100))
    run("rename-class", "fraud", "theft")
    with pytest.raises(InputError, match="120 labels and the file only 20"):
        run("import", tmp_path / "small")
    assert service.model()["model_version"] == 120
    said = run("import", tmp_path / "small", "--discard-learned")
    assert "has the classes" not in said
    assert service.model()["model_version"] == 20
    assert set(service.model()["class_counts"]) == {"ok", "theft"}


def test_omitted_classes_get_the_same_share_whichever_labels_come_together(simulate, monkeypatch):
    service = simulate(WEAK, goal={"find": "0"}, output={"top_classes": 1}, **CLASSIC)
    service.start()
    live = become_candidate(service)
    service.start()
    rng = random.Random(0)
    service.send([{"size": rng.gauss(n % 8, 2), "label": n % 8} for n in range(1500)])
    before = compared(service, live).scores["m"]["average_precision"]
    add = PairedScores.add

    def add_singly(scores, labelled, position):
        for row in range(len(labelled)):
            add(scores, labelled.take(np.array([row])), position)

    monkeypatch.setattr(PairedScores, "add", add_singly)
    after = compared(service, live).scores["m"]["average_precision"]
    assert after == pytest.approx(before, abs=0.01)
