"""The cluster, through confluent-kafka."""

import struct
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic, OffsetSpec

from ...config.kafka import KafkaSettings
from ..adapter_base import throttled_writes
from ..failures import BAD_TOPIC_CODES, cannot_connect
from ..fitting_writer import FittingWriter
from ..port import (
    CALL_TIMEOUT_S,
    CONNECT_TIMEOUT_S,
    Divergences,
    KafkaTroubleError,
    Landmark,
    Offsets,
    Partition,
    Positions,
    operation_names,
    topic_id_text,
    topic_refusal,
)
from ..time_limit import retried
from .epochs import as_position, find_divergences
from .options import failure, open_client, translated
from .reader import ConfluentMember, ConfluentReader
from .writer import ConfluentWriter

# The client insists on a group's name, though it joins none without a subscription. It still
# looks up that group's coordinator, which a broker with ACLs logs as a harmless denial.
_UNUSED_GROUP = "stream-nb-unused"
_SIGN_IN_ERRORS = {KafkaError._AUTHENTICATION, KafkaError._SSL}
_NOT_FOUND = {KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.GROUP_ID_NOT_FOUND}
_DENIED = {KafkaError.TOPIC_AUTHORIZATION_FAILED, KafkaError.GROUP_AUTHORIZATION_FAILED}
_ELECTING = {
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}


class ConfluentCluster:
    """The port's `Cluster`, on confluent-kafka's admin client."""

    def __init__(self, settings: KafkaSettings) -> None:
        """Wait until a broker answers, or raise with the first cause that the client reported."""
        self._settings = settings
        errors: list[Any] = []
        self._client_errors = errors
        self._admin = open_client(AdminClient, "admin", settings, {"error_cb": errors.append})
        deadline = time.monotonic() + CONNECT_TIMEOUT_S
        has_one_address = "," not in settings.bootstrap_servers
        while not self._has_metadata():
            self._admin.poll(0)  # which calls `error_cb`
            # With one address, a refused sign-in will not get any better.
            refused = has_one_address and any(e.code() in _SIGN_IN_ERRORS for e in errors)
            if refused or time.monotonic() > deadline:
                causes = (e.str() for e in errors if e.code() != KafkaError._ALL_BROKERS_DOWN)
                self.close()
                raise cannot_connect(settings, next(causes, ""))

    def _has_metadata(self) -> bool:
        """Tell whether any broker has answered yet.

        The admin calls would wait for one broker in particular, which may be down.
        """
        try:
            return bool(self._admin.cluster_id(timeout=0.1))
        except KafkaException:
            return False

    def partition_count(self, topic: str) -> int | None:
        """Return the topic's number of partitions, or None if there is no such topic."""
        doing = f"looking up topic {topic!r}"
        with translated(doing):
            described = self._admin.list_topics(topic, CALL_TIMEOUT_S).topics[topic]
        if described.error and described.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            return None
        if described.error:
            raise failure(described.error, doing)
        return len(described.partitions)

    def topic_id(self, topic: str) -> str | None:
        return self.ask_topic_id(topic)()

    def ask_topic_id(self, topic: str) -> Callable[[], str | None]:
        """Ask for the topic's id without blocking. Return a function that waits for the answer."""
        asked = self._admin.describe_topics(
            TopicCollection([topic]), request_timeout=CALL_TIMEOUT_S
        )
        return lambda: _topic_id(topic, asked[topic])

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create the topic unless it exists, and wait until each partition has a leader."""
        self._ask_for_topic(topic, partitions, config, validate_only=False)
        deadline = time.monotonic() + CALL_TIMEOUT_S
        count = self.partition_count(topic)
        while not count:
            if time.monotonic() > deadline:
                raise KafkaTroubleError(f"topic {topic!r} did not appear after its creation")
            time.sleep(0.02)
            count = self.partition_count(topic)
        # Only a leader can answer this.
        self.offsets([Partition(topic, number) for number in range(count)], "latest")

    def rehearse_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        self._ask_for_topic(topic, partitions, config, validate_only=True)

    def _ask_for_topic(
        self, topic: str, partitions: int, config: Mapping[str, str], *, validate_only: bool
    ) -> None:
        """Ask Kafka to create the topic, or only to validate it. One that exists is no error."""
        new = NewTopic(topic, partitions, config=dict(config))
        asked = self._admin.create_topics(
            [new], request_timeout=CALL_TIMEOUT_S, validate_only=validate_only
        )
        error = _error_of(asked[topic])
        if error and error.code() in BAD_TOPIC_CODES:
            raise topic_refusal(topic, f"{error.name()}: {error.str()}")
        if error and error.code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise failure(error, f"creating topic {topic!r}")

    def topic_operations(self, topic: str) -> set[str] | None:
        """Return what the ACLs let this user do to the topic, or None if Kafka does not say."""
        asked = self._admin.describe_topics(
            TopicCollection([topic]),
            request_timeout=CALL_TIMEOUT_S,
            include_authorized_operations=True,
        )
        return _operations(asked[topic], f"looking up topic {topic!r}")

    def group_operations(self, group: str) -> set[str] | None:
        """Return what the ACLs let this user do in the group, or None if Kafka does not say."""
        asked = self._admin.describe_consumer_groups(
            [group], request_timeout=CALL_TIMEOUT_S, include_authorized_operations=True
        )
        return _operations(asked[group], f"looking up group {group!r}")

    def take_throttled_seconds(self) -> float:
        return throttled_writes.take()

    def topic_config(self, topic: str) -> dict[str, str]:
        """Return the topic's settings, or none if this user may not read them."""
        resource = ConfigResource("topic", topic)
        asked = self._admin.describe_configs([resource], request_timeout=CALL_TIMEOUT_S)
        described = asked[resource]
        error = _error_of(described)
        if error and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            return {}
        with translated(f"reading the settings of {topic!r}"):
            return {name: entry.value for name, entry in described.result().items()}

    def offsets(self, partitions: Sequence[Partition], at: Landmark | int) -> Offsets:
        """Look up each partition's offset at a landmark or a time, waiting out leader elections.

        A time after a partition's last record gives its stable end.
        """
        if not partitions:
            return {}
        if isinstance(at, int):
            spec = OffsetSpec.for_timestamp(at)
        else:
            spec = OffsetSpec.earliest() if at == "earliest" else OffsetSpec.latest()
        level = IsolationLevel.READ_UNCOMMITTED if at == "latest" else IsolationLevel.READ_COMMITTED

        def ask() -> Offsets:
            """Ask once, and raise where an offset of -1 stands for a failure."""
            wanted = {TopicPartition(*partition): spec for partition in partitions}
            found = self._admin.list_offsets(
                wanted, isolation_level=level, request_timeout=CALL_TIMEOUT_S
            )
            offsets = {Partition(p.topic, p.partition): f.result().offset for p, f in found.items()}
            # The client gives -1, and no error, for a request that failed or timed out.
            late = time.monotonic() - started >= CALL_TIMEOUT_S / 2
            if min(offsets.values()) < 0 and (late or not isinstance(at, int)):
                code = KafkaError._TIMED_OUT if late else KafkaError.LEADER_NOT_AVAILABLE
                raise KafkaException(KafkaError(code))
            return offsets

        self._admin.poll(0)  # or its log lines and complaints would pile up
        self._client_errors.clear()
        with translated("listing offsets"):
            started = time.monotonic()
            offsets = retried(ask, _is_electing)
            # For a time, -1 also means that no record is that late. Believe it the second time.
            after_the_end = [partition for partition in partitions if offsets[partition] < 0]
            if after_the_end:
                ends = offsets | self.offsets(after_the_end, "stable")
                offsets = {p: found if found >= 0 else ends[p] for p, found in ask().items()}
        return offsets

    def committed_positions(self, group: str, partitions: Sequence[Partition]) -> Positions:
        """Return the group's committed offsets with their leader epochs, without joining it."""
        doing = f"reading the offsets of group {group!r}"
        with closing(self._consumer(group)) as consumer, translated(doing):
            found = consumer.committed([TopicPartition(*p) for p in partitions], CALL_TIMEOUT_S)
        for partition in found:
            if partition.error:
                raise failure(partition.error, doing)
        return {Partition(p.topic, p.partition): as_position(p) for p in found if p.offset >= 0}

    def divergences(self, positions: Positions) -> Divergences:
        """Return where each log was cut that has been truncated below its position."""
        if not positions:
            return {}
        with closing(self._consumer(_UNUSED_GROUP, report_ends=True)) as consumer:
            return find_divergences(consumer, positions)

    def delete_before(self, partition: Partition, offset: int) -> None:
        """Delete the partition's records below this offset, and wait for the outcome."""
        wanted = [TopicPartition(*partition, offset)]
        with translated(f"trimming {partition}"):
            asked = self._admin.delete_records(wanted, request_timeout=CALL_TIMEOUT_S)
            for deleted in asked.values():
                deleted.result()

    def reader(self) -> ConfluentReader:
        return ConfluentReader(self._consumer(_UNUSED_GROUP))

    def member(self, group: str, topics: Sequence[str]) -> ConfluentMember:
        return ConfluentMember(self._consumer(group), group, topics)

    def writer(self, transactional_id: str | None = None) -> FittingWriter:
        """Open a writer whose batches fit their topics. An id fences its last holder."""
        writer = ConfluentWriter(self._settings, transactional_id)
        return FittingWriter(writer, self, self._settings)

    def close(self) -> None:
        self._admin = None  # it closes when its last reference goes

    def _consumer(self, group: str, *, report_ends: bool = False) -> Any:
        """Open a consumer that has not yet joined `group`. It can report each partition's end."""
        # message.max.bytes limits nothing that is read, but may not exceed fetch.max.bytes.
        own = {"group.id": group, "message.max.bytes": 1000, "enable.partition.eof": report_ends}
        return open_client(Consumer, "consumer", self._settings, own)


def _error_of(future: Any) -> Any:
    """Wait for an admin call, and return its `KafkaError`, or None if it succeeded."""
    raised = future.exception()
    return raised.args[0] if raised else None


def _topic_id(topic: str, asked: Any) -> str | None:
    """Wait for a topic's description, and return its id, or None if there is no such topic."""
    error = _error_of(asked)
    if error and error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
        return None
    with translated(f"looking up topic {topic!r}"):
        found = asked.result().topic_id
    # The client would spell it in another Base64 alphabet than Kafka's.
    halves = found.get_most_significant_bits(), found.get_least_significant_bits()
    return topic_id_text(struct.pack(">qq", *halves))


def _operations(asked: Any, doing: str) -> set[str] | None:
    """Wait for a topic's or a group's description, and return what this user may do with it.

    The set is empty if the user may not even describe it. None means that Kafka does not say.
    """
    error = _error_of(asked)
    if error and error.code() in _NOT_FOUND:
        return None
    if error and error.code() in _DENIED:
        return set()
    with translated(doing):
        allowed = asked.result().authorized_operations
    return operation_names(operation.name for operation in allowed) if allowed else None


def _is_electing(error: Exception) -> bool:
    """Tell whether the error means that a partition has no leader yet, so a retry may succeed."""
    return isinstance(error, KafkaException) and error.args[0].code() in _ELECTING
