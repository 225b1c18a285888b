"""The commands of docs/guides/change-a-model.md, on real Kafka, under traffic."""

import json
import random
import re
import threading
from contextlib import contextmanager

from support.guides import Guide
from support.topics import Topics, as_bytes
from support.verifier import output_faults

LIVE = """\
name = "fraud"
kafka.bootstrap_servers = "{bootstrap}"
topics.inputs = ["trial-payments"]
goal.find = "fraud"
labels = {{ wait = "1h", sources = [{{ topic = "trial-outcomes" }}] }}

[features]
amount = "gaussian"
attempts = {{ derive = "count", by = "card", half_life = "1m" }}
"""
LABEL_DELAY = 500  # payments


class Payments:
    """Payments whose labels come later. `device_risk` tells fraud far better than `amount`."""

    def __init__(self, topics):
        self._producer = topics.producer()
        self._random = random.Random(0)
        self._labels = []
        self.sent = 0

    def send(self, count, delay=LABEL_DELAY):
        draw = self._random
        for id in range(self.sent, self.sent + count):
            fraud = draw.random() < 0.1
            record = {"id": id, "card": draw.randrange(5000), "amount": draw.gauss(1.8 * fraud, 1)}
            record["device_risk"] = draw.gauss(2.5 * fraud, 1)
            self._producer.produce("trial-payments", as_bytes(record), str(id))
            self._labels.append({"id": id, "label": "fraud" if fraud else "ok"})
        self.sent += count
        due = max(len(self._labels) - delay, 0)
        for label in self._labels[:due]:
            self._producer.produce("trial-outcomes", as_bytes(label))
        del self._labels[:due]
        assert self._producer.flush(60) == 0

    @contextmanager
    def flowing(self):
        stop = threading.Event()

        def flow():
            while not stop.wait(0.05):
                self.send(5)

        thread = threading.Thread(target=flow)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            thread.join()


def test_a_better_candidate_is_picked_promoted_and_rolled_back(broker, tmp_path):
    topics = Topics(broker.bootstrap)
    topics.create("trial-payments", 2)
    payments = Payments(topics)
    config = LIVE.format(bootstrap=broker.bootstrap)
    with Guide("change-a-model.md", tmp_path, {"STREAM_NB_HTTP__LISTEN": "127.0.0.1:0"}) as guide:
        (tmp_path / "live.toml").write_text(config)
        (tmp_path / "next.toml").write_text(config + guide.code("Make the change", "toml"))
        guide.type("stream-nb create-topics -c live.toml")
        payments.send(30_000 + LABEL_DELAY)
        guide.type("stream-nb serve -c live.toml")
        live = guide.started[-1].reaches("model_version", 30_000)
        with payments.flowing():
            guide.run("Start a candidate")
            candidate = guide.started[-1].ready()
        assert re.search(r"new features, \['device_risk'\], can be judged once", candidate.log)
        for _ in range(5):
            payments.send(LABEL_DELAY)
            for worker in (live, candidate):
                worker.reaches("model_version", payments.sent - LABEL_DELAY)
        assert candidate.metric("model_version") == payments.sent - LABEL_DELAY
        assert candidate.metric("late_labels_total", outcome="duplicate") == 0
        guide.run("Compare")

        said = guide.run("Promote")
        candidate.stop()
        live.stop()
        with payments.flowing():
            promoted = guide.started[-1].reaches("late_labels_total", 20, outcome="joined")
            model = json.loads(guide.type("stream-nb model show -c next.toml --json"))
            assert model["model_version"] > 32_500
            assert model["features"]["device_risk"]["classes"]["ok"]["weight"] > 1500
            guide.run("Go back, if you must", {"4910d7d8": re.search(r"--to (\w+)", said)[1]})
            promoted.stop()
        payments.send(10)
        last = guide.started[-1].ready()
        last.wait_until(lambda: len(topics.read("fraud.predictions")) >= payments.sent, "output")
        last.stop()
    assert output_faults(topics, ["trial-payments"], "fraud") == []
