"""Real Apache Kafka on loopback, without Docker: for `stream-nb broker`, the demo and the tests."""

import base64
import fcntl
import os
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from stream_nb.errors import StreamNBError

from .child_process import ChildProcess
from .jars import kafka_jars
from .java import find_java
from .ports import LOOPBACK, free_port, why_unavailable

# Relative to the data folder, whose own name then needs no escaping in a properties file.
_PROPERTIES_FILE = "local-broker.properties"
_LOG_FILE = "local-broker.log"
_STORAGE = "kafka-data"

_READY_LINE = "Kafka Server started"
_ACTIVE_LINE = "Performing controller activation"
_FENCED_LINE = "because its session has timed out"
_LOG_FENCING = "org.slf4j.simpleLogger.log.org.apache.kafka.controller.ReplicationControlManager"
_START_SECONDS = 120
_STOP_SECONDS = 30

_JVM_OPTIONS = (
    "-Xms128m",
    "-Xmx768m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",  # writes _READY_LINE
)

_SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    "auto.create.topics.enable": "false",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 2,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 2,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "group.initial.rebalance.delay.ms": 0,
    "broker.heartbeat.interval.ms": 500,
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
}


def new_cluster_id() -> str:
    """Make a random cluster id in Kafka's form: 22 characters of URL-safe Base64."""
    # The leading "A" keeps the id from starting with "-", which would read as an option.
    return "A" + base64.urlsafe_b64encode(uuid.uuid4().bytes).decode()[1:22]


class LocalBroker:
    """One Kafka node, broker and controller in one JVM that never outlives this process.

    Without `port` it takes a free one. Without `data_dir` it uses a temporary folder, which `stop`
    removes. `properties` override its server.properties. Nodes of one cluster share a `cluster_id`,
    and wait for each other: `launch` them all, then `wait_ready` on each.
    """

    def __init__(
        self,
        port: int | None = None,
        data_dir: Path | None = None,
        properties: Mapping[str, object] | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self.port = free_port() if port is None else port
        self.bootstrap = f"{LOOPBACK}:{self.port}"
        self._controller = f"{LOOPBACK}:{free_port()}"
        self._is_alone = "controller.quorum.voters" not in (properties or {})
        self._properties = {
            **_SINGLE_NODE,
            "listeners": f"PLAINTEXT://{self.bootstrap},CONTROLLER://{self._controller}",
            "controller.quorum.voters": f"1@{self._controller}",
            **(properties or {}),
            "log.dirs": _STORAGE,
        }
        self._cluster_id = cluster_id or new_cluster_id()
        self._is_temporary = data_dir is None
        self._data_dir = None if data_dir is None else Path(data_dir).absolute()
        self._lock: int | None = None
        self._jvm: ChildProcess | None = None

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def pid(self) -> int:
        """The JVM's process id."""
        return self._launched().pid

    def start(self) -> None:
        """Start the broker, and wait until it takes requests. A failure leaves nothing running."""
        self.launch()
        self.wait_ready()

    def launch(self) -> None:
        """Start the JVM without waiting for it, after formatting new storage or mending a crash."""
        if self._jvm is not None:
            raise RuntimeError("the broker is already started")
        try:
            reason = why_unavailable(self.port)
            if reason:
                raise StreamNBError(
                    f"Kafka cannot listen on {self.bootstrap}: {reason}. Choose another --port."
                )
            java = [str(find_java()), *_JVM_OPTIONS, "-cp", str(kafka_jars() / "*")]
            folder = self._claim_data_dir()
            if not (folder / _STORAGE / "meta.properties").exists():
                self._format_storage(java, folder)
            elif self._is_alone and not (folder / _STORAGE / ".kafka_cleanshutdown").exists():
                _fence_former_self(
                    [*java, "kafka.Kafka", _PROPERTIES_FILE], self._controller, folder / _LOG_FILE
                )
            self._jvm = ChildProcess([*java, "kafka.Kafka", _PROPERTIES_FILE], folder / _LOG_FILE)
        except BaseException:
            self._kill_and_clean_up()
            raise

    def wait_ready(self) -> None:
        """Wait until Kafka logs that it has started, or else kill it and raise the cause."""
        jvm = self._launched()
        try:
            if not jvm.wait_for_output(_READY_LINE, _START_SECONDS):
                self.check_running()
                raise self._failure(f"was not ready after {_START_SECONDS} s", jvm.output())
        except BaseException:
            self._kill_and_clean_up()
            raise

    def check_running(self) -> None:
        """Raise, with the cause from Kafka's log, if the JVM has ended."""
        jvm = self._launched()
        status = jvm.exit_status()
        if status is not None:
            if status < 0:
                raise self._failure(f"was killed by signal {-status}", log="")
            raise self._failure(f"exited with status {status}", jvm.output())

    def stop(self) -> None:
        """End the broker: in good order if its data is to be kept, else at once."""
        try:
            if self._jvm is not None and not self._is_temporary:
                self._jvm.stop(_STOP_SECONDS)
        finally:
            self._kill_and_clean_up()

    def kill(self) -> None:
        """Kill the JVM as a crash would, and unlock its folder. `start` reuses data and ports."""
        if self._jvm is not None:
            self._jvm.kill()
            self._jvm = None
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def _kill_and_clean_up(self) -> None:
        """Kill the JVM, and delete the data folder if it is a temporary one."""
        self.kill()
        if self._is_temporary and self._data_dir is not None:
            shutil.rmtree(self._data_dir)
            self._data_dir = None

    def _launched(self) -> ChildProcess:
        """Return the JVM's process, which must have been launched."""
        if self._jvm is None:
            raise RuntimeError("the broker is not started")
        return self._jvm

    def _claim_data_dir(self) -> Path:
        """Create and lock the data folder, write the broker's properties into it, and return it.

        The lock comes first, so that a second broker cannot harm the first.
        """
        if self._data_dir is None:
            self._data_dir = Path(tempfile.mkdtemp(prefix="stream-nb-kafka-"))
        folder = self._data_dir
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(folder, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (folder / _PROPERTIES_FILE).write_text(
                "".join(f"{key}={value}\n" for key, value in self._properties.items())
            )
        except BlockingIOError:
            raise StreamNBError(
                f"another broker is using {folder}. Stop it, or choose another --data-dir."
            ) from None
        except OSError as error:
            raise StreamNBError(
                f"Kafka cannot keep its data in {folder}: {error.strerror}. "
                "Choose another --data-dir."
            ) from error
        return folder

    def _format_storage(self, java: list[str], folder: Path) -> None:
        """Run Kafka's storage tool, which a new data folder needs before its first start."""
        arguments = ["format", f"--cluster-id={self._cluster_id}", f"--config={_PROPERTIES_FILE}"]
        tool = ChildProcess([*java, "kafka.tools.StorageTool", *arguments], folder / _LOG_FILE)
        try:
            if tool.wait() != 0:
                raise self._failure("could not format its storage", tool.output())
        finally:
            tool.kill()

    def _failure(self, what: str, log: str) -> StreamNBError:
        """Build the error "Kafka <what>", with the root cause from its log and the log's path."""
        message = f"Kafka {what}"
        # The last exception named is the root cause: Java prints "Caused by" chains inward.
        causes = re.findall(r"\b\w+(?:Exception|Error): .+", log) or log.splitlines()
        if causes:
            message += f": {causes[-1].rstrip('.')}"
        if self._data_dir is not None and not self._is_temporary:
            message += f". Its log is {self._data_dir / _LOG_FILE}"
        return StreamNBError(message)


def _fence_former_self(start: list[str], controller_address: str, log: Path) -> None:
    """Run a killed node's controller alone for a moment, so that the node restarts as fenced.

    Left to itself, a lone node comes back as the leader that it was, resumes any commit that it had
    begun, and is then fenced. With KAFKA-20734 (in 4.3.2 and 4.4.0), it takes a partition without a
    leader for a deleted one, so it drops that commit's markers, and read_committed readers wait for
    ever. configs/kafka-start.sh does the same for the Compose stack.

    Failures are ignored here, since the real start will meet and report them.
    """
    overrides = {
        "process.roles": "controller",
        "listeners": f"CONTROLLER://{controller_address}",
        "broker.session.timeout.ms": 100,
        "broker.heartbeat.interval.ms": 50,
    }
    java, *arguments = start
    arguments += (f"--override={key}={value}" for key, value in overrides.items())
    controller = ChildProcess([java, f"-D{_LOG_FENCING}=info", *arguments], log)
    try:
        controller.wait_for_output(_ACTIVE_LINE, _START_SECONDS)
        controller.wait_for_output(_FENCED_LINE, seconds=3)  # in vain if it was fenced already
        time.sleep(0.3)  # for the decision to reach the disk
    finally:
        controller.stop(grace_seconds=10)
