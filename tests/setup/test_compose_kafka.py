"""The Compose stack's start of Kafka, with its script and its settings, on a real broker."""

import os
import shlex
import subprocess
from contextlib import contextmanager
from pathlib import Path

import yaml
from confluent_kafka.admin import AdminClient, NewTopic

from stream_nb.consumers.dev.child_process import ChildProcess
from stream_nb.consumers.dev.jars import kafka_jars
from stream_nb.consumers.dev.java import find_java
from stream_nb.consumers.dev.local_broker import new_cluster_id
from stream_nb.consumers.dev.ports import LOOPBACK, free_port

ROOT = Path(__file__).parents[2]
SERVICE = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]["kafka"]
FENCED, STARTED = "because its session has timed out", "Kafka Server started"


class ComposeKafka:
    """Stands in for the image: a folder for /opt/kafka, and loopback for the network."""

    def __init__(self, home):
        host, containers, controller = (f"{LOOPBACK}:{free_port()}" for _ in range(3))
        listeners = f"HOST://{host},CONTAINERS://{containers}"
        settings = SERVICE["environment"] | {
            "KAFKA_LISTENERS": f"{listeners},CONTROLLER://{controller}",
            "KAFKA_ADVERTISED_LISTENERS": listeners,
            "KAFKA_CONTROLLER_QUORUM_VOTERS": f"1@{controller}",
            "KAFKA_LOG_DIRS": home / "data",
        }
        properties = home / "server.properties"
        properties.write_text(
            "".join(
                f"{name.removeprefix('KAFKA_').lower().replace('_', '.')}={value}\n"
                for name, value in settings.items()
            )
        )
        java = [str(find_java()), "-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
        java += ["-cp", f"{kafka_jars()}/*"]
        start = home / "bin/kafka-server-start.sh"
        start.parent.mkdir()
        start.write_text(f'#!/bin/sh\nexec {shlex.join(java)} kafka.Kafka "$@"\n')
        start.chmod(0o755)
        storage = ["format", f"--cluster-id={new_cluster_id()}", f"--config={properties}"]
        subprocess.run([*java, "kafka.tools.StorageTool", *storage], check=True)

        shell, mounted, _ = SERVICE["command"].split()
        mounts = dict(volume.split(":")[1::-1] for volume in SERVICE["volumes"])
        self.bootstrap = host
        self.unguarded = [str(start), str(properties)]
        self.guarded = [shell, str(ROOT / mounts[mounted]), *self.unguarded]
        self._log = home / "log"
        self._environment = {name: str(value) for name, value in settings.items()}
        self._environment |= {"KAFKA_HOME": str(home), "PATH": os.environ["PATH"]}

    @contextmanager
    def running(self, command):
        """It ends with a kill -9."""
        process = ChildProcess(command, self._log, self._environment)
        try:
            assert process.wait_for_output(STARTED, 180), process.output()[-3000:]
            yield process
        finally:
            process.kill()


def test_a_killed_node_is_fenced_before_its_broker_starts_and_keeps_its_topics(tmp_path):
    kafka = ComposeKafka(tmp_path)
    client = {"bootstrap.servers": kafka.bootstrap}
    with kafka.running(kafka.unguarded):  # as a volume from before the guard was written
        admin = AdminClient(client)
        admin.create_topics([NewTopic("kept", 1)])["kept"].result(60)
    with kafka.running(kafka.guarded) as restarted:
        assert "kept" in AdminClient(client).list_topics(timeout=60).topics
        before_broker, started, with_broker = restarted.output().partition("Starting broker")
    assert started
    assert FENCED in before_broker
    assert FENCED not in with_broker
