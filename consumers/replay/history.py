"""Topics' history, merged by record time. It joins no group and writes nothing."""

import time
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.join.clock import NEVER, steadied
from stream_nb.records.messages import Messages

from ..kafka.port import Cluster, KafkaTroubleError, Offsets, Partition, Reader, partitions_of
from ..times import parse_moment
from .pieces import TopicPiece

_POLL_RECORDS = 10_000
_PATIENCE_S = 30


class _Queue:
    """One partition's polled messages that are not yet merged."""

    def __init__(self, partition: Partition, start: int, end: int) -> None:
        self.partition, self.position, self.end = partition, start, end
        self.columns: list[list[Any]] = [[], [], [], []]  # a Run's, after its partition
        # A partition's own order comes first, so a record is as late as the latest before it.
        self.times = np.empty(0, np.int64)
        self.latest = NEVER
        self._before: int | None = None

    @property
    def finished(self) -> bool:
        return self.position >= self.end

    def add(self, run: Messages) -> None:
        count = int(np.searchsorted(run.offsets, self.end))
        for column, values in zip(
            self.columns,
            (run.offsets.tolist(), run.times.tolist(), run.keys, run.values),
            strict=True,
        ):
            column += values[:count]

    def moved_to(self, position: int) -> None:
        """Time what was added. The last record waits for the next, which may prove it absurd."""
        self.position = position
        stamps = np.array(self.columns[1][len(self.times) :], np.int64)
        if count := max(0, len(stamps) - (not self.finished)):
            times = np.maximum.accumulate([self.latest, *steadied(stamps, self._before)[:count]])
            self.times, self.latest = np.concatenate([self.times, times[1:]]), int(times[-1])
            self._before = int(stamps[count - 1])


class History:
    def __init__(
        self,
        cluster: Cluster,
        topics: Sequence[str],
        start: str | Offsets | None = None,
        end: str | None = None,
    ) -> None:
        """`start` and `end` are an offset, a time or an age; `end` itself is left out."""
        self._cluster = cluster
        partitions = partitions_of(cluster, sorted(set(topics)))
        first, last = cluster.offsets(partitions, "earliest"), cluster.offsets(partitions, "stable")
        now = time.time()

        def resolve(bound: str | Offsets | None, default: Offsets) -> Offsets:
            if isinstance(bound, str) and bound.isdecimal():
                bound = dict.fromkeys(partitions, int(bound))
            elif isinstance(bound, str):
                bound = cluster.offsets(partitions, parse_moment(bound, now))
            wanted = default | (bound or {})
            return {p: min(max(wanted[p], first[p]), last[p]) for p in partitions}

        self.start, self.end = resolve(start, first), resolve(end, last)
        if any(self.start[partition] > self.end[partition] for partition in partitions):
            raise InputError("--from is after --to")
        self._queues = [_Queue(p, self.start[p], self.end[p]) for p in partitions]

    def progress(self) -> float:
        left = sum(max(queue.end - queue.position, 0) + len(queue.times) for queue in self._queues)
        return 1 - left / max(1, sum(self.end.values()) - sum(self.start.values()))

    def pieces(self) -> Generator[TopicPiece]:
        with closing(self._cluster.reader()) as reader:
            reader.seek(self.start)
            while unfinished := [queue for queue in self._queues if not queue.finished]:
                self._fill(reader, unfinished)
                if piece := self._merge():
                    yield piece

    def _fill(self, reader: Reader, queues: list[_Queue]) -> None:
        """Poll until something moves. A partition that is far ahead of the others waits."""
        room = _POLL_RECORDS // len(queues) + 1
        wanted = {queue.partition: queue for queue in queues if len(queue.times) < room}
        reader.focus(list(wanted))
        deadline = time.monotonic() + _PATIENCE_S
        while time.monotonic() < deadline:
            for partition, polled in reader.poll(0.05, _POLL_RECORDS).by_partition():
                wanted[partition].add(polled)
            moved = {q: at for p, q in wanted.items() if (at := reader.position(p)) > q.position}
            for queue, position in moved.items():
                queue.moved_to(position)
            if moved:
                return
        raise KafkaTroubleError(f"no record came from {next(iter(wanted))} in {_PATIENCE_S} s")

    def _merge(self) -> TopicPiece:
        """All that no unread record can precede, by time and then by partition."""
        open_ends = ((q.latest, rank) for rank, q in enumerate(self._queues) if not q.finished)
        frontier, frontier_rank = min(
            open_ends, default=(np.iinfo(np.int64).max, len(self._queues))
        )
        times = []
        columns: list[list[Any]] = [[], [], [], [], []]
        for rank, queue in enumerate(self._queues):
            count = queue.times.searchsorted(frontier, "right" if rank <= frontier_rank else "left")
            times.append(queue.times[:count])
            queue.times = queue.times[count:]
            columns[0] += [queue.partition] * count
            for merged, column in zip(columns[1:], queue.columns, strict=True):
                merged += column[:count]
                del column[:count]
        order = np.argsort(np.concatenate(times), kind="stable").tolist()
        partitions, offsets, stamps, keys, values = ([c[i] for i in order] for c in columns)
        return TopicPiece(partitions, offsets, np.array(stamps, np.int64), keys, values)
