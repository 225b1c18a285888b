"""confluent-kafka's producer must die in `close`, and never in the garbage collector."""

import weakref

import pytest
from confluent_kafka import Producer

from stream_nb.consumers.kafka.confluent import writer as writing
from stream_nb.consumers.kafka.port import KafkaTroubleError


@pytest.mark.parametrize("real", ["confluent"], indirect=True)
@pytest.mark.parametrize("failing", ["offsets", "sends"])
def test_closing_a_fenced_writer_destroys_its_producer_at_once(real, monkeypatch, failing):
    alive = weakref.WeakValueDictionary()

    class Watched(Producer):
        def __init__(self, options):
            super().__init__(options)
            alive[id(self)] = self

    monkeypatch.setattr(writing, "Producer", Watched)
    partition = real.topic()
    assignment = real.assignment(real.member(partition))
    fenced = real.transaction()
    fenced.append(partition, b"key", b"value")
    real.transaction().close()

    def go_on():
        while failing == "sends":
            fenced.send_many(partition.topic, [None], [bytes(10_000)])
        fenced.commit({partition: 0}, assignment)

    with pytest.raises(KafkaTroubleError) as failure:
        go_on()
    assert len(alive) == 1
    fenced.close()
    assert not alive, f"the traceback of {failure.value!r} holds it"
