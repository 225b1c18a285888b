"""Leader epochs, through confluent-kafka, which checks one only on its way to a fetch."""

import re
import time
from typing import Any

from confluent_kafka import KafkaError, TopicPartition

from ..port import (
    CALL_TIMEOUT_S,
    NO_EPOCH,
    Divergences,
    KafkaTroubleError,
    Partition,
    Position,
    Positions,
)
from .options import failure, translated

_DOING = "looking for a truncation"
# The client gives that offset only in its message.
_DIVERGENCE = re.compile(r"broker end offset is (-?\d+)")
# The check comes before each of these. The last two are for the partition's reader to report.
_CHECKED = {KafkaError._PARTITION_EOF, KafkaError._AUTO_OFFSET_RESET, KafkaError._BAD_COMPRESSION}
_HARMLESS = {KafkaError._TRANSPORT, KafkaError.GROUP_AUTHORIZATION_FAILED}


def as_position(found: Any) -> Position:
    """Convert the client's `TopicPartition` to an offset with its leader epoch."""
    return Position(found.offset, NO_EPOCH if found.leader_epoch is None else found.leader_epoch)


def find_divergences(consumer: Any, positions: Positions) -> Divergences:
    """Return where each log was cut that has been truncated below its position.

    The client checks a leader epoch only before a fetch. So this reads from each position, and
    waits for the first record, end or error. `consumer` must be new, and report partitions' ends.
    """
    divergences: Divergences = {}
    unanswered = set(positions)
    deadline = time.monotonic() + CALL_TIMEOUT_S
    with translated(_DOING):
        consumer.assign(
            [TopicPartition(*p, at.offset, leader_epoch=at.epoch) for p, at in positions.items()]
        )
        while unanswered:
            if time.monotonic() > deadline:
                raise KafkaTroubleError(
                    f"Kafka did not answer within {CALL_TIMEOUT_S} s while {_DOING}"
                )
            message = consumer.poll(0.1)
            if message is None:
                continue
            error = message.error()
            if error and error.code() in _HARMLESS:
                continue
            if error and error.code() not in _CHECKED:
                raise failure(error, _DOING)
            partition = Partition(message.topic(), message.partition())
            found = error and _DIVERGENCE.search(error.str())
            if found:
                end = int(found[1])
                divergences[partition] = end if end >= 0 else None
            unanswered.discard(partition)
            consumer.pause([TopicPartition(*partition)])
    return divergences
