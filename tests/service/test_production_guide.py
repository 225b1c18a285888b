"""The commands of docs/guides/production.md, on real Kafka. Those for containers are not run."""

import json
import re

import pytest
from support.guides import Guide
from support.streams import orders
from support.topics import Topics, wait_for

CONFIG = """\
name = "returns"
kafka.bootstrap_servers = "{bootstrap}"
topics.inputs = ["orders"]
record.label = "returned"
snapshots.every_records = 1000
http = {{ listen = "127.0.0.1:0", predict = true, events = true }}
features = {{ amount = "gaussian", country = "categorical" }}
"""
PROBES = ("/healthz", "/readyz", "/readyz/events", "/readyz/predict")


@pytest.mark.timeout(480)  # it starts nine processes
def test_two_workers_are_started_probed_rolled_back_and_restored(broker, tmp_path):
    topics = Topics(broker.bootstrap)
    topics.create("orders", 2)
    (tmp_path / "returns.toml").write_text(CONFIG.format(bootstrap=broker.bootstrap))
    with Guide("production.md", tmp_path) as guide:

        def serves(version):
            first.wait_until(lambda: first.metric("model_version") == version, f"version {version}")

        def snapshot_line():
            return re.search(r'.*"snapshot".*}', "".join(worker.log for worker in guide.started))

        guide.run("Create the topics")
        guide.run("Compile ahead of time")
        guide.run("Start the workers", {"9465": "0"})
        first, second = guide.started
        for worker in guide.started:
            worker.wait_until(lambda w=worker: {w.get(p)[0] for p in PROBES} == {200}, "probes")

        topics.send("orders", [{"id": 1700, "amount": "n/a yet", "country": "FR"}], partition=0)
        topics.send("orders", orders(1000), partition=0)
        snapshot = json.loads(wait_for(snapshot_line, "a snapshot")[0])
        topics.send("orders", orders(1200)[1000:], partition=1)
        serves(1200)
        second.reaches("model_version", 1200).stop()  # a lone worker reloads sooner
        assert json.loads(guide.run("Watch it"))["source"]["offset"] == 0

        guide.run("Back up")
        guide.run("Roll back", {"4d0c7597": snapshot["id"]})
        serves(1000)
        guide.run("Restore a backup")
        serves(1200)
        first.stop()
    predicted = [json.loads(each.value())["id"] for each in topics.read("returns.predictions")]
    assert sorted(predicted) == list(range(1200))
