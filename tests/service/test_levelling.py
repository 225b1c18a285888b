"""A backlog of events and chargebacks is read level in record time."""

import tomllib
from datetime import datetime

import numpy as np
import pytest
from support.prometheus import CONFIGS
from support.simulation import logged

from stream_nb.consumers.dev.payments import COLUMNS, payments

DAY, A_DAY = 86_400_000, 2000
FEATURES = tomllib.loads((CONFIGS / "payments.toml").read_text())["features"]


@pytest.fixture
def service(simulate):
    sources = [{"topic": "chargebacks", "value": "fraud"}]
    labels = {"wait": "49h", "otherwise": "ok", "sources": sources}
    service = simulate(FEATURES, partitions=4, record={"time": "time"}, labels=labels)
    service.cluster.create_topic("chargebacks", 1, {})
    service.clock.now = 1_800_000_000.0
    return service


def produce(service, days):
    """Each fraud's chargeback comes two days after it. Returns whether each payment is one."""
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(days), seed=1)]
    frauds = np.array([row.pop("label") == "fraud" for row in rows])
    for n, row in enumerate(rows):
        time = round(datetime.fromisoformat(row["time"]).timestamp() * 1000)
        service.cluster.produce("in", [row | {"id": n}], partition=n % 4, timestamp=time)
        if frauds[n]:
            service.cluster.produce("chargebacks", [{"id": n}], timestamp=time + 2 * DAY)
    return frauds


def run(service, turns, workers=None):
    for _ in range(turns):
        service.clock.now += 0.1
        for worker in workers or service.workers:
            worker.turn()


@pytest.mark.parametrize("crash", [False, True])
def test_a_backlog_is_predicted_with_the_labels_of_its_time_and_learned_once(service, crash):
    frauds = produce(service, days=7)
    for _ in range(3):
        service.start(settle=False)
    run(service, 25)
    assert 0 < len(service.predictions()) < len(frauds)
    if crash:
        service.workers.pop().kill()
        service.cluster.evict("m")
    run(service, 400)

    served = sorted((p["id"], p["model_version"]) for p in service.predictions())
    ids, versions = np.array(served).T
    assert ids.tolist() == list(range(len(frauds)))
    days_late = ((ids - versions) / A_DAY)[3 * A_DAY :]
    assert days_late.min() > 1.9
    assert np.median(days_late) < 2.5
    assert service.model()["class_counts"] == {"fraud": frauds.sum(), "ok": (~frauds).sum()}


def test_a_live_record_never_waits_and_an_old_one_waits_a_minute_for_a_stuck_peer(service):
    working, _stuck = service.start(), service.start()
    own = [p.number for p in working._session._partitions if p.topic == "in"]
    now = round(service.clock.now * 1000)
    for partition in range(4):
        time = now if partition == own[0] else now - 9 * DAY
        record = {"id": partition, "amount": 1}
        service.cluster.produce("in", [record], partition=partition, timestamp=time)
    run(service, 1, [working])
    assert [p["id"] for p in service.predictions()] == own[:1]
    run(service, 500, [working])
    assert len(service.predictions()) == 1
    with logged() as entries:
        run(service, 150, [working])
    assert sorted(p["id"] for p in service.predictions()) == own
    assert [e["log_level"] for e in entries if "not moving" in e["event"]] == ["warning"]
