"""Any worker's page shows every worker."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from support.streams import mixed_records

from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.live_page.exchange import KEY, REPORT, ReportExchange
from stream_nb.consumers.live_page.live import LiveView
from stream_nb.consumers.live_page.service import MAX_PEERS, Peers

pytestmark = pytest.mark.usefixtures("turning")

GOLDEN = Path(__file__).parents[1] / "golden/worker-report-v1.bin"
STORE = Partition("m.snapshots", 2)


class Reporting:
    def __init__(self, service, name):
        self.worker = service.start()
        self.view = LiveView(self.worker.monitor)
        self.view.name = name
        self.view.expect(None)
        self.exchange = ReportExchange(service.cluster, service.config, self.view, service.clock)

    def page(self):
        return json.loads(self.view.json())

    @property
    def headlines(self):
        return [finding["headline"] for finding in self.page()["findings"]]

    @property
    def rows(self):
        return {row["name"]: row["partitions"] for row in self.page()["workers"]}


def exchange(service, *workers, seconds=8):
    for _ in range(seconds // 2):
        service.wait(2)
        for worker in workers:
            worker.view.sample()
            worker.exchange.turn()


def reports(service):
    return [message for message in service.cluster.read(STORE.topic) if message.key == KEY]


@pytest.fixture
def pair(simulate):
    service = simulate(partitions=2)
    a, b = Reporting(service, "a"), Reporting(service, "b")
    for partition in (0, 1):
        service.send(mixed_records(300, seed=partition), partition=partition)
    service.wait(2)
    return service, a, b


def test_one_worker_s_rejections_lead_every_page(pair):
    service, a, b = pair
    assert a.headlines == ["Part of the service is unknown"]
    assert a.page()["totals"]["lag"] is None
    exchange(service, a, b)
    assert a.headlines == b.headlines == ["Healthy"]
    assert a.rows == b.rows == {"a": [["in", 0]], "b": [["in", 1]]}

    service.send([b"{"] * 300, partition=1)
    exchange(service, a, b, seconds=4)
    for page in (a.page(), b.page()):
        finding, totals = page["findings"][0], page["totals"]
        assert (finding["headline"], finding["workers"]) == ("Records are rejected", ["b"])
        assert (totals["records"], totals["rejected"], totals["lag"]) == (900, 300, 0)
        scores = [row["headline"]["value"] for row in page["workers"]]
        assert min(scores) < totals["headline"]["value"] < max(scores)


def test_a_silent_worker_is_named_and_then_forgotten(pair):
    service, a, b = pair
    exchange(service, a, b)
    exchange(service, a, seconds=24)
    finding = a.page()["findings"][0]
    assert (finding["headline"], finding["workers"]) == ("A worker has stopped reporting", ["b"])
    assert a.page()["totals"]["lag"] is None
    exchange(service, a, seconds=300)
    assert a.page()["silent"] == []
    assert "on 1 partition yet" in a.page()["findings"][0]["cause"]


def test_a_dead_worker_goes_once_its_partitions_are_taken(pair):
    service, a, b = pair
    exchange(service, a, b)
    b.worker.kill()
    service.wait(2)
    assert a.rows == {"a": [["in", 0], ["in", 1]]}
    assert a.headlines == ["Healthy"]


def test_the_service_is_idle_only_when_every_worker_is(pair):
    service, a, b = pair
    service.clock.now += 400
    service.send(mixed_records(10), partition=1)
    last = service.clock.now
    exchange(service, a, b)
    assert a.headlines == ["Healthy"]
    assert a.page()["workers"][0]["findings"][0]["headline"] == "No traffic"
    service.clock.now += 400
    exchange(service, a, b)
    assert [(f["headline"], f["since"]) for f in a.page()["findings"]] == [("No traffic", last)]


def test_a_lone_worker_writes_nothing_until_a_standby_speaks(simulate):
    service = simulate()
    a = Reporting(service, "a")
    service.send(mixed_records(300))
    exchange(service, a)
    assert (a.headlines, reports(service)) == (["Healthy"], [])
    b = Reporting(service, "b")
    exchange(service, a, b)
    assert b.rows == {"a": [["in", 0]], "b": []}
    assert b.headlines == ["Healthy"]
    assert b.page()["workers"][0]["findings"][0]["headline"] == "Standing by"
    assert max(len(message.value) for message in reports(service)) < 1000


def test_damaged_and_newer_reports_are_skipped(pair):
    service, a, b = pair
    exchange(service, a, b)
    sealed = GOLDEN.read_bytes()
    bad = [sealed[:-1], sealed[:4] + b"\2\0" + sealed[6:], None]
    service.cluster.produce(STORE.topic, bad, [KEY] * 3, STORE.number)
    exchange(service, a, b)
    assert set(a.rows) == {"a", "b"}


def test_a_recreated_topic_ends_the_connection(pair):
    service, a, _ = pair
    service.cluster.recreate_topic(STORE.topic, 3)
    with pytest.raises(KafkaTroubleError, match="recreated"):
        a.exchange.turn()


def test_reports_do_not_bury_an_idle_service_s_drift_references(pair):
    service, *_ = pair
    service.wait(20)
    before = service.cluster.read(STORE.topic)
    service.wait(3600, in_steps_of=600)
    keys = {
        m.key for m in service.cluster.read(STORE.topic) if m.partition == 2 and m not in before
    }
    assert len(keys) == 2


def test_the_golden_report_opens_and_peers_are_capped():
    report = REPORT.open(GOLDEN.read_bytes())
    assert (report.name, report.partitions, report.rejected) == ("b", [("in", 1)], 300)
    assert report.findings[0].headline == "Records are rejected"
    peers = Peers()
    for number in range(2 * MAX_PEERS):
        peers.hear(replace(report, id=str(number), partitions=[]), 0)
    assert len(peers.service(report, 0).reporting) == 1 + MAX_PEERS


@pytest.mark.parametrize("client", ["kafka-python", "confluent"])
def test_on_kafka_each_page_shows_both_workers_until_one_is_killed(make_service, client):
    service = make_service(partitions=2, kafka={"client": client})
    workers = [service.start(), service.start()]

    def page(worker):
        return json.loads(worker.get("/live.json")[1])

    def partitions(worker):
        return sorted(
            [number for _, number in row["partitions"]] for row in page(worker)["workers"]
        )

    for worker in workers:
        worker.wait_until(lambda w=worker: partitions(w) == [[0], [1]], "both rows")
    service.send(mixed_records(300), partition=0)
    service.send([b"{"] * 300, partition=1)
    for worker in workers:
        worker.wait_until(lambda w=worker: page(w)["totals"]["records"] == 600, "the totals")
        assert page(worker)["findings"][0]["headline"] == "Every record is rejected"
    workers[1].kill()
    workers[0].wait_until(lambda: partitions(workers[0]) == [[0, 1]], "the takeover")
    workers[0].stop()
