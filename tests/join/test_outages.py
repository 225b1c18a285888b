"""With `otherwise`, silence means innocence only while labels flow."""

import json
import random
from collections import Counter
from contextlib import closing

import pytest
from support.join_rules import Event, Label, as_found, pack
from support.late_streams import HOUR, START
from support.simulation import logged
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.join import outages
from stream_nb.join.clock import FOREVER
from stream_nb.join.horizon import ExpiryLimit
from stream_nb.join.joiner import JoinResult
from stream_nb.join.late_join import LateJoin
from stream_nb.join.partition import JoinSettings
from stream_nb.join.slots import NO_SLOTS

WAIT = 100_000
ORIGIN = ("labels", 0, 0, None, b"{}")


def stream(waits, per_wait, is_fraud, delivery):
    """Events and labels in time order. `delivery` gives a label's time, or None if it is lost."""
    items = []
    for number in range(waits * per_wait):
        time = number * WAIT // per_wait
        fraud = is_fraud(time)
        items.append(Event(str(number), time, 1, b"fraud" if fraud else b"ok"))
        if fraud and (sent := delivery(time)) is not None:
            items.append(Label(str(number), sent, sent, "fraud", ORIGIN))
    return sorted(items, key=lambda item: item.time)


def run(items, correcting=False):
    """Return the counts of (truth, learned as), of unlearned events, and whether it warned."""
    result, warned = JoinResult(), False
    settings = JoinSettings("join", 1, WAIT, "ok", 10**6, None, False, FOREVER, correcting)
    settings = settings._replace(unknown=("blocked",))
    with closing(LateJoin(settings)) as join:
        owned = join.own(0)
        for start in range(0, len(items), 100):
            step = items[start : start + 100]
            owned.meet(pack(step), 0, FOREVER, result)
            join.allow_expiry({owned.inbox: ExpiryLimit(step[-1].time, FOREVER)}, step[-1].time)
            owned.meet(NO_SLOTS, 0, FOREVER, result)
            warned |= join.unassumed > 0
    learned = Counter((each.event.decode(), each.label) for each in as_found(result).releases)
    return learned, result.unlearned, warned


@pytest.mark.parametrize("longest_delay", [WAIT // 50, WAIT - 1])
@pytest.mark.parametrize("catches_up", [False, True])
def test_a_stall_teaches_few_frauds_as_honest_and_assuming_resumes(longest_delay, catches_up):
    rng, stall = random.Random(1), range(4 * WAIT, 7 * WAIT)

    def delivery(time):
        sent = time + rng.randrange(longest_delay)
        return sent if sent not in stall else stall.stop if catches_up else None

    items = stream(12, 2000, lambda _: rng.random() < 0.1, delivery)
    learned, unlearned, warned = run(items)
    assert warned
    assert learned["fraud", "ok"] < 20  # of about 600 whose labels the stall held up
    assert unlearned["labels_missing"] <= 4.1 * 2000
    assert learned["ok", "ok"] > 6.8 * 1800
    assert learned["fraud", "fraud"] / learned.total() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("correcting", [False, True])
@pytest.mark.parametrize("stall", [range(0), range(4 * WAIT, 6 * WAIT)])
def test_unknown_labels_neither_hide_an_outage_nor_make_one(stall, correcting):
    rng = random.Random(1)
    items = stream(9, 600, lambda _: rng.random() < 0.1, lambda t: None if t in stall else t + 9)
    # A steady share is blocked, and then a burst in which every payment is.
    times = [*range(0, 9 * WAIT, 500), *range(2 * WAIT, 2 * WAIT + 1000)]
    blocked = [Event(f"b{n}", time, 1, b"blocked") for n, time in enumerate(times)]
    blocked += [Label(each.id, each.time, each.time, "blocked", ORIGIN) for each in blocked]
    learned, unlearned, warned = run(sorted(items + blocked, key=lambda i: i.time), correcting)
    assert warned == bool(stall) == bool(unlearned["labels_missing"])
    assert learned["fraud", "ok"] < 10
    assert "blocked" not in {name for pair in learned for name in pair}
    assert unlearned["unknown"] >= len(times) - 210 * correcting  # the last wait's are still held


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["rare", "bursts", "nightly", "falling"])
def test_labels_that_are_rare_or_uneven_are_no_outage(kind, seed):
    rng = random.Random(seed)
    attacks = [rng.randrange(30 * WAIT) for _ in range(40)]
    chance = {
        "rare": lambda time: 0.002,
        "bursts": lambda time: 0.5 * any(0 <= time - start < WAIT / 20 for start in attacks),
        "nightly": lambda time: 0.05,
        "falling": lambda time: 0.2 if time < 10 * WAIT else 0.05,
    }[kind]

    def delivery(time):
        batch = WAIT // 2
        return (time // batch + 1) * batch if kind == "nightly" else time + rng.randrange(WAIT)

    learned, unlearned, _ = run(stream(30, 400, lambda t: rng.random() < chance(t), delivery))
    # The first long pause between bursts looks just like a stall.
    assert unlearned.total() <= (2 * 400 if kind == "bursts" else 0)
    assert learned.total() + unlearned.total() > 28 * 400


@pytest.fixture
def shop(simulate):
    def make(partitions):
        labels = {"wait": "20s", "otherwise": "ok", "sources": [{"topic": "c", "value": "fraud"}]}
        service = simulate({"size": "gaussian"}, partitions=partitions, labels=labels)
        service.cluster.create_topic("c", 1, {})
        return service

    return make


def pay(service, ids, **options):
    service.send([{"id": id, "size": id % 10} for id in ids], **options)


def charge_back(service, ids, **options):
    service.send([{"id": id} for id in ids if id % 10 == 0], "c", **options)


@pytest.mark.parametrize("partitions", [1, 3, 12])
def test_a_worker_says_that_labels_stopped_and_assumes_nothing_until_they_resume(shop, partitions):
    service = shop(partitions)
    worker = service.start()
    pay(service, range(1000))
    charge_back(service, range(1000))
    service.wait(30)
    with logged() as entries:
        pay(service, range(1000, 2000))
        service.wait(30)
    assert any("labels have stopped coming" in entry["event"] for entry in entries)
    worker.kill()
    worker = service.start()
    service.wait(30)
    assert worker.metric("unassumed_events") == 1000
    assert service.model()["class_counts"] == {"fraud": 100, "ok": 900}

    pay(service, range(2000, 3000))
    charge_back(service, range(1000, 3000))
    service.wait(30)
    assert service.model()["class_counts"] == {"fraud": 200, "ok": 1800}
    assert worker.metric("unassumed_events") == 0
    assert worker.metric("unlearned_events_total", "labels_missing") == 1000


def test_old_events_wait_for_labels_that_are_sent_to_a_new_service_later(shop):
    service, ids = shop(2), list(range(1000))
    worker = service.start()
    pay(service, ids, timestamp=START)
    service.wait(60)
    assert worker.metric("unassumed_events") == 1000
    random.Random(0).shuffle(ids)
    for start in range(0, 1000, 100):
        charge_back(service, ids[start : start + 100], timestamp=START + 5000)
        service.wait(2)
    service.wait(20)
    assert service.model()["class_counts"] == {"fraud": 100, "ok": 900}


@pytest.mark.parametrize("copied", [range(500), range(0, 5000, 10), range(4500, 5000)])
def test_a_labelled_copy_settles_its_waiting_event(shop, copied):
    service = shop(2)
    worker = service.start()
    for start in range(0, 5000, 500):
        pay(service, range(start, start + 500))
        service.clock.now += 0.2
    service.send([{"id": id, "size": 1, "label": "fraud"} for id in copied])
    service.wait(30)
    assert service.model()["class_counts"] == {"fraud": 500, "ok": 4500}
    assert worker.metric("unlearned_events_total", "copied") == 500


def test_replay_leaves_out_the_events_of_a_stall(tmp_path):
    lines = []
    for id in range(6000):
        time = START + id * HOUR // 1000
        lines.append({"id": id, "size": id % 10, "at": time})
        if id % 10 == 0 and not 2000 <= id < 4000:
            lines.append({"id": id, "label": "fraud", "at": time})
    (tmp_path / "history.jsonl").write_text("\n".join(map(json.dumps, lines)))
    (tmp_path / "c.toml").write_text(
        'name = "m"\n[features]\nsize = "gaussian"\n[labels]\nwait = "1h"\notherwise = "ok"'
    )
    command = ["replay", f"{tmp_path}/history.jsonl", "-c", f"{tmp_path}/c.toml", "--time", "at"]
    found = json.loads(CliRunner().invoke(app, [*command, "--json"]).stdout)
    assert 2000 <= found["late_labels"]["events_labels_missing"] < 2010
    assert found["late_labels"]["assumed"] == pytest.approx(2700, abs=10)
    assert any("labels are missing" in warning for warning in found["warnings"])


def bursts(*phases):
    """Bursts of 1,000 events over several cohorts, each given as (start, frauds, labels come)."""
    items = []
    for start, frauds, labels_come in phases:
        for number in range(1000):
            id, time = f"{start}-{number}", start + number * WAIT // 50_000
            items.append(Event(id, time, 1, b"fraud" if number in frauds else b"ok"))
            if labels_come and number in frauds:
                sent = start + WAIT // 40
                items.append(Label(id, sent, sent, "fraud", ORIGIN))
    clock = [Label(f"none-{n}", n * WAIT // 200, 0, "fraud", ORIGIN) for n in range(2000)]
    return sorted(items + clock, key=lambda item: item.time)


@pytest.mark.parametrize("apart", [WAIT // 3, 3 * WAIT])
@pytest.mark.parametrize("frauds", [range(100), range(450, 550), range(900, 1000)])
def test_frauds_that_are_grouped_within_each_burst_are_no_outage(frauds, apart):
    learned, _, _ = run(bursts((0, frauds, True), (apart, frauds, True)))
    assert learned == {("fraud", "fraud"): 200, ("ok", "ok"): 1800}


@pytest.mark.parametrize("apart", [WAIT // 3, 3 * WAIT])
@pytest.mark.parametrize("frauds", [range(100), range(450, 550), range(900, 1000)])
def test_a_stall_spares_the_whole_burst_before_it(frauds, apart):
    learned, _, warned = run(bursts((0, frauds, True), (apart, frauds, False)))
    assert learned == {("fraud", "fraud"): 100, ("ok", "ok"): 900}
    assert warned


@pytest.mark.parametrize(("workers", "labelled_history"), [(1, 0), (1, 2000), (2, 0)])
def test_one_label_in_2000_events_is_no_outage(shop, workers, labelled_history):
    service = shop(2)
    for _ in range(workers):
        service.start()
    service.send([{"id": f"old-{n}", "size": 1, "label": "ok"} for n in range(labelled_history)])
    for start in range(0, 12_000, 500):
        service.wait(4, in_steps_of=4)
        pay(service, range(start, start + 500))
        if start % 2000 == 1000:
            service.send([{"id": start}], "c")
    service.wait(60, in_steps_of=10)
    assert service.model()["class_counts"] == {"fraud": 6, "ok": 11_994 + labelled_history}


def test_a_long_stall_is_reviewed_ever_less_often_and_still_ends(monkeypatch):
    rng, sizes, pooled = random.Random(0), [], outages.pooled

    def counting(censuses):
        sizes.append(len(censuses[0].cohorts))
        return pooled(censuses)

    monkeypatch.setattr(outages, "pooled", counting)
    stall = range(2 * WAIT, 62 * WAIT)
    items = stream(66, 300, lambda _: rng.random() < 0.1, lambda t: None if t in stall else t)
    learned, unlearned, _ = run(items)
    assert sum(size > 8000 for size in sizes) < 40  # of about 95 steps
    assert unlearned["labels_missing"] == pytest.approx(60 * 300, abs=100)
    assert learned["ok", "ok"] > 4.5 * 270


def test_an_outage_outlives_rebalances(shop):
    service = shop(4)
    first = service.start()
    pay(service, range(1000))
    charge_back(service, range(1000))
    service.wait(30, in_steps_of=5)
    pay(service, range(1000, 2000))
    service.wait(30, in_steps_of=5)
    second = service.start()
    service.wait(15, in_steps_of=5)
    assert first.metric("unassumed_events") + second.metric("unassumed_events") == 1000
    pay(service, range(2000, 3000))
    charge_back(service, range(2000, 3000))
    first.stop()
    service.wait(60, in_steps_of=5)
    assert service.model()["class_counts"] == {"fraud": 200, "ok": 1800}


def test_a_stall_right_after_a_training_set_is_an_outage(shop):
    service = shop(2)
    worker = service.start()
    service.send([{"id": f"old-{n}", "size": 1, "label": "ok"} for n in range(500)])
    service.wait(2)
    pay(service, range(1000))
    service.wait(120, in_steps_of=30)
    assert service.model()["class_counts"] == {"ok": 500}
    assert worker.metric("unassumed_events") == 1000
