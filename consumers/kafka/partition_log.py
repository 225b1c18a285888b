"""One partition's log: finding its ends, reading it up to an offset, and trimming it."""

import time
from collections.abc import Iterator

import structlog

from stream_nb.records.messages import Messages

from .port import Cluster, KafkaRefusalError, KafkaTroubleError, Offsets, Partition, Reader

# Longer than a broker takes to notice and abort a dead worker's transaction.
_PATIENCE_S = 30


def span(cluster: Cluster, partition: Partition) -> tuple[int, int]:
    """Return the partition's first offset and its high watermark."""
    first = cluster.offsets([partition], "earliest")[partition]
    return first, cluster.offsets([partition], "latest")[partition]


def scan(
    reader: Reader, partition: Partition, end: int
) -> Iterator[tuple[int, bytes | None, bytes | None]]:
    """Yield each message's offset, key and value, from the reader's position to at least `end`."""
    for polled in scan_all(reader, {partition: end}):
        yield from zip(polled.offsets.tolist(), polled.keys, polled.values, strict=True)


def scan_all(reader: Reader, ends: Offsets) -> Iterator[Messages]:
    """Yield what the reader delivers until each of these partitions is at least at its end.

    Wait for open transactions in the way, but raise if the positions stand still for too long.
    """
    reached: Offsets = {}
    deadline = 0.0
    while True:
        positions = {partition: reader.position(partition) for partition in ends}
        behind = {p: position for p, position in positions.items() if position < ends[p]}
        if not behind:
            return
        if behind != reached:
            reached = behind
            deadline = time.monotonic() + _PATIENCE_S
        elif time.monotonic() > deadline:
            partition = min(behind)
            raise KafkaTroubleError(
                f"{partition} is stuck at offset {behind[partition]} of {ends[partition]}: a"
                " transaction is still open or a broker is down"
            )
        if polled := reader.poll(timeout=0.01, max_records=1000):
            yield polled


log = structlog.get_logger()


class Trimmer:
    """Deletes records that are no longer needed, where the cluster allows it."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._refused: set[str] = set()

    def delete_before(self, partition: Partition, offset: int) -> None:
        """Delete the records below `offset`. If Kafka refuses, warn once for each topic.

        An untrimmed topic only grows, and loses nothing, so the worker goes on.
        """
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
