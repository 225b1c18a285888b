"""Reading one partition up to an offset."""

import time
from collections.abc import Iterator

from .port import Cluster, KafkaTroubleError, Partition, Reader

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
