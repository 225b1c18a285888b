"""A backlog is read in time order, and a live record never waits."""

import json
import tomllib
from datetime import datetime

import numpy as np
import pytest
from sklearn.metrics import average_precision_score
from support.prometheus import CONFIGS
from support.simulation import logged
from support.streams import as_messages
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.dev.payments import COLUMNS, payments
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.pipeline import Pipeline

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
    own = [p.number for p in working._session._assignment.partitions if p.topic == "in"]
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


@pytest.fixture
def unlabelled(simulate):
    """A service without `[labels]`."""
    service = simulate(FEATURES, partitions=6, record={"time": "time"})
    service.clock.now = 1_800_000_000.0
    return service


def send(service, days):
    """As `stream-nb send` does by default: stamped with the present, in runs to a partition."""
    rows = [dict(zip(COLUMNS, row, strict=True)) for row in payments(range(days), seed=1)]
    for start in range(0, len(rows), 50):
        service.cluster.produce("in", rows[start : start + 50], partition=start // 50 % 6)
    return rows


def average_precision(rows, predictions):
    fraud = {p["id"]: p["probabilities"].get("fraud", 0) for p in predictions}
    assert len(predictions) == len(fraud) == len(rows)
    return average_precision_score(
        [row["label"] == "fraud" for row in rows], [fraud[row["id"]] for row in rows]
    )


def in_file_order(service, rows):
    """The predictions of a replay."""
    config = service.config
    model = DecidingModel(Model(config.feature_schema, config.model), config.decisions)
    result = Pipeline(config.decoder(), model).process(as_messages(rows), 1_800_000_000_000)
    return [json.loads(value) for part in result.predictions for value in part.values]


@pytest.mark.parametrize(("workers", "started_first"), [(1, True), (3, False), (2, True)])
def test_a_backlog_that_was_sent_just_now_scores_as_in_a_replay(unlabelled, workers, started_first):
    service = unlabelled
    rows = [] if started_first else send(service, days=10)
    for _ in range(workers):
        service.start(settle=False)
    if started_first:
        run(service, 30)
        rows = send(service, days=10)
    run(service, 150)
    replayed = average_precision(rows, in_file_order(service, rows))
    assert average_precision(rows, service.predictions()) == pytest.approx(replayed, abs=0.03)
    # The one true change: frauds grow commoner over these days, and a replay says so too.
    for alarm in service.cluster.read("m.drift"):
        assert "predictions of 'fraud' rose" in json.loads(alarm.value)["message"]


def test_a_backlog_goes_by_its_records_times_with_late_labels_too(unlabelled):
    service = unlabelled
    service.configure(labels={"wait": "2d"})
    rows = send(service, days=4)
    service.start(settle=False)
    run(service, 150)
    learned_before = {p["id"]: p["model_version"] for p in service.predictions()}
    assert max(abs(learned_before[row["id"]] - n) for n, row in enumerate(rows)) < 10


def test_a_new_record_with_an_old_time_does_not_wait_where_there_is_no_backlog(unlabelled):
    service = unlabelled
    working, _slow = service.start(), service.start()
    service.wait(2)
    own = [p.number for p in working._session._assignment.partitions]
    for partition in range(6):
        record = {"id": partition, "time": "2020-01-01", "amount": 1}
        service.cluster.produce("in", [record], partition=partition)
    run(service, 1, [working])
    assert sorted(p["id"] for p in service.predictions()) == own


def test_a_live_record_passes_the_backlog_of_other_partitions(unlabelled):
    service = unlabelled
    old = [{"id": n, "time": 1_700_000_000 + n, "amount": 1} for n in range(20_000)]
    service.cluster.produce("in", old, partition=5)
    working, _stuck = service.start(settle=False), service.start(settle=False)
    run(service, 3)
    live = {"id": "live", "time": service.clock.now, "amount": 1}
    service.cluster.produce("in", [live], partition=0)
    run(service, 1, [working])
    served = [p["id"] for p in service.predictions()]
    assert "live" in served
    assert len(served) < len(old)


def test_a_sent_file_is_served_and_replayed_in_time_order_on_kafka(make_service, tmp_path):
    service = make_service(FEATURES, partitions=6, record={"time": "time"})
    file = tmp_path / "payments.csv"
    file.write_text(CliRunner().invoke(app, ["sample", "--days", "5"]).stdout)

    def command(*words):
        result = CliRunner().invoke(app, [*map(str, words), "-c", str(service.path)])
        assert result.exit_code == 0, result.output

    def replayed(source):
        command("replay", source, "--predictions", tmp_path / "out.jsonl")
        return list(map(json.loads, (tmp_path / "out.jsonl").read_text().splitlines()))

    command("send", file, "--topic", service.input, "--key", "card")
    service.start().reaches("records_total", 5 * A_DAY)
    places = {p["id"]: n for n, p in enumerate(replayed(file))}
    for predictions in (service.predictions(), replayed(f"kafka:{service.input}")):
        assert len(predictions) == len(places)
        # Only records of the same second may change places.
        assert max(abs(p["model_version"] - places[p["id"]]) for p in predictions) < 4
