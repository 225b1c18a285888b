"""The cluster, through kafka-python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from threading import Lock
from typing import Any, TypeVar
from uuid import UUID

from kafka import TopicPartition, errors
from kafka.admin import ConfigResource, OffsetSpec

from ...config.kafka import KafkaSettings
from ..adapter_base import throttled_writes
from ..failures import BAD_TOPIC_CODES, cannot_connect
from ..fitting_writer import FittingWriter
from ..port import (
    CALL_TIMEOUT_S,
    Divergences,
    KafkaTroubleError,
    Landmark,
    Offsets,
    Partition,
    Position,
    Positions,
    SignInError,
    operation_names,
    topic_id_text,
    topic_refusal,
)
from ..time_limit import close_quietly, in_background, retried, within
from .client_log import capture_client_log, client_log
from .internals import close_consumer, epoch_end, patch_client
from .options import connected_client, translated
from .reader import PythonMember, PythonReader
from .whole_batches import patch_fetcher
from .writer import PythonWriter

T = TypeVar("T")


class PythonCluster:
    """The port's `Cluster`, on kafka-python's admin client."""

    def __init__(self, settings: KafkaSettings) -> None:
        """Patch the client and connect, or raise with the cause that its log gave."""
        capture_client_log()
        patch_fetcher()
        patch_client()
        self._settings = settings
        # Writers ask from their own threads, and the client fails calls that find it busy.
        self._describing = Lock()
        client_log.connection_failure = ""
        try:
            self._admin = connected_client("admin", settings)
        except SignInError:
            raise
        except KafkaTroubleError:
            raise cannot_connect(settings, client_log.connection_failure) from None

    def partition_count(self, topic: str) -> int | None:
        """Return the topic's number of partitions, or None if there is no such topic."""
        described = self._describe(topic)
        return len(described["partitions"]) if described else None

    def topic_id(self, topic: str) -> str | None:
        """Ask a broker for the topic's id. Return None if there is no such topic, or no id."""
        found = self._describe(topic).get("topic_id")
        return topic_id_text(UUID(str(found)).bytes) if found else None

    def ask_topic_id(self, topic: str) -> Callable[[], str | None]:
        return in_background("looking up a topic", partial(self.topic_id, topic)).result

    def _describe(self, topic: str) -> dict[str, Any]:
        """Fetch the topic's id and partitions, or an empty dict if there is no such topic."""

        def describe() -> dict[str, Any]:
            (described,) = self._admin.describe_topics([topic])
            error = errors.for_code(described["error_code"])
            if error is errors.UnknownTopicOrPartitionError:
                return {}
            if error is not errors.NoError:
                raise error(topic)
            return dict(described)

        with self._describing:
            return _call(f"looking up topic {topic!r}", describe)

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create the topic unless it exists, and wait until it can be used."""
        self._ask_for_topic(topic, partitions, config, validate_only=False)
        _call(f"creating topic {topic!r}", lambda: self._admin.wait_for_topics([topic]))

    def rehearse_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        self._ask_for_topic(topic, partitions, config, validate_only=True)

    def _ask_for_topic(
        self, topic: str, partitions: int, config: Mapping[str, str], *, validate_only: bool
    ) -> None:
        """Ask Kafka to create the topic, or only to validate it. One that exists is no error."""

        def ask() -> None:
            new = {topic: {"num_partitions": partitions, "configs": config}}
            # The client's own error would bury the broker's reason in the whole request.
            asked = self._admin.create_topics(new, validate_only=validate_only, raise_errors=False)
            (answer,) = asked["topics"]
            error = errors.for_code(answer["error_code"])
            reason = answer["error_message"]
            if error.errno in BAD_TOPIC_CODES:
                raise topic_refusal(topic, f"{error.message}: {reason or error.description}")
            if error not in (errors.NoError, errors.TopicAlreadyExistsError):
                raise error(reason or topic)

        _call(f"creating topic {topic!r}", ask)

    def topic_operations(self, topic: str) -> set[str] | None:
        """Return what the ACLs let this user do to the topic, or None if Kafka does not say."""
        # Kafka gives them for a topic that does not exist, too.
        with self._describing:
            doing = f"looking up topic {topic!r}"
            (described,) = _call(doing, lambda: self._admin.describe_topics([topic]))
        if described["error_code"] == errors.TopicAuthorizationFailedError.errno:
            return set()
        return operation_names(described["authorized_operations"] or ()) or None

    def group_operations(self, group: str) -> set[str] | None:
        """Return what the ACLs let this user do in the group, or None if Kafka does not say."""

        def describe() -> set[str] | None:
            try:
                described = self._admin.describe_groups([group])[group]
            except errors.GroupAuthorizationFailedError:
                return set()
            return operation_names(described["authorized_operations"] or ()) or None

        # A new cluster has no coordinator until it is first asked for one.
        return _call(
            f"looking up group {group!r}", lambda: retried(describe, _is_transient, seconds=10)
        )

    def take_throttled_seconds(self) -> float:
        return throttled_writes.take()

    def topic_config(self, topic: str) -> dict[str, str]:
        """Return all the topic's settings, defaults included, or none if they may not be read."""
        resources = [ConfigResource("TOPIC", topic)]
        with self._describing:
            described = _call(
                f"reading the settings of {topic!r}",
                lambda: self._admin.describe_configs(resources, config_filter="all"),
            )
        return {name: entry["value"] for name, entry in described["topic"][topic].items()}

    def offsets(self, partitions: Sequence[Partition], at: Landmark | int) -> Offsets:
        """Look up each partition's offset at a landmark or a time, waiting out leader elections.

        A time after a partition's last record gives its stable end.
        """
        if not partitions:
            return {}
        if isinstance(at, int):
            spec = at
        else:
            spec = OffsetSpec.EARLIEST if at == "earliest" else OffsetSpec.LATEST
        wanted = {TopicPartition(*partition): spec for partition in partitions}
        isolation = "read_uncommitted" if at == "latest" else "read_committed"
        ask = partial(self._admin.list_partition_offsets, wanted, isolation)
        found = _call("listing offsets", lambda: retried(ask, _is_transient))
        offsets = {partition: found[TopicPartition(*partition)].offset for partition in partitions}
        after_the_end = [partition for partition in partitions if offsets[partition] < 0]
        if after_the_end:
            offsets |= self.offsets(after_the_end, "stable")
        return offsets

    def committed_positions(self, group: str, partitions: Sequence[Partition]) -> Positions:
        """Return the group's committed offsets with their leader epochs, without joining it."""
        # A consumer of its own each time: after a timed-out fetch, the client answers the next
        # question with the stale reply.
        consumer = connected_client("consumer", self._settings, group_id=group)

        def fetch() -> Positions:
            found = {p: consumer.committed(TopicPartition(*p), metadata=True) for p in partitions}
            return {p: Position(at.offset, at.leader_epoch) for p, at in found.items() if at}

        try:
            return _call(f"reading the offsets of group {group!r}", fetch)
        finally:
            close_consumer(consumer)

    def divergences(self, positions: Positions) -> Divergences:
        """Return where each log was cut that has been truncated below its position.

        A log was truncated if the position's leader epoch now ends before that position, or is
        unknown.
        """
        ends = {}
        for partition, position in positions.items():
            ask = partial(self._epoch_end, partition, position.epoch)
            end = _call(
                f"looking for a truncation of {partition}", partial(retried, ask, _is_transient)
            )
            if end is None or end < position.offset:
                ends[partition] = end
        return ends

    def _epoch_end(self, partition: Partition, epoch: int) -> int | None:
        """Ask the partition's leader where that epoch ends. Return None if it does not know it."""
        described = self._describe(partition.topic).get("partitions", [])
        leaders = {each["partition_index"]: each["leader_id"] for each in described}
        if leaders.get(partition.number, -1) < 0:
            raise errors.LeaderNotAvailableError(str(partition))
        with self._describing:
            return epoch_end(self._admin, leaders[partition.number], partition, epoch)

    def delete_before(self, partition: Partition, offset: int) -> None:
        """Delete the partition's records below this offset, and wait for the outcome."""
        wanted = {TopicPartition(*partition): offset}
        _call(f"trimming {partition}", lambda: self._admin.delete_records(wanted))

    def reader(self) -> PythonReader:
        return PythonReader(connected_client("consumer", self._settings))

    def member(self, group: str, topics: Sequence[str]) -> PythonMember:
        return PythonMember(connected_client("consumer", self._settings, group_id=group), topics)

    def writer(self, transactional_id: str | None = None) -> FittingWriter:
        return FittingWriter(PythonWriter(self._settings, transactional_id), self, self._settings)

    def close(self) -> None:
        close_quietly(self._admin.close)


def _is_transient(error: Exception) -> bool:
    return isinstance(error, errors.RetriableError)


def _call(doing: str, call: Callable[[], T]) -> T:
    """Make a call to the client within the port's time limit, and translate its errors."""
    with translated(doing):
        return within(CALL_TIMEOUT_S, doing, call)
