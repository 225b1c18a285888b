"""A label topic that does not exist yet."""

from contextlib import nullcontext

import pytest

from stream_nb.consumers.check.topics import check_inputs
from stream_nb.consumers.cli.create_topics import create_topics
from stream_nb.errors import InputError

LABELS = {"wait": "1h", "sources": [{"topic": "chargebacks", "value": "fraud"}]}


def test_check_and_serve_name_the_command_that_creates_it(simulate, monkeypatch, capsys):
    service = simulate(partitions=3, labels=LABELS)
    monkeypatch.setattr("stream_nb.consumers.config.loading.load_config", lambda _: service.config)
    monkeypatch.setattr("stream_nb.consumers.kafka.connect.connect", lambda _: service.cluster)
    monkeypatch.setattr("stream_nb.consumers.cli.create_topics.configure_logs", nullcontext)
    with pytest.raises(InputError, match=r"'chargebacks' does not exist.* create-topics -c"):
        service.start()
    (failed,) = (f for f in check_inputs(service.cluster, service.config) if f.status == "failed")
    assert "stream-nb create-topics -c" in failed.message

    service.configure(topics={"inputs": ["typo"]})
    with pytest.raises(InputError, match="'typo' does not exist"):
        create_topics("config")
    assert capsys.readouterr().out == ""

    service.configure(topics={"inputs": ["in"]})
    create_topics("config")
    assert "created chargebacks with 3 partition(s)\n" in capsys.readouterr().out
    create_topics("config")
    assert capsys.readouterr().out == "Every topic exists already.\n"
    service.start()
    service.send([{"id": 1, "size": 1}])
    service.send([{"id": 1}], topic="chargebacks")
    assert service.model()["class_counts"] == {"fraud": 1}
