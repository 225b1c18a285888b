"""All that the project asks of a Kafka client.

Every call returns or raises within a time limit. Readers see committed records only.
"""

import base64
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple, Protocol

from stream_nb.errors import InputError, StreamNBError
from stream_nb.records.messages import MessageHeaders, Messages
from stream_nb.records.messages import Offsets as Offsets
from stream_nb.records.messages import Partition as Partition

SESSION_TIMEOUT_MS = 6_000
HEARTBEAT_MS = 1_000
MAX_POLL_INTERVAL_MS = 3_600_000  # a takeover may rebuild for minutes; a watchdog ends a hang
TRANSACTION_TIMEOUT_MS = 10_000
CONNECT_TIMEOUT_S = 8
CALL_TIMEOUT_S = 15
JOIN_PATIENCE_S = 60
MAX_MESSAGE_BYTES = 8 * 2**20
MAX_POLL_BYTES = 8 * 2**20  # a poll stops taking more once its messages are past this


class KafkaTroubleError(StreamNBError):
    """A retriable failure: a call failed or its outcome is unknown, and new clients may succeed."""


class SignInError(KafkaTroubleError):
    """There is no token to sign in with, or the broker did not accept this user."""


class KafkaRefusalError(StreamNBError):
    """A permanent failure: the cluster refuses until someone changes a permission or a limit."""


class TooLargeError(KafkaRefusalError):
    """A message or a batch is over its topic's limit."""


class TopicRefusedError(KafkaRefusalError):
    """The cluster will not have such a topic, whoever asks for it."""


NO_EPOCH = -1
Data = bytes | None  # a key or a value
Column = Sequence[Data]
Headers = Sequence[tuple[str, bytes]]
Landmark = Literal["earliest", "stable", "latest"]


class Assignment(NamedTuple):
    """The partitions that a consumer group has given to one member."""

    partitions: list[Partition]
    # The group generation that granted them. A commit under a later one is refused.
    generation: object


class Position(NamedTuple):
    """An offset, with the leader epoch of what lies before it, to detect truncation by."""

    offset: int
    epoch: int = NO_EPOCH


Positions = dict[Partition, Position]
Epochs = Mapping[Partition, int]
Divergences = dict[Partition, int | None]


class Reader(Protocol):
    """A consumer of committed records, from the partitions and offsets that its caller chooses."""

    def seek(self, offsets: Offsets) -> None:
        """Read exactly these partitions, from these offsets."""

    def focus(self, partitions: Sequence[Partition]) -> None:
        """Deliver only from these of its partitions; the others keep their positions."""

    def poll(self, timeout: float, max_records: int) -> Messages:
        """Wait up to `timeout` seconds for the first record; return what is at hand."""

    def position(self, partition: Partition) -> int:
        """Return the next offset to read, past any transaction markers that were read."""

    def last_read(self, partition: Partition) -> Position | None:
        """Return how far it has read since `seek`, or None if it has seen no leader epoch."""

    def close(self) -> None:
        """Release the client, within a time limit."""


class Member(Reader, Protocol):
    """A reader in a consumer group. After each assignment it delivers nothing until `seek`."""

    @property
    def rebalancing(self) -> bool:
        """Tell whether the member still waits for an assignment. Call nothing but `poll` then."""

    def take_assignment(self) -> Assignment | None:
        """Return the assignment that the last poll brought, once, and then None."""


class Writer(Protocol):
    """A producer, which queues messages until `flush`. After any error, only close it."""

    def send(
        self,
        topic: str,
        key: Data,
        value: Data,
        partition: int | None = None,
        headers: Headers = (),
        timestamp: int | None = None,
    ) -> None:
        """Queue one message.

        `timestamp` is in milliseconds since 1970, from 1; by default it is the present.
        """

    def send_many(
        self,
        topic: str,
        keys: Column,
        values: Column,
        keyless_partition: int | None = None,
        headers: Sequence[MessageHeaders] | None = None,
    ) -> None:
        """Queue a message for each key and value. A key picks the partition as in the Java client.

        Messages without a key go to `keyless_partition`, if given. A header's value may be null.
        """

    def append(self, partition: Partition, key: bytes, value: bytes | None) -> int:
        """Send, flush, and return the message's offset."""

    def flush(self) -> None:
        """Wait for every queued send, and raise if any failed."""

    def begin(self) -> None:
        """Begin a transaction."""

    def commit(
        self,
        offsets: Offsets | None = None,
        assignment: Assignment | None = None,
        epochs: Epochs | None = None,
    ) -> None:
        """Flush, then commit the transaction together with the group's offsets and their epochs."""

    def close(self) -> None:
        """Abort an open transaction, within a time limit. Never raises."""


class Cluster(Protocol):
    """A connection to Kafka, which manages topics and offsets, and opens readers and writers."""

    def partition_count(self, topic: str) -> int | None:
        """Return the topic's number of partitions, or None if there is no such topic."""

    def ask_topic_id(self, topic: str) -> Callable[[], str | None]:
        """Start `topic_id` in the background, and return a function that waits for the answer.

        Only writers may be used until the answer is taken.
        """

    def topic_id(self, topic: str) -> str | None:
        """Ask a broker for the topic's id, which changes if the topic is deleted and recreated.

        Return None if there is no such topic, or the broker gives no ids (before Kafka 2.8).
        """

    def create_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Create it with the cluster's default replication, unless it exists; wait for it."""

    def rehearse_topic(self, topic: str, partitions: int, config: Mapping[str, str]) -> None:
        """Raise what `create_topic` would, and create nothing."""

    def topic_operations(self, topic: str) -> set[str] | None:
        """Return what this user may do to the topic, such as `Read`, or None if that is unknown."""

    def group_operations(self, group: str) -> set[str] | None:
        """Return what this user may do in the group, or None if unknown. This does not join it."""

    def take_throttled_seconds(self) -> float:
        """Return how long quotas have held this process's writes back since the last call."""

    def topic_config(self, topic: str) -> dict[str, str]:
        """Return the topic's settings, or none if this user may not read them."""

    def offsets(self, partitions: Sequence[Partition], at: Landmark | int) -> Offsets:
        """Look up each partition's offset at a landmark, or at a time in milliseconds.

        `stable` stops at the first open transaction; `latest` is the high watermark. A time gives
        the first record at or after it, else the stable end.
        """

    def committed_positions(self, group: str, partitions: Sequence[Partition]) -> Positions:
        """Return the group's offsets that exist, once no transaction that holds them is open."""

    def divergences(self, positions: Positions) -> Divergences:
        """Return where each log was cut that has been truncated below its position.

        That is None if the broker does not know the epoch. Every position must have one.
        """

    def delete_before(self, partition: Partition, offset: int) -> None:
        """Delete the partition's records below this offset."""

    def reader(self) -> Reader:
        """Open a reader that joins no consumer group."""

    def member(self, group: str, topics: Sequence[str]) -> Member:
        """Open a reader that shares these topics' partitions with the group's other members."""

    def writer(self, transactional_id: str | None = None) -> Writer:
        """Open a writer. An id fences its last holder, and aborts that one's open transaction."""

    def close(self) -> None:
        """Release the connection. Readers and writers are closed separately."""


def refusal(doing: str, cause: object, too_large: bool = False) -> KafkaRefusalError:
    """Build the error for a call that Kafka refused, with where to look for the remedy."""
    error_class = TooLargeError if too_large else KafkaRefusalError
    return error_class(
        f"Kafka refused while {doing}: {cause}. Check this user's ACLs and the topic's settings"
        " against docs/reference/kafka.md."
    )


def invalid_record(doing: str, cause: object) -> KafkaRefusalError:
    """Build the error for a record that Kafka calls invalid, most often for its lack of a key."""
    return KafkaRefusalError(
        f"Kafka refused while {doing}: {str(cause).rstrip('.')}. If the topic has"
        " cleanup.policy=compact, it takes no record without a key: set cleanup.policy=delete."
    )


def topic_refusal(topic: str, cause: str) -> TopicRefusedError:
    """Build the error for a topic whose name or settings the cluster does not allow."""
    return TopicRefusedError(f"Kafka refused to create topic {topic!r}: {cause.rstrip('.')}.")


def operation_names(constants: Iterable[str]) -> set[str]:
    """Respell ACL operations as Kafka's tools do: `DESCRIBE_CONFIGS` as `DescribeConfigs`."""
    return {constant.title().replace("_", "") for constant in constants}


def bad_tls_files(cause: object) -> InputError:
    """Build the error for a certificate or a key that cannot be loaded."""
    return InputError(
        f"cannot load the TLS files ({cause}). They must be PEM, and an encrypted key needs its"
        " ssl_key_password."
    )


def topic_id_text(uuid: bytes) -> str | None:
    """Spell a topic's id as Kafka's tools do. Return None for all zeros, which stand for no id."""
    return base64.urlsafe_b64encode(uuid).decode().rstrip("=") if any(uuid) else None


def partitions_of(cluster: Cluster, topics: Iterable[str]) -> list[Partition]:
    """List all partitions of these topics, or raise if one of the topics does not exist."""
    partitions = []
    for topic in topics:
        count = cluster.partition_count(topic)
        if count is None:
            raise InputError(
                f"topic {topic!r} does not exist. Check its name, or create it, for example by"
                f" sending it a file: stream-nb send FILE --topic {topic}"
            )
        partitions += [Partition(topic, number) for number in range(count)]
    return partitions
