"""`stream-nb read`."""

import json
import subprocess

import pytest
from support.service import COMMAND, run_command
from support.streams import mixed_records

from stream_nb.consumers.served.reading import json_lines, read_output
from stream_nb.errors import InputError


def read(service, output="predictions", id=None, start=None):
    batches = read_output(service.cluster, service.config, output, start)
    return [json.loads(x) for each in batches for x in json_lines(each, service.config, output, id)]


def test_predictions_come_in_order_with_their_routes_and_from_a_time(simulate):
    service = simulate(partitions=2, output={"routes": {"a": "review"}})
    with pytest.raises(InputError, match="`stream-nb serve` creates it"):
        read(service)
    service.start()
    for id, record in enumerate(mixed_records(30)):
        service.clock.now += 1
        service.send([record], partition=id % 2)
    assert len(service.cluster.read("review")) > 3
    assert [line["id"] for line in read(service)] == list(range(30))
    later = read(service, start="2023-11-14T22:13:46Z")
    assert [line["id"] for line in later] == list(range(25, 30))


def test_an_id_is_found_however_it_was_spelled_and_nowhere_else(simulate):
    service = simulate(output={"keep": ["other"]})
    service.start()
    ids = [17, "17", 17.0, 170, 117, "17.0", 'a"é.', 'a"éx']
    service.send([{"id": id, "size": 1, "other": {"id": 17, "x": 1}} for id in ids])
    assert [line["source"]["offset"] for line in read(service, id="17")] == [0, 1, 2]
    assert [line["id"] for line in read(service, id='a"é.')] == ['a"é.']
    assert read(service, id="1") == []


def test_a_dead_letter_has_its_reason_its_place_and_its_bytes(simulate):
    service = simulate()
    service.start()
    bad = [{"id": 7, "size": "x"}, {"id": 8, "size": "7 x"}, b'{"id": 7', b"\xff77", {"id": [7]}]
    service.send(bad, keys=[None, None, None, "k", None])
    first, _, cut, binary, _ = read(service, "dead-letters")
    assert first["time"] == "2023-11-14T22:13:20Z"
    assert first["reason"] == "bad_value"
    assert first["source"] == {"topic": "in", "partition": 0, "offset": 0}
    assert json.loads(first["value"]) == bad[0]
    assert (binary["key"], binary["value_base64"]) == ("k", "/zc3")
    assert read(service, "dead-letters", id="7") == [first, cut]
    assert read(service, "dead-letters", id="k") == [binary]


def test_it_follows_committed_output_and_ends_when_its_reader_does(service):
    for output in ("predictions", "drift"):
        service.topics.create(f"{service.name}.{output}")
    topic = f"{service.name}.predictions"
    producer = service.topics.producer(**{"transactional.id": service.name})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(topic, b'{"id":"aborted",}')
    producer.flush(30)
    producer.abort_transaction(30)
    service.topics.send(topic, [b'{"id":1}'])
    command = [*COMMAND, "read", "-c", str(service.path), "--follow"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as reader:
        try:
            assert reader.stdout.readline() == b'{"id":1}\n'
            service.topics.send(topic, [b'{"id":2}'])
            assert reader.stdout.readline() == b'{"id":2}\n'
            reader.stdout.close()
            assert reader.wait(60) == 0
            assert reader.stderr.read() == b""
        finally:
            reader.kill()
    service.topics.send(f"{service.name}.drift", [{"kind": "concept"}], timestamp=1000)
    alarms = run_command("read", "drift", "-c", service.path)
    assert json.loads(alarms.stdout) == {"time": "1970-01-01T00:00:01Z", "kind": "concept"}
