"""The commands of docs/guides/route-tickets.md, on real Kafka."""

import json
import re

from support.guides import Guide
from support.topics import Topics


def test_clear_tickets_are_routed_and_vague_ones_are_left_to_people(broker, tmp_path):
    env = {
        "STREAM_NB_KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap,
        "STREAM_NB_HTTP__LISTEN": "127.0.0.1:0",
    }
    topics = Topics(broker.bootstrap)

    def answers(topic):
        return {
            a["id"]: a["prediction"] for a in (json.loads(m.value()) for m in topics.read(topic))
        }

    with Guide("route-tickets.md", tmp_path, env) as guide:
        guide.run("Draft a config")
        with (tmp_path / "tickets.toml").open("a") as config:
            config.write(guide.code("Say where tickets go", "toml"))
        replayed = guide.run("Test it on the past")
        answered, right = re.search(
            r"answers ([\d.]+)% of records, and ([\d.]+)%", replayed
        ).groups()
        assert 75 < float(answered) < 90
        assert float(right) > 94

        guide.skip("Start Kafka")
        guide.run("Start the service")
        worker = guide.started[-1].ready()
        guide.run("Send tickets")
        worker.reaches("records_total", 2)
        assert guide.run("Read the answers").count('"id":') == 2
        assert answers("to-shipping") == {"new-1": "shipping"}
        assert answers("tickets.predictions") == {"new-2": None}

        guide.run("Report which group closed a ticket")
        worker.reaches("model_version", 6001)

        guide.run("Rename a group")
        worker.wait_until(lambda: "engineering" in worker.log, "the rename")
        topics.send("tickets", [{"id": "new-3", "text": "My app crashes at once"}])
        routed = worker.wait_until(lambda: answers("to-technical"), "an answer")
        assert routed == {"new-3": "engineering"}
        worker.stop()
