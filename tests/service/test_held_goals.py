"""A held threshold is part of the service's exactly-once state."""

import json

import numpy as np
import pytest
from support.simulation import logged

from stream_nb.records.messages import REQUEST, Messages, Partition

FEATURES = {"x": "gaussian"}
PRECISION = {"find": "bad", "precision": 0.7}


def records(count, first=0):
    """One a minute, of which a tenth are bad and have a larger `x`."""
    random = np.random.default_rng(first)
    return [
        {
            "id": first + n,
            "time": 1_600_000_000 + 60 * (first + n),
            "x": random.normal() + 2 * bad,
            "label": "bad" if bad else "ok",
        }
        for n, bad in enumerate((random.random(count) < 0.1).tolist())
    ]


def without_labels(rows):
    return [{key: row[key] for key in ("id", "time", "x")} for row in rows]


def stored_threshold(service):
    return service.stored().current()[0].threshold


@pytest.mark.parametrize("goal", [PRECISION, {"find": "bad", "alerts": "50/d"}], ids=str)
def test_restarts_and_kills_change_no_threshold(simulate, goal):
    def serve(interrupted):
        service = simulate(FEATURES, goal=goal, record={"time": "time"})
        worker = service.start()
        for part, end in enumerate(("kill", "stop", "kill", "kill")):
            service.send(records(555, 555 * part))
            if interrupted:
                getattr(worker, end)()
                worker = service.start()
        return service.predictions()

    steady = serve(False)
    assert len({each["threshold"] for each in steady}) > 3
    for each in steady:
        flagged = each["probabilities"].get("bad", 0) > each["threshold"]
        assert flagged == (each["prediction"] == "bad")
    assert serve(True) == steady


def test_an_older_model_does_not_spend_the_budget_of_the_time_since(simulate):
    service = simulate(FEATURES, goal={"find": "bad", "alerts": "200/d"}, record={"time": "time"})
    service.start()
    service.send(records(8000))
    backup, learned_to = service.stored().current()
    service.send(records(1300, 8000))
    service.stored().replace(backup, "import", learned_to)
    service.send(records(720, 9300))
    alerts = sum(each["prediction"] == "bad" for each in service.predictions()[9300:])
    assert alerts == pytest.approx(100, rel=0.25)


def test_three_workers_hold_a_precision_on_late_labels_through_a_kill(simulate):
    service = simulate(FEATURES, partitions=3, goal=PRECISION, labels={"wait": "1d"})
    workers = [service.start() for _ in range(3)]
    rows = records(12_000)
    for start in range(0, len(rows), 400):
        labels = [
            {"id": row["id"], "label": row["label"]} for row in rows[max(start - 400, 0) : start]
        ]
        sent = without_labels(rows[start : start + 400]) + labels
        service.send(sent, keys=[str(row["id"]) for row in sent], partition=None)
        service.wait(1)
        if start == 6000:
            workers.pop().kill()
            workers.append(service.start())
    flagged = [p["id"] for p in service.predictions() if p["prediction"] == "bad"]
    right = [rows[id]["label"] == "bad" for id in flagged if id >= 6000]
    assert len(right) > 300
    assert np.mean(right) == pytest.approx(0.7, abs=0.05)
    stored = stored_threshold(service)
    for worker in workers:
        assert worker.metric("threshold") == pytest.approx(stored.value, abs=0.05)
        assert worker.metric("goal_state", "holding") == worker.metric("goal_state") == 1


def test_a_worker_without_records_follows_its_peer_s_threshold(simulate):
    service = simulate(FEATURES, partitions=2, goal={"find": "bad", "alerts": "5%"})
    workers = [service.start(), service.start()]
    service.send(records(200), partition=0)
    service.send(without_labels(records(2000, 200)), partition=0)
    service.wait(2)
    first, second = (worker.metric("threshold") for worker in workers)
    assert first == second == stored_threshold(service).value < 1


def test_the_goal_of_a_stored_model_can_be_added_changed_and_removed(simulate):
    service = simulate(FEATURES)
    worker = service.start()
    service.send(records(1000))
    assert "threshold" not in service.predictions()[-1]
    assert not worker.series("threshold")
    worker.stop()
    service.configure(goal=PRECISION)
    with logged() as entries:
        worker = service.start()
        service.send(records(2000, 1000))
        service.wait(61, in_steps_of=61)
    said = [entry["event"] for entry in entries if "70% precision" in entry["event"]]
    assert [text.split(" 70%")[0] for text in said] == ["Not yet holding", "Holding"]
    before = worker.metric("threshold")
    worker.stop()
    service.configure(goal={"precision": None, "recall": 0.95})
    worker = service.start()
    assert worker.metric("goal_state", "holding") == 1
    assert worker.metric("threshold") < before
    worker.stop()
    service.configure(goal={"recall": None})
    service.start()
    service.send(records(1, 3000))
    assert "threshold" not in service.predictions()[-1]


def test_requests_carry_the_threshold_and_spend_no_budget(simulate):
    service = simulate(FEATURES, goal={"find": "bad", "alerts": "5%"}, http={"predict": True})
    worker = service.start()
    service.send(records(500))
    service.wait(1)
    service.send(without_labels(records(1000, 500)))
    service.wait(2)
    zeros = [0] * 500
    request = Messages.of(Partition("", REQUEST), zeros, zeros, [None] * 500, [b'{"x": 5}'] * 500)
    (answers,) = worker.committed.pipeline.predict(request).predictions
    assert {json.loads(each)["threshold"] for each in answers.values} == {
        worker.metric("threshold")
    }


def test_a_moving_threshold_raises_no_drift_alarm_of_its_own(simulate):
    def serve(**sections):
        service = simulate(FEATURES, **sections)
        worker = service.start()
        service.send(records(15))
        service.send(without_labels(records(6000, 15)))
        service.send(records(6000, 6015))
        answered = [each["prediction"] is not None for each in service.predictions()]
        return answered, worker.series("drift_events_total")

    answered, alarms = serve(goal={"accuracy": 0.97})
    assert not any(answered[:6000])
    assert np.mean(answered[-3000:]) > 0.5
    assert alarms == serve()[1]
