"""A 10-hour backlog with a burst of wrong times, served, and replayed from topics and a file."""

import json
import random
import time
from collections import Counter
from functools import partial

import pytest
from support.late_streams import HOUR, START
from support.service import as_toml
from typer.testing import CliRunner

from stream_nb.consumers.cli.main import app
from stream_nb.consumers.replay import merged_topics, source

EVENTS, END = 6000, START + 10 * HOUR
LAST_HOUR = EVENTS // 10
# The burst's topic, its size, how far through the topic it comes, and its time from the end.
BURSTS = [
    ("in", 2, 0.01, HOUR // 2),
    ("in", 300, 0, HOUR // 2),
    ("in", 10, 0.5, -2 * HOUR),
    ("in", 300, 0.5, -50 * HOUR),
    ("in", 10, 1, HOUR // 2),
    ("in", 10, 1, -50 * HOUR),
    ("labels", 300, 0, HOUR // 2),
    ("labels", 2, 0.2, -2 * HOUR),
    ("labels", 300, 0.3, HOUR // 2),
    ("labels", 10, 0.5, -50 * HOUR),
]


def backlog(topic, size, place, offset, end=END):
    """(topic, time, record) in true order. A tenth of the events get a label, and the burst's
    ids match nothing, so the others' outcomes are known.
    """
    rng, rows = random.Random(0), []
    for id in range(EVENTS):
        at = end - 10 * HOUR + id * 6000
        rows.append(("in", at, {"id": id, "size": rng.random()}))
        if id % 10 == 0:
            late = min(at + rng.randrange(1, HOUR * 9 // 10), end - 6000)
            rows.append(("labels", late, {"id": id, "label": "fraud"}))
    rows.sort(key=lambda row: row[1])
    fields = {"size": 1} if topic == "in" else {"label": "fraud"}
    cut = round(place * len(rows))
    rows[cut:cut] = [(topic, end + offset + n, {"id": f"x{n}"} | fields) for n in range(size)]
    return rows


def service_for(simulate, rows, otherwise, mixed=False):
    inputs = ["in"] if mixed else ["in", "labels"]
    labels = {"wait": "1h"} | ({"otherwise": "ok"} if otherwise else {})
    service = simulate({"size": "gaussian"}, topics={"inputs": inputs}, labels=labels)
    service.cluster.create_topic("labels", 1, {})
    service.clock.now = END / 1000
    for topic, at, record in rows:
        service.cluster.produce("in" if mixed else topic, [record], timestamp=at)
    return service


@pytest.mark.parametrize(("mixed", "otherwise"), [(False, True), (True, False)])
@pytest.mark.parametrize("burst", BURSTS)
def test_a_worker_joins_every_label_and_settles_every_old_event(
    simulate, monkeypatch, burst, mixed, otherwise
):
    # Polls that end inside the burst, each with a look for what has expired.
    monkeypatch.setattr("stream_nb.consumers.worker.session.JOIN_STEP_RECORDS", 133)
    monkeypatch.setattr("stream_nb.consumers.worker.housekeeping._EVERY_S", 0)
    service = service_for(simulate, backlog(*burst), otherwise, mixed)
    worker = service.start()
    service.wait(8)
    assert worker.metric("late_labels_total", "joined") == EVENTS // 10
    assert worker.metric("waiting_records", "event") <= LAST_HOUR + burst[1]
    assert worker.metric("waiting_records", "event") >= LAST_HOUR * 0.89


@pytest.fixture
def outcomes(tmp_path):
    def replay(service, *words):
        config = tmp_path / "m.toml"
        config.write_text("".join(f"{k} = {as_toml(v)}\n" for k, v in service.settings.items()))
        words = ["replay", *map(str, words), "-c", str(config), "--json"]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        return Counter(json.loads(result.stdout)["late_labels"])

    return replay


@pytest.mark.parametrize(("kind", "otherwise"), [("topics", True), ("file", False)])
@pytest.mark.parametrize("burst", BURSTS)
def test_a_replay_does_too(simulate, outcomes, tmp_path, monkeypatch, burst, kind, otherwise):
    # Only the wall clock shows that a burst at the very end is no gap. Others are long past.
    rows = backlog(*burst, end=round(time.time() * 1000) if burst[2] == 1 else END)
    service = service_for(simulate, rows, otherwise)
    if kind == "topics":
        monkeypatch.setattr(source, "connect", lambda settings: service.cluster)
        monkeypatch.setattr(merged_topics, "_POLL_RECORDS", 133)
        found = outcomes(service, "kafka:in,labels")
    else:
        monkeypatch.setattr(source, "open_records", partial(source.open_records, chunk_bytes=9000))
        file = tmp_path / "in.jsonl"
        file.write_text("\n".join(json.dumps(record | {"at": at}) for _, at, record in rows))
        found = outcomes(service, file, "--time", "at")
    assert found["joined"] == EVENTS // 10
    assert LAST_HOUR * 0.89 <= found["events_waiting"] <= LAST_HOUR + burst[1] + 2


def test_a_real_gap_expires_what_came_before_it(simulate, outcomes, tmp_path):
    stamps = [START + n * 1000 + 5 * HOUR * (n >= 20) for n in range(25)]
    rows = [("in", at, {"id": at, "size": 1}) for at in stamps]
    service, file = service_for(simulate, rows, otherwise=True), tmp_path / "in.jsonl"
    file.write_text("\n".join(json.dumps(record) for _, _, record in rows))
    assert outcomes(service, file, "--time", "id")["assumed"] == 20
    service.clock.now = stamps[-1] / 1000 + 60
    worker = service.start()
    service.wait(8)
    assert worker.metric("late_labels_total", "assumed") == 20


def test_a_backfill_of_both_topics_behind_recent_records_is_joined(simulate, outcomes, monkeypatch):
    old = backlog("in", 0, 0, 0, end=END - 100 * HOUR)
    rows = backlog("in", 0, 0, 0) + [(t, at, r | {"id": f"old{r['id']}"}) for t, at, r in old]
    rows += [("labels", old[-1][1], {"id": f"x{n}", "label": "fraud"}) for n in range(1000)]
    rows[:0] = [("labels", START, {"id": f"y{n}", "label": "fraud"}) for n in range(1000)]
    service = service_for(simulate, rows, otherwise=True)
    monkeypatch.setattr(source, "connect", lambda settings: service.cluster)
    assert outcomes(service, "kafka:in,labels")["joined"] == 2 * EVENTS // 10
