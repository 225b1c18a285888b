import os
import signal
import socket
import tempfile
from contextlib import ExitStack

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from stream_nb.consumers.dev.local_broker import LocalBroker, new_cluster_id
from stream_nb.consumers.dev.ports import free_port
from stream_nb.errors import StreamNBError


def write(bootstrap, topic, value, replicas=1, codec="none"):
    settings = {"bootstrap.servers": bootstrap}
    admin = AdminClient(settings)
    admin.create_topics([NewTopic(topic, 1, replicas)])[topic].result(60)
    producer = Producer({**settings, "compression.type": codec})
    producer.produce(topic, value)
    assert producer.flush(60) == 0


def read_first(bootstrap, topic):
    consumer = Consumer({"bootstrap.servers": bootstrap, "group.id": topic})
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(60).value()
    finally:
        consumer.close()


@pytest.mark.parametrize("codec", ["gzip", "snappy", "lz4", "zstd"])
def test_it_takes_every_codec(broker, codec):
    write(broker.bootstrap, f"local-{codec}", b"compressible " * 100, codec=codec)
    assert read_first(broker.bootstrap, f"local-{codec}") == b"compressible " * 100


def test_it_listens_on_loopback_only(broker):
    sockets = psutil.Process(broker.pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}


def test_it_creates_no_topic_unasked(broker):
    producer = Producer({"bootstrap.servers": broker.bootstrap, "allow.auto.create.topics": True})
    topic = producer.list_topics("never-created", timeout=60).topics["never-created"]
    assert topic.error.name() == "UNKNOWN_TOPIC_OR_PART"


def test_a_killed_broker_restarts_with_its_data_and_stop_removes_it(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with LocalBroker() as kafka:
        write(kafka.bootstrap, "kept", b"value")
        first = psutil.Process(kafka.pid)
        kafka.kill()
        assert not first.is_running()
        kafka.start()
        assert read_first(kafka.bootstrap, "kept") == b"value"
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())


def test_three_nodes_form_a_cluster():
    controllers = {node: f"127.0.0.1:{free_port()}" for node in (1, 2, 3)}
    voters = ",".join(f"{node}@{address}" for node, address in controllers.items())
    cluster_id = new_cluster_id()
    with ExitStack() as stack:
        nodes = []
        for node, controller in controllers.items():
            port = free_port()
            properties = {
                "node.id": node,
                "controller.quorum.voters": voters,
                "listeners": f"PLAINTEXT://127.0.0.1:{port},CONTROLLER://{controller}",
            }
            nodes.append(LocalBroker(port, properties=properties, cluster_id=cluster_id))
            stack.callback(nodes[-1].stop)
            nodes[-1].launch()
        for node in nodes:
            node.wait_ready()
        write(nodes[0].bootstrap, "replicated", b"value", replicas=3)
        assert read_first(nodes[2].bootstrap, "replicated") == b"value"


def test_a_taken_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(StreamNBError, match=f"127.0.0.1:{port}: Address already in use"):
            LocalBroker(port).start()


def test_a_data_dir_that_is_a_file_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamNBError, match=r"cannot keep its data in .*file"):
        LocalBroker(data_dir=tmp_path / "file").start()


def test_a_bad_property_is_named():
    with pytest.raises(StreamNBError, match=r"many for configuration num\.io\.threads"):
        LocalBroker(properties={"num.io.threads": "many"}).start()


def test_a_crash_at_start_gives_kafkas_own_reason(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        controller = f"127.0.0.1:{taken.getsockname()[1]}"
        properties = {
            "controller.quorum.voters": f"1@{controller}",
            "listeners": f"PLAINTEXT://127.0.0.1:{free_port()},CONTROLLER://{controller}",
        }
        with pytest.raises(StreamNBError, match=r"status 1: .*Address already in use.*Its log is"):
            LocalBroker(data_dir=tmp_path, properties=properties).start()


def test_the_command_guards_its_data_and_keeps_it_for_another_port(launch, tmp_path):
    data = tmp_path / "dätä, with spaces"
    port = free_port()
    first = launch("broker", "--port", port, "--data-dir", data)
    first.wait_for("is ready")
    write(f"127.0.0.1:{port}", "kept", b"value")

    intruder = launch("broker", "--port", free_port(), "--data-dir", data)
    assert intruder.process.wait() == 1
    assert intruder.stderr.startswith(f"error: another broker is using {data}")

    first.press_ctrl_c()
    assert first.process.wait() == 0
    assert not first.survivors()

    port = free_port()
    second = launch("broker", "--port", port, "--data-dir", data)
    second.wait_for("is ready")
    assert read_first(f"127.0.0.1:{port}", "kept") == b"value"

    (jvm,) = (process for process in second.descendants if process.name() == "java")
    os.kill(jvm.pid, signal.SIGKILL)
    assert second.process.wait() == 1
    assert second.stderr.splitlines()[-1].startswith("error: Kafka was killed by signal 9")
