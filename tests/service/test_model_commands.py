"""The `model` commands as processes, on real Kafka. Their logic is in test_stored_state.py."""

import re

from support.streams import mixed_records

from stream_nb import NaiveBayes


def test_a_rollback_mends_a_service_whose_log_is_lost(make_service):
    service = make_service(snapshots={"every_records": 100, "keep": 2, "keep_hourly": 0})
    log = f"{service.name}.learning-log"
    worker = service.start()
    for part in (1, 2, 3):
        service.send(mixed_records(100, seed=part, labelled=1))
        worker.wait_until(lambda n=part: worker.log.count("] snapshot ") == n, "a snapshot")
    service.send(mixed_records(50, labelled=1))
    worker.reaches("model_version", 350)
    assert service.topics.span(log)[0] > 0
    assert service.topics.span(f"{service.name}.snapshots", 1)[0] > 0
    assert service.model_command("rollback", "--to", "nothing").returncode == 2

    worker.kill()
    service.topics.trim(log, service.topics.span(log)[1])
    status, message = service.start().failure()
    assert status == 1
    assert "model rollback" in message
    listing = service.model_command("show").stderr
    snapshot = re.search(r"^([0-9a-f]{8}) ", listing, re.MULTILINE)[1]
    assert "model_version 300" in service.model_command("rollback", "--to", snapshot).stdout


def test_rename_and_forget_reach_a_running_worker_and_every_later_export(make_service, tmp_path):
    service = make_service()
    worker = service.start()
    service.send([{"colour": colour, "label": "old"} for colour in ("secret", "red")])
    worker.wait_until(lambda: worker.metric("model_version") == 2, "two labels")
    assert "Renamed 'old' to 'new'" in service.model_command("rename-class", "old", "new").stdout
    assert "from the model: 1" in service.model_command("forget", "colour=secret").stdout
    worker.wait_until(lambda: "reloading the model" in worker.log, "a reload")
    service.send([{"colour": "red", "label": "old"}])
    worker.wait_until(lambda: worker.metric("model_version") == 3, "a third label")
    service.model_command("export", tmp_path / "m.snb")
    assert b"secret" not in (tmp_path / "m.snb").read_bytes()
    assert NaiveBayes.load(tmp_path / "m.snb").predict_proba_one({}) == {"new": 1}
