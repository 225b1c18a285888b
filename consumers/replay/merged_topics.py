"""Reading topics' past records, merged in time order, with no consumer group and no writes."""

import time
from collections.abc import Callable, Generator, Sequence
from contextlib import closing

import numpy as np

from stream_nb.errors import InputError
from stream_nb.join.clock import MAX_SLACK, NEVER, ReadAhead
from stream_nb.records.batch import Indices
from stream_nb.records.messages import NO_MESSAGES, Messages

from ..config.moments import parse_moment
from ..kafka.partition_queue import PartitionQueue, merge_by_time, message_bytes
from ..kafka.port import (
    MAX_POLL_BYTES,
    Cluster,
    KafkaTroubleError,
    Offsets,
    Partition,
    Reader,
    partitions_of,
)
from ..kafka.retries import Retries
from .pieces import Piece

_POLL_RECORDS = 10_000
_POLL_S = 0.05
_READ_AHEAD_BYTES = 16 * 2**20  # for each partition; past it, times are judged by what has come
_PATIENCE_S = 30
_END_OF_TIME = np.iinfo(np.int64).max

RecordTimes = Callable[[Messages], Indices]


class _Queue(PartitionQueue):
    """One partition's messages up to a fixed end, which get their times once those are sure."""

    def __init__(self, partition: Partition, start: int, end: int, ahead: ReadAhead) -> None:
        super().__init__()
        self.partition = partition
        self.position = start
        self.end = end
        self.watermark = NEVER  # no message that is still to get a time will get an earlier one
        self._ahead = ahead

    @property
    def finished(self) -> bool:
        return self.position >= self.end

    def has_room(self, records: int, size: int) -> bool:
        """Tell whether to poll it. One with nothing to merge has room, since others wait for it."""
        ready = len(self.times)
        return not ready or (ready < records and self.bytes < size)

    def add(self, polled: Messages, position: int, record_times: RecordTimes | None) -> None:
        """Queue polled messages, and give each the time by which it will be merged.

        A time that may come from a wrong clock is settled only once enough messages have followed.
        Merge times never fall, so that the partition keeps its own order.
        """
        wanted = polled.take(slice(polled.offsets.searchsorted(self.end)))
        self.append(wanted)
        self.position = position
        in_doubt = slice(len(self.times), None)
        full = message_bytes(self.messages.take(in_doubt)) > _READ_AHEAD_BYTES
        given = record_times(wanted) if record_times else wanted.times
        steady = self._ahead.read(given, last=self.finished or full)
        if not record_times:
            self.messages.times[in_doubt][: len(steady)] = steady
        times = np.maximum.accumulate(np.concatenate([[self.watermark], steady]))
        self.times = np.concatenate([self.times, times[1:]])
        self.watermark = int(times[-1])


class MergedTopics:
    """The committed records of some topics between two bounds, as one stream in time order."""

    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        start: str | Offsets | None = None,
        end: str | None = None,
        slack: int = MAX_SLACK,
        record_times: RecordTimes | None = None,
    ) -> None:
        """Look up the offsets of `start` and `end`, which are each an offset, a time or an age.

        `end` itself is left out. Partitions are merged by `record_times`, and without it by their
        Kafka timestamps.
        """
        self._cluster = cluster
        self._slack = slack
        partitions = partitions_of(cluster, sorted(set(topics)))
        self._record_times = record_times if len(partitions) > 1 else None
        first = cluster.offsets(partitions, "earliest")
        last = cluster.offsets(partitions, "stable")
        now = time.time()

        def resolve(bound: str | Offsets | None, default: Offsets) -> Offsets:
            if isinstance(bound, str) and bound.isdecimal():
                bound = dict.fromkeys(partitions, int(bound))
            elif isinstance(bound, str):
                bound = cluster.offsets(partitions, parse_moment(bound, now))
            wanted = default | (bound or {})
            return {p: min(max(wanted[p], first[p]), last[p]) for p in partitions}

        self.start = resolve(start, first)
        self.end = resolve(end, last)
        if any(self.start[partition] > self.end[partition] for partition in partitions):
            raise InputError("--from is after --to")
        self._queues = [
            _Queue(p, self.start[p], self.end[p], ReadAhead(slack, round(now * 1000)))
            for p in partitions
        ]

    def progress(self) -> float:
        """Return the share of the offsets between the bounds that have been merged."""
        left = sum(max(queue.end - queue.position, 0) + len(queue.times) for queue in self._queues)
        return 1 - left / max(1, sum(self.end.values()) - sum(self.start.values()))

    def pieces(self) -> Generator[Piece]:
        """Yield the records in time order, polling and merging until each partition is read."""
        with closing(self._cluster.reader()) as reader, closing(Retries(self._cluster)) as retries:
            reader.seek(self.start)
            while not all(queue.finished for queue in self._queues):
                self._fill(reader, [queue for queue in self._queues if not queue.finished])
                counted, _ = retries.split(self._merge())
                if counted:
                    yield Piece(counted)

    def _fill(self, reader: Reader, queues: list[_Queue]) -> None:
        """Poll until some queue advances. One that is far ahead is paused, to bound the memory."""
        records = _POLL_RECORDS // len(queues) + 1
        size = MAX_POLL_BYTES // len(queues)
        wanted = [queue for queue in queues if queue.has_room(records, size)]
        reader.focus([queue.partition for queue in wanted])
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            polled = dict(reader.poll(_POLL_S, _POLL_RECORDS).by_partition())
            positions = {queue: reader.position(queue.partition) for queue in wanted}
            moved = [queue for queue in wanted if positions[queue] > queue.position]
            for queue in moved:
                messages = polled.get(queue.partition, NO_MESSAGES)
                queue.add(messages, positions[queue], self._record_times)
            if moved:
                return
        raise KafkaTroubleError(f"no record came from {wanted[0].partition} in {_PATIENCE_S} s")

    def _merge(self) -> Messages:
        """Take all records that no unread one can precede, by time and then by partition."""
        open_ends = [(q.watermark, rank) for rank, q in enumerate(self._queues) if not q.finished]
        watermark, slowest = min(open_ends, default=(_END_OF_TIME, len(self._queues)))
        parts = []
        for rank, queue in enumerate(self._queues):
            # The slowest may have more at that very time, which precede later partitions'.
            until = watermark if rank <= slowest else watermark - 1
            parts.append(queue.pop(queue.count_until(until)))
        messages, times = merge_by_time(parts)
        if not self._record_times and sum(self.start[p] < self.end[p] for p in self.start) > 1:
            # A backfill comes all at once, and must not expire before another partition's does.
            np.copyto(messages.times, times, where=times - messages.times > self._slack)
        return messages
