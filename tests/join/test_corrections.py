"""`on_conflict = "latest"`, in a service and in a replay."""

import json
import time

import pytest
from support.late_streams import HOUR, START
from support.service import run_command

from stream_nb.join.clock import BURST

SIZE = {"size": "gaussian"}
RISK = {"derive": "label_share", "of": "fraud", "by": "terminal", "half_life": 1}


def latest(topic, **more):
    sources = [{"topic": topic}]
    return {"wait": "1h", "otherwise": "ok", "on_conflict": "latest", "sources": sources} | more


@pytest.fixture
def correcting(simulate):
    def make(features=SIZE, **labels):
        service = simulate(features, labels=latest("labels", **labels))
        service.cluster.create_topic("labels", 1, {})
        return service

    return make


def outcomes(worker):
    return {outcome: n for (outcome,), n in worker.series("late_labels_total").items() if n}


def test_only_a_keyed_tombstone_on_a_label_source_takes_a_label_back(correcting):
    service = correcting(wait="10s", sources=[{"topic": "labels", "value": "fraud"}])
    service.configure(record={"time": "at"})
    worker = service.start()
    service.send([{"id": id, "size": 1, "at": START} for id in (1, 2)])
    service.send([{}, {}], "labels", keys=["1", "2"])
    service.send([None], keys=["2"])
    service.send([None] * 3, "labels", keys=["1", None, "2" * 2000])
    service.wait(20)
    assert outcomes(worker) == {"joined": 2, "retracted": 1}
    assert worker.metric("records_total", "tombstone") == 2
    assert [dict(m.headers)["reason"] for m in service.dead_letters()] == [b"too_large"]
    assert service.model()["class_counts"] == {"fraud": 1, "ok": 1}


def test_a_restart_keeps_which_label_is_the_latest(correcting):
    service = correcting(wait="60s")
    worker, now = service.start(), round(service.clock.now * 1000)
    service.send([{"id": id, "size": 1} for id in (1, 2)])
    service.send([{"id": 1, "label": "fraud"}], "labels")
    service.wait(1)
    service.send([None, None], "labels", keys=["1", "2"])
    worker.kill()
    worker = service.start()
    service.send([{"id": id, "label": "fraud"} for id in (1, 2)], "labels", timestamp=now + 500)
    service.wait(80)
    assert outcomes(worker) == {"ignored": 2, "assumed": 1}
    assert service.model()["class_counts"] == {"ok": 2}


def test_a_label_that_was_taken_back_can_be_given_again_under_first(correcting):
    service = correcting(wait="60s")
    worker = service.start()
    service.send([{"id": 1, "size": 1}])
    service.send([{"label": "fraud"}, None], "labels", keys=["1", "1"])
    worker.stop()
    service.configure(labels={"on_conflict": "first"})
    worker = service.start()
    service.send([{"label": "theft"}, {"label": "fraud"}, None], "labels", keys=["1"] * 3)
    service.wait(80)
    assert outcomes(worker) == {"corrected": 1, "conflict": 1}
    assert service.model()["class_counts"] == {"theft": 1}


def test_a_reversal_lowers_the_label_share_once(correcting):
    service = correcting({"risk": RISK}, wait="20s")
    service.start()
    service.send([{"id": 1, "terminal": "t"}])

    def share_seen_by(probe):
        """A labelled record is learned at once, with the share that it met."""
        service.send([{"terminal": "t", "label": probe}])
        return service.model()["features"]["risk"]["classes"][probe]["mean"]

    def share(*frauds):
        weights = [0.5**age for age in range(len(frauds))][::-1]
        return sum(w * f for w, f in zip(weights, frauds, strict=True)) / sum(weights)

    service.send([{"id": 1, "label": "fraud"}], "labels")
    assert share_seen_by("a") == 1
    service.send([None, None], "labels", keys=["1", "1"])
    assert share_seen_by("b") == pytest.approx(share(1, 0, 0))  # the probe's own label counts too
    service.wait(40)
    assert service.model()["class_counts"] == {"a": 1, "b": 1, "ok": 1}
    assert share_seen_by("c") == pytest.approx(share(1, 0, 0, 0))


def test_a_replay_of_a_file_corrects_labels_and_rejects_what_comes_too_late(tmp_path):
    timed = [(minute * 60_000, {"id": minute, "size": minute % 7}) for minute in range(200)]
    timed += [(HOUR // 2, {"id": id, "label": "fraud"}) for id in (1, 2, 3)]
    timed += [(HOUR, {"id": 1, "label": "ok"}), (HOUR * 5 // 4, {"id": 2, "label": "ok"})]
    timed.sort(key=lambda pair: pair[0])
    data, config = tmp_path / "history.jsonl", tmp_path / "history.toml"
    data.write_text("".join(json.dumps(r | {"at": START + t}) + "\n" for t, r in timed))
    config.write_text(
        'name = "m"\n[features]\nsize = "gaussian"\n'
        '[labels]\nwait = "1h"\notherwise = "ok"\non_conflict = "latest"\n'
    )
    results = json.loads(run_command("replay", data, "-c", config, "--time", "at", "--json").stdout)
    counts = [results["late_labels"][outcome] for outcome in ("joined", "corrected", "conflict")]
    assert counts == [3, 1, 1]
    assert results["rejections"] == {"conflicting_label": 1}
    assert results["classes"]["fraud"]["support"] == 2


def test_corrections_outlive_a_crash_on_kafka_and_a_replay_agrees(make_service):
    service = make_service(SIZE, partitions=2, model={"mode": None})
    topic = f"{service.input}-labels"
    service.topics.create(topic, 2)
    service.configure(labels=latest(topic))
    worker = service.start()
    worker.ready()
    now = round(time.time() * 1000)

    def send_labels(minutes_ago, ids, value):
        service.topics.send(topic, [value] * len(ids), ids, timestamp=now - minutes_ago * 60_000)

    send_labels(40, [*"0123"], {"label": "fraud"})
    send_labels(30, ["0"], None)
    # They are due in 20 seconds.
    service.send([{"id": id, "size": id} for id in range(5)], timestamp=now - HOUR + 20_000)
    worker.reaches("waiting_records", 5, kind="event").kill()

    send_labels(20, ["1"], {"label": "theft"})
    send_labels(10, ["2"], None)
    worker = service.start().reaches("model_version", 5)
    assert service.model()["class_counts"] == {"ok": 3, "theft": 1, "fraud": 1}
    service.topics.send(topic, [None], ["3"])
    worker.reaches("late_labels_total", 1, outcome="conflict")
    (letter,) = service.dead_letters()
    assert (letter.key(), letter.value()) == (b"3", b"")
    assert b"too late to take that back" in dict(letter.headers())["error"]

    # A replay has no wall clock: only records can show it that the wait is over.
    later = [{"id": id, "size": 1} for id in range(5, BURST + 10)]
    service.send(later, ["one partition"] * len(later))
    replayed = run_command("replay", f"kafka:{service.input},{topic}", "-c", service.path, "--json")
    results = json.loads(replayed.stdout)
    supports = {name: scores["support"] for name, scores in results["classes"].items()}
    assert supports == {"ok": 3, "theft": 1, "fraud": 1}
    assert results["rejections"] == {"conflicting_label": 1}
