"""One partition's log: finding its ends, reading it up to an offset, and trimming it."""

import time
from collections.abc import Iterator

import structlog

from .port import Cluster, KafkaRefusalError, KafkaTroubleError, Partition, Reader

# Longer than a broker takes to notice and abort a dead worker's transaction.
_PATIENCE_S = 30


def span(cluster: Cluster, partition: Partition) -> tuple[int, int]:
    """Its first offset and its high watermark."""
    first = cluster.offsets([partition], "earliest")[partition]
    return first, cluster.offsets([partition], "latest")[partition]


def scan(
    reader: Reader, partition: Partition, end: int
) -> Iterator[tuple[int, bytes | None, bytes | None]]:
    """Offset, key and value of each message until the position reaches `end`, maybe beyond.

    Waits for open transactions in the way, and gives up when nothing moves.
    """
    reached, deadline = -1, 0.0
    while (position := reader.position(partition)) < end:
        if position > reached:
            reached, deadline = position, time.monotonic() + _PATIENCE_S
        elif time.monotonic() > deadline:
            raise KafkaTroubleError(
                f"{partition} is stuck at offset {position} of {end}: a transaction is still open"
                " or a broker is down"
            )
        polled = reader.poll(0.01, 1000)
        yield from zip(polled.offsets.tolist(), polled.keys, polled.values, strict=True)


log = structlog.get_logger()


class Trimmer:
    """An untrimmed topic loses nothing, so a refusal is a warning, and the next call asks again."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._refused: set[str] = set()

    def delete_before(self, partition: Partition, offset: int) -> None:
        topic = partition.topic
        try:
            self._cluster.delete_before(partition, offset)
        except KafkaRefusalError as refusal:
            if topic not in self._refused:
                self._refused.add(topic)
                log.warning(
                    f"topic {topic!r} may not be trimmed, and will grow until this user has Delete"
                    " on it",
                    cause=str(refusal),
                )
        else:
            self._refused.discard(topic)
