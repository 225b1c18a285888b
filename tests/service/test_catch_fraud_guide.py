"""The commands of docs/guides/catch-fraud.md, on real Kafka."""

import json
import re

from support.guides import Guide
from support.topics import Topics


def test_a_file_becomes_a_service_that_flags_a_stolen_card(broker, tmp_path):
    env = {
        "STREAM_NB_KAFKA__BOOTSTRAP_SERVERS": broker.bootstrap,
        "STREAM_NB_HTTP__LISTEN": "127.0.0.1:0",
    }
    config = tmp_path / "payments.toml"
    with Guide("catch-fraud.md", tmp_path, env) as guide:
        guide.run("Draft a config")
        guide.run("Test it on the past")
        assert "Choosing a threshold" in (tmp_path / "report.html").read_text()

        drafted = config.read_text()
        wait = re.search(r'^wait = "4d".*\n', drafted, re.MULTILINE)[0]
        edited = drafted.replace(wait, wait + guide.code("Say where labels come from", "toml"))
        config.write_text(edited + guide.code("Choose how much to flag", "toml"))
        trained = guide.run("Train the model")
        assert float(re.search(r"'fraud' \(([\d.]+)%\)", trained)[1]) > 50
        assert "the likeliest class" not in trained  # the goal decides
        assert "Drift alarms" not in trained

        guide.skip("Start Kafka")
        guide.run("Start the service")
        worker = guide.started[-1]
        worker.wait_until(lambda: worker.get("/readyz/events")[0] == 200, "the route to open")
        address = {"http://127.0.0.1:9464": worker.url}
        answers = guide.run("Ask from the checkout", address).splitlines()
        assert guide.run("Retry safely", address).splitlines() == answers[:1]

        guide.run("Report what happened")
        worker.reaches("late_labels_total", 3, outcome="joined")
        assert worker.metric("unlearned_events_total", reason="unknown") == 2
        assert guide.run("Look a payment up").splitlines() == answers[1:2]
        worker.stop()
    published = Topics(broker.bootstrap).read("payments.predictions")
    assert sorted(json.loads(m.value())["id"] for m in published) == ["try-1", "try-2", "try-3"]
