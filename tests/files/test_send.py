import json
import subprocess
import sys
import time
import uuid
from contextlib import closing
from types import SimpleNamespace

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

from stream_nb.consumers.cli.send import send
from stream_nb.consumers.config.loading import kafka_settings
from stream_nb.consumers.kafka.connect import connect
from stream_nb.consumers.kafka.port import MAX_MESSAGE_BYTES
from stream_nb.consumers.send import sending
from stream_nb.errors import InputError, StreamNBError


@pytest.fixture
def topic():
    return f"send-{uuid.uuid4().hex}"


@pytest.fixture
def run(broker, topic, tmp_path):
    def run(content, **options):
        path = tmp_path / "data"
        path.write_text(content)
        send(str(path), topic, **{"bootstrap": broker.bootstrap, **options})

    return run


@pytest.fixture
def received(broker, topic):
    def received(count, partitions=1):
        with closing(
            Consumer({"bootstrap.servers": broker.bootstrap, "group.id": topic})
        ) as client:
            places = [TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partitions)]
            assert len(client.list_topics(topic, 30).topics[topic].partitions) == partitions
            client.assign(places)
            messages = client.consume(count, 30)
            assert sum(client.get_watermark_offsets(place, 30)[1] for place in places) == count
            return messages

    return received


def test_rows_arrive_as_json_in_file_order(run, received, topic, capsys):
    run("n;zip;size\n" + "".join(f"{n};007;0,5\n" for n in range(4500)))
    assert [message.value() for message in received(4500)] == [
        b'{"n":%d,"zip":"007","size":0.5}' % n for n in range(4500)
    ]
    output = capsys.readouterr()
    assert output.out == f"sent 4,500 rows to {topic}\n"
    assert f"created topic {topic} with 1 partition" in output.err


def test_a_key_keeps_its_rows_in_one_partition(run, received):
    run("User,n\n" + "".join(f"{n % 10},{n}\n" for n in range(50)), key="user", partitions=3)
    messages = received(50, partitions=3)
    assert all(int(m.key()) == json.loads(m.value())["User"] for m in messages)
    assert len({(m.key(), m.partition()) for m in messages}) == 10


def test_json_lines_arrive_untouched_with_a_nested_key(run, received, capsys):
    run('{"card": {"id": 7}, "x": 1.0}\n{\n', key="card.id")
    assert [(m.key(), m.value()) for m in received(2)] == [
        (b"7", b'{"card": {"id": 7}, "x": 1.0}'),
        (None, b"{"),
    ]
    assert "1 of them had no usable 'card.id'" in capsys.readouterr().err


def test_a_config_gives_the_broker_and_the_spelling(run, received, broker, tmp_path):
    config = tmp_path / "config.toml"
    config.write_text(
        f'name = "m"\nkafka.bootstrap_servers = "{broker.bootstrap}"\nfeatures.size = "gaussian"\n'
    )
    run("SIZE,Label,Other\n1,a,b\n", bootstrap=None, config_path=config)
    assert json.loads(received(1)[0].value()) == {"size": 1, "label": "a", "Other": "b"}


@pytest.fixture
def cluster(broker):
    with closing(connect(kafka_settings(None, broker.bootstrap))) as cluster:
        yield cluster


@pytest.mark.parametrize("client", ["confluent", "kafka-python"])
def test_rows_keep_their_own_times_in_a_topic_that_never_expires_them(
    run, received, cluster, topic, client, monkeypatch, capsys
):
    monkeypatch.setenv("STREAM_NB_KAFKA__CLIENT", client)
    run("At,n\n2018-06-11T00:00:24Z,1\n,2\n2018-06-10,3\n1970-01-01,4\n", time="at")
    stamps = [message.timestamp()[1] for message in received(4)]
    assert stamps == [1528675224000, 1528675224000, 1528588800000, 1]
    assert cluster.topic_config(topic)["retention.ms"] == "-1"
    assert "warning" not in capsys.readouterr().err


def test_a_files_time_format_is_found(run, received, capsys):
    run("at,n\n04/03/2024 15:00,1\n13/03/2024 15:00,2\n", time="at")
    assert [message.timestamp()[1] for message in received(2)] == [1709564400000, 1710342000000]
    assert 'record.time_format = "%d/%m/%Y %H:%M"' in capsys.readouterr().err


def test_a_topic_that_would_expire_the_rows_is_warned_of_once(run, cluster, topic, capsys):
    cluster.create_topic(topic, 1, {"retention.ms": "604800000"})
    run(json.dumps({"at": time.time() - 86400}), time="at")
    assert "warning" not in capsys.readouterr().err
    run('{"at": 1528675224}\n' * 3, time="at")
    assert capsys.readouterr().err.count("keeps records for 7 days") == 1


def test_rows_whose_time_cannot_be_sent_are_named(run, received, cluster, topic, capsys):
    limits = {f"message.timestamp.{side}.max.ms": "3600000" for side in ("before", "after")}
    cluster.create_topic(topic, 1, limits)
    times = [None, "soon", "2018-06-11", "2999-01-01", time.time()]
    with pytest.raises(InputError, match="rows not sent: 4"):
        run("".join(json.dumps({"at": at}) + "\n" for at in times), time="at")
    causes = ["has a time", "not a time", *limits]
    for said, cause in zip(capsys.readouterr().err.splitlines(), causes, strict=True):
        assert cause in said
    assert len(received(1)) == 1


def test_a_topic_that_would_replace_the_times_is_refused(run, cluster, topic):
    cluster.create_topic(topic, 1, {"message.timestamp.type": "LogAppendTime"})
    with pytest.raises(InputError, match="CreateTime"):
        run('{"at": 1528675224}\n', time="at")


def test_ragged_rows_are_named_and_fail_the_command(run, received, capsys):
    with pytest.raises(InputError, match="rows not sent: 1"):
        run("a,b\n1,2\n3\n4,5\n")
    assert "line 3 was not sent" in capsys.readouterr().err
    assert [json.loads(message.value())["a"] for message in received(2)] == [1, 4]


def test_a_refused_message_says_how_far_the_file_got(run, received):
    with pytest.raises(StreamNBError, match="Rows already sent: 2,000, up to line 2000") as failure:
        run('{"n": 1}\n' * 2000 + f'{{"text": "{"x" * MAX_MESSAGE_BYTES}"}}\n')
    assert "line 2001" in str(failure.value)
    assert len(received(2000)) == 2000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"key": "c"}, "--key 'c' is not a column"),
        ({"time": "c"}, "--time 'c' is not a column"),
        ({"rate": 0}, "--rate"),
        ({"bootstrap": "not an address"}, "--bootstrap"),
        ({"decimal": "x"}, "--decimal"),
    ],
)
def test_bad_options_are_named(run, options, message):
    with pytest.raises(InputError, match=message):
        run("a,b\n1,2\n", **options)


def test_standard_input_is_sent_as_it_arrives(run, received, broker, topic):
    run('{"n": 0}\n')
    command = [sys.executable, "-m", "stream_nb.consumers", "send", "-", "--topic", topic]
    command += ["--bootstrap", broker.bootstrap]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as process:
        for count in (2, 3):
            process.stdin.write(b'{"n": %d}\n' % count)
            assert received(count)[-1].value() == b'{"n": %d}' % count
    assert process.returncode == 0


def test_the_rate_spreads_rows_over_time(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + seconds)
    monkeypatch.setattr(sending, "time", clock)
    times = []
    writer = SimpleNamespace(
        send_many=lambda topic, keys, values: times.extend([clock.now] * len(values)),
        flush=lambda: None,
    )
    messages = sending.FileRows(range(5), [None] * 5, [b"{}"] * 5)
    sending.Sender(writer, "topic", 4, "line").send(messages)
    assert times == [0, 0.25, 0.5, 0.75, 1]
