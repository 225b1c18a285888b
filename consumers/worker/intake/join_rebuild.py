"""The rule that a join partition is not read until its waiting events have been rebuilt."""

from collections.abc import Collection, Iterator

import structlog

from stream_nb.errors import StreamNBError
from stream_nb.join.partition import JoinPartition

from ...kafka.partition_log import scan, span
from ...kafka.port import Cluster, Partition, Reader
from ...runtime.clock import Clock
from .rule import IDLE_POLL_S, Rule

log = structlog.get_logger()

_REBUILD_TURN_S = 0.1  # between two polls of the inputs


class JoinRebuild(Rule):
    """Rebuilds stores from the topic of their changes, in short turns, while inputs are served."""

    def __init__(self, cluster: Cluster, clock: Clock) -> None:
        self._cluster = cluster
        self._clock = clock
        # By join partition. Each yields whenever it can be interrupted.
        self._rebuilds: dict[Partition, Iterator[None]] = {}
        self._reader: Reader | None = None  # shared, since they run one after another

    def start(self, owned: JoinPartition, changes: Partition) -> None:
        self._rebuilds[owned.inbox] = self._rebuild(owned, changes)

    def cancel(self, inbox: Partition) -> None:
        self._rebuilds.pop(inbox, None)

    def run_briefly(self) -> None:
        """Go on rebuilding for one short turn."""
        deadline = self._clock.monotonic() + _REBUILD_TURN_S
        for inbox, rebuild in list(self._rebuilds.items()):
            for _ in rebuild:
                if self._clock.monotonic() >= deadline:
                    return
            del self._rebuilds[inbox]
        self.close()

    def after_steps(self) -> None:
        self.run_briefly()

    @property
    def paused(self) -> Collection[Partition]:
        return self._rebuilds.keys()

    @property
    def poll_timeout(self) -> float:
        return 0 if self._rebuilds else IDLE_POLL_S

    def close(self) -> None:
        if self._reader:
            self._reader.close()
        self._reader = None

    def _rebuild(self, owned: JoinPartition, changes: Partition) -> Iterator[None]:
        """Replay a store's logged changes into it, yielding wherever the worker may poll."""
        started = self._clock.monotonic()
        first, end = span(self._cluster, changes)
        owned.changes_end = end
        try:
            yield from owned.rebuild(first, self._read(changes, first, end) if first < end else ())
        except ValueError as cause:
            raise StreamNBError(
                f"cannot rebuild the waiting events from {changes}: {cause}. To go on without"
                f" them, stop the workers and delete the topic {changes.topic!r}."
            ) from None
        ids = len(owned.store)
        if ids:
            seconds = round(self._clock.monotonic() - started, 1)
            log.info("rebuilt waiting events", partition=changes.number, ids=ids, seconds=seconds)

    def _read(self, changes: Partition, first: int, end: int) -> Iterator[tuple[int, bytes | None]]:
        """Yield the offset and the value of each change."""
        self._reader = self._reader or self._cluster.reader()
        self._reader.seek({changes: first})
        for offset, _, value in scan(self._reader, changes, end):
            yield offset, value
