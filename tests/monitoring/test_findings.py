import json
from collections import Counter
from threading import Event

import pytest
from support.monitored import Monitored
from support.streams import FEATURES, mixed_records

from stream_nb.consumers.dev.ports import free_port
from stream_nb.consumers.kafka.port import KafkaTroubleError, Partition
from stream_nb.consumers.live_page.live import LiveView
from stream_nb.consumers.metrics.health import Health
from stream_nb.consumers.worker import recovery
from stream_nb.drift.alarm import Alarm

pytestmark = pytest.mark.usefixtures("turning")

INPUT = Partition("in", 0)


class Page:
    """What the page is given."""

    def __init__(self, monitor):
        self.view = LiveView(monitor)

    def read(self):
        return json.loads(self.view.json())

    @property
    def headlines(self):
        return [finding["headline"] for finding in self.read()["findings"]]

    @property
    def gravest(self):
        return self.read()["findings"][0]

    @property
    def sentences(self):
        return {basis["basis"]: basis["sentence"] for basis in self.read()["bases"]}


class Watched(Monitored, Page):
    def __init__(self, **options):
        Monitored.__init__(self, FEATURES, **options)
        Page.__init__(self, self.monitor)
        self.monitor.health.ready = True
        self.monitor.lag({INPUT: 0})

    def wait(self, seconds, each_second=()):
        for _ in range(seconds):
            if each_second:
                self.step(each_second)
            self.view.sample()
            self.now += 1


@pytest.fixture
def worker():
    healthy = Watched(joining=True)
    healthy.wait(1, mixed_records(500))
    assert healthy.headlines == ["Healthy"]
    return healthy


def test_rejections_warn_by_reason_until_good_records_have_followed(worker):
    worker.wait(70, mixed_records(20))
    began = worker.now
    worker.wait(70, [b"{"] * 30 + [b"[]"] * 10)
    gravest = worker.gravest
    assert (gravest["level"], gravest["headline"]) == ("warning", "Every record is rejected")
    assert gravest["cause"].endswith(
        "2,360 records: 1,770 invalid_json, 590 not_an_object."
        " They are in the topic shop.dead-letters."
    )
    assert began <= gravest["since"] <= began + 2
    worker.now += 86_400
    assert worker.headlines == ["Every record is rejected", "No traffic"]
    worker.wait(70, mixed_records(20))
    assert worker.headlines == ["Healthy"]
    assert worker.gravest["since"] > began + 86_400


def test_one_bad_record_of_a_slow_stream_is_no_warning(worker):
    for record in [*mixed_records(100), b"{"]:
        worker.now += 200
        worker.wait(1, [record])
    assert worker.headlines == ["Healthy"]


def test_an_outage_names_kafka_and_dates_from_the_last_turn(simulate, worker, monkeypatch):
    config = simulate(kafka={"bootstrap_servers": "127.0.0.1:1"}).config
    began, stop, seen = worker.now, Event(), []

    class Dying:
        def close(self):
            pass

        def partition_count(self, topic):
            worker.now += 15
            monkeypatch.setattr(Health, "silence", 15)
            seen.append(worker.gravest)
            raise KafkaTroubleError("Kafka did not answer")

    def connect(settings):
        if not seen:
            return Dying()
        monkeypatch.setattr(Health, "silence", 0)
        seen.append(worker.gravest)
        worker.now += 8
        if len(seen) == 3:
            stop.set()
        raise KafkaTroubleError("cannot connect: refused")

    monkeypatch.setattr(recovery, "connect", connect)
    worker.monitor.blocked({INPUT: (0, 0)})
    recovery.run_worker(config, worker.monitor, stop)
    assert not worker.monitor.read().series["blocked_records"]  # it can no longer tell
    assert [(gravest["headline"], gravest["since"]) for gravest in seen] == [
        ("The worker is held up", began),
        ("Starting again after a Kafka error", began),
        ("Cannot reach Kafka at 127.0.0.1:1", began),
    ]
    assert (worker.gravest["level"], "refused" in worker.gravest["cause"]) == ("down", True)
    worker.monitor.health.connected()
    worker.monitor.health.ready = True
    worker.monitor.lag({INPUT: 0})
    assert worker.headlines == ["Healthy", "Recovered from a failed Kafka call"]


def test_a_start_during_an_outage_names_kafka_before_the_worker_exits(make_service):
    address = f"127.0.0.1:{free_port()}"
    worker = make_service(bootstrap=address, partitions=0).start()

    def gravest():
        return json.loads(worker.get("/live.json")[1])["findings"][0]["headline"]

    worker.wait_until(lambda: gravest() == f"Cannot reach Kafka at {address}", "the finding")


def test_a_start_a_rebalance_and_a_stall_differ(monkeypatch):
    worker = Watched()
    worker.monitor.health.ready = False
    worker.monitor.health.connecting("kafka:9092")
    assert worker.headlines == ["Starting"]
    worker.monitor.health.connected()
    worker.wait(60, mixed_records(1))
    assert worker.headlines == ["Not serving"]
    monkeypatch.setattr(Health, "silence", 50)
    assert worker.headlines == ["The worker has stalled"]
    assert worker.gravest["since"] == worker.now - 50


def test_a_registry_outage_keeps_its_start_and_gives_its_latest_cause(worker):
    began = worker.now
    worker.monitor.registry("the registry at r:8081 answers with HTTP 503")
    worker.now += 90
    worker.monitor.registry("cannot reach the registry at r:8081: timed out")
    worker.monitor.lag({INPUT: 5000})
    assert worker.headlines == ["Waiting for Schema Registry", "The worker is behind"]
    assert worker.gravest["since"] == began
    assert "r:8081: timed out" in worker.gravest["cause"]
    worker.monitor.registry(None)
    assert worker.headlines == ["The worker is behind"]


def test_lag_warns_unless_it_is_a_second_s_traffic(worker):
    worker.wait(11, mixed_records(2000))
    worker.monitor.lag({INPUT: 1200})
    assert worker.headlines == ["Healthy"]
    worker.monitor.lag({INPUT: 29_000})
    assert worker.gravest["level"] == "warning"
    assert worker.gravest["cause"].startswith("It is 29,000 records behind: 16 s of work")


def test_the_lag_chart_counts_blocked_records(worker):
    worker.monitor.blocked({INPUT: (2000, 40)})
    worker.wait(1)
    assert worker.headlines == ["The input is blocked"]
    assert [point["lag"] for point in worker.read()["points"]] == [0, 2000]


def test_a_small_lag_warns_only_if_nothing_is_read(worker):
    worker.now += 200
    worker.monitor.lag({INPUT: 1})
    worker.wait(5)
    assert worker.headlines == ["Healthy"]
    worker.wait(30)
    assert worker.gravest["cause"] == "It is 1 record behind, and reads none."


def test_a_drift_alarm_warns_while_it_is_fresh(worker):
    worker.drift([Alarm(0, "concept", None, "the error rate", 0.1, 0.5)], {})
    raised = worker.now
    worker.now += 800
    worker.step(mixed_records(10))
    assert worker.gravest["cause"] == "The error rate rose from 10.0% to 50.0%."
    assert (worker.gravest["level"], worker.gravest["since"]) == ("warning", raised)
    worker.now += 100
    assert worker.headlines == ["Healthy"]


def test_after_a_restart_the_page_speaks_of_this_process(simulate):
    service = simulate()
    first = service.start()
    service.send(mixed_records(300, labelled=1))
    first.stop()
    service.wait(60)
    page = Page(service.start().monitor)
    assert (page.read()["started"], page.read()["model_version"]) == (service.clock.now, 300)
    assert page.sentences == {"on_arrival": "No label has been read since this worker started."}
    assert page.headlines == ["No traffic"]


def test_each_basis_stands_apart_and_a_handful_is_not_judged(worker):
    worker.score_late([{"size": 1, "label": "never seen"}])
    on_arrival, as_served = worker.read()["bases"]
    assert on_arrival["sentence"].endswith("beats both baselines.")
    assert (as_served["headline"]["labels"], as_served["headline"]["value"]) == (1, None)
    assert worker.headlines == ["Healthy"]
    worker.score_late(mixed_records(99, seed=1, labelled=1))
    assert list(worker.sentences) == ["as_served", "on_arrival"]
    assert worker.sentences["as_served"].count("beats guessing the majority class")


def test_a_tiny_lead_is_no_win_and_a_clear_loss_warns():
    level = Watched()
    level.step([{"size": 1, "label": "aab"[n % 3]} for n in range(1200)])
    assert "does NOT beat guessing the majority class" in level.sentences["on_arrival"]
    assert level.headlines == ["Healthy", "The model is no better than guessing"]
    misled = Watched()
    misled.step([{"colour": label, "label": label} for label in "aab" * 2000])
    misled.step([{"colour": "b", "label": "a"}] * 1000)
    assert misled.headlines == ["The model is worse than guessing"]
    shy = Watched(abstain_below=0.99)
    shy.step([{"size": 1, "label": "aab"[n % 3]} for n in range(300)])
    assert shy.headlines == ["The model gives next to no answers"]


def test_labels_that_match_no_event_warn_before_and_after_their_wait(simulate):
    service = simulate(labels={"wait": "60s"})
    page = Page(service.start().monitor)
    service.send(mixed_records(300, labelled=0))
    service.send([{"id": f"other-{number}", "label": "a"} for number in range(300)])
    for seconds, fate in ((2, "still waiting for an event"), (80, "given up after labels.wait")):
        service.wait(seconds)
        assert page.headlines == ["Labels match no event", "Cannot predict yet"]
        assert page.gravest["cause"].startswith(f"300 labels {fate}.")
        assert page.sentences["as_served"] == "Nothing is scored yet: 300 labels matched no event."


@pytest.mark.parametrize("otherwise", [None, "b"])
def test_labels_that_match_do_not_warn(simulate, otherwise):
    service = simulate(labels={"wait": "1h", "otherwise": otherwise})
    page = Page(service.start().monitor)
    service.send(mixed_records(300, labelled=0))
    service.send([{"id": number, "label": "a"} for number in range(1, 305)])
    service.wait(2)
    assert "Labels match no event" not in page.headlines


def test_stopped_traffic_dates_from_the_last_record_not_the_last_commit(worker):
    last = worker.now - 1
    worker.now += 3 * 86_400
    worker.report()
    assert (worker.headlines, worker.gravest["since"]) == (["No traffic"], last)


def test_skipped_changes_are_named_and_hide_no_rejections():
    worker = Watched()
    worker.report(counts=Counter(delete=1, idle_update=300))
    assert worker.headlines == ["Every record is skipped"]
    assert "1 delete, 300 idle updates" in worker.gravest["cause"]
    assert "(1 delete, 300 idle updates skipped)" in worker.sentences["on_arrival"]
    worker.step(mixed_records(10))
    assert worker.headlines == ["Healthy", "Most records are skipped"]
    worker.step([b"{"] * 5)
    assert worker.gravest["headline"] == "Records are rejected"


@pytest.mark.parametrize(
    ("cap", "effect"),
    [("classes", "not learned"), ("categories", "no evidence"), ("tokens", "no evidence")],
)
def test_a_cap_is_named_with_what_follows(simulate, cap, effect):
    service = simulate(model={f"max_{cap}": 2, "mode": "classic"})
    page = Page(service.start().monitor)
    service.send(mixed_records(50))
    assert page.gravest["headline"] == f"model.max_{cap} is reached"
    assert effect in page.gravest["cause"]


def test_evictions_warn_while_they_go_on(simulate):
    service = simulate(labels={"wait": "1h", "max_waiting": 10})
    page = Page(service.start().monitor)
    service.send(mixed_records(50, labelled=0))
    service.wait(2)
    assert page.headlines == ["labels.max_waiting was reached", "Cannot predict yet"]
    service.wait(61)
    assert page.headlines == ["Cannot predict yet", "labels.max_waiting was reached"]


def test_throttling_is_named_before_the_lag_that_it_causes(worker):
    worker.monitor.throttled(12)
    worker.monitor.lag({INPUT: 50_000})
    worker.wait(2, mixed_records(20))
    assert worker.headlines == ["A Kafka quota is throttling this worker", "The worker is behind"]
    assert "held writes back for 12 s" in worker.gravest["cause"]
    worker.monitor.lag({INPUT: 0})
    worker.wait(70, mixed_records(20))
    assert worker.headlines == ["Healthy"]


def test_an_unknown_lag_is_neither_healthy_nor_a_lack_of_partitions(worker):
    worker.monitor.health.ready = False
    worker.monitor.lag({})
    worker.monitor.health.ready = True
    assert (worker.headlines, worker.read()["totals"]["lag"]) == (["Joining"], None)
    worker.monitor.lag({})
    assert worker.headlines == ["Standing by"]
    worker.monitor.health.ready = True  # a new assignment, of which the old lag says nothing
    assert worker.headlines == ["Joining"]


def test_a_dead_input_outranks_a_drift_alarm(worker):
    worker.drift([Alarm(0, "feature", "size", "the median of 'size'", 1, 2, "value")], {})
    worker.now += 400
    assert worker.headlines == ["No traffic", "Drift alarm: an input changed"]


def test_alarms_are_counted_past_the_fifty_that_are_listed(worker):
    began = worker.now
    worker.drift([Alarm(0, "concept", None, "the error rate", 0.1, 0.5)], {})
    for _ in range(70):
        worker.drift([Alarm(0, "feature", "size", "the median of 'size'", 1, 2, "value")], {})
        worker.now += 1
    concept, feature = worker.read()["findings"]
    assert concept["headline"] == "Drift alarm: errors rose"
    assert feature["cause"].endswith("That is the latest of 70 alarms.")
    assert (feature["since"], worker.read()["workers"][0]["alarms"]) == (began, 71)


def test_a_model_that_awaits_its_first_assumed_labels_says_until_when(simulate):
    service = simulate(labels={"wait": "14d", "otherwise": "b"})
    service.start()
    first = service.clock.now
    service.send(mixed_records(300, labelled=0))
    service.send([{"id": number, "label": "a"} for number in range(30)])
    service.wait(100, in_steps_of=50)
    service.workers[0].stop()
    page = Page(service.start().monitor)
    service.send(mixed_records(10, labelled=0, first_id=300))
    service.wait(2)
    assert (page.headlines, page.gravest["until"]) == (["Cannot predict yet"], first + 14 * 86_400)
    service.clock.now += 14 * 86_400 - 50
    service.wait(10)
    assert "Cannot predict yet" not in page.headlines
    late = page.read()["late_labels"]
    assert (late["scored"], late["outcomes"]["assumed"]) == (300, 270)
