"""The join's two topics: which partitions a worker owns, what may expire, and what is trimmed."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from stream_nb.join.clock import NEVER
from stream_nb.join.horizon import Backfill, ExpiryLimit, Horizon
from stream_nb.join.late_join import LateJoin
from stream_nb.join.partition import JoinPartition

from ..config.service import Config
from ..kafka.partition_log import Trimmer
from ..kafka.port import Cluster, Offsets, Partition, partitions_of
from ..model_store.learning_log import Watermark
from ..model_store.replica import Replica
from ..runtime.clock import Clock
from .intake.join_rebuild import JoinRebuild

_TRIM_EVERY_S = 30


class _PendingLimit(NamedTuple):
    """A limit that holds once its join partition has been read to `offset`."""

    offset: int
    limit: ExpiryLimit


class JoinTopics:
    """Looks after the join partitions that a worker owns. Each is the *inbox* of one store."""

    def __init__(
        self, cluster: Cluster, config: Config, replica: Replica, join: LateJoin, clock: Clock
    ) -> None:
        self.join = join
        self.rebuild = JoinRebuild(cluster, clock)
        self._cluster = cluster
        self._config = config
        self._replica = replica
        self._clock = clock
        self._trimmer = Trimmer(cluster)
        self._trimmed_at = clock.monotonic()
        self._horizon = Horizon()
        self._backfill = Backfill(join.settings.wait_ms)
        self._pending: dict[Partition, _PendingLimit] = {}
        self._inbox_ends: Offsets = {}
        self._overdue_ends: Offsets = {}  # the same, if the ends before them were not reached

    def resume(self, partitions: Sequence[Partition]) -> None:
        """Keep each store that no other worker has touched, and begin to rebuild the rest."""
        owned = self.join.owned
        for inbox in list(owned):
            if inbox not in partitions or inbox in self._replica.moved_by_peers:
                owned.pop(inbox).close()
                self._pending.pop(inbox, None)
                self.rebuild.cancel(inbox)
        self._replica.moved_by_peers.clear()
        gained = [p for p in partitions if p.topic == self._config.join_topic and p not in owned]
        if gained:
            self._horizon = Horizon()  # the ends that it holds may predate what is rebuilt
        for inbox in gained:
            self.rebuild.start(self.join.own(inbox.number, whole=False), self._changes(inbox))
        self.rebuild.run_briefly()
        for each in owned.values():  # a new input's former owner may have forwarded to it
            each.caught_up = False
        if self.rebuilt:
            self._note_caught_up(self._cluster.offsets(list(self.rebuilt), "latest"))

    @property
    def rebuilt(self) -> dict[Partition, JoinPartition]:
        """The owned join partitions whose stores are complete."""
        return {p: owned for p, owned in self.join.owned.items() if p not in self.rebuild.paused}

    @property
    def settled(self) -> bool:
        """Tell whether all that was forwarded or due at the last `keep_house` has been joined."""
        return not (self._pending or self.rebuild.paused or self.join.due)

    def allow_expiry(self, positions: Offsets) -> None:
        """Apply each pending limit whose inbox is committed far enough."""
        now = round(self._clock.time() * 1000)
        limits = {}
        for inbox, position in positions.items():
            if inbox in self._pending and position >= self._pending[inbox].offset:
                limits[inbox] = self._pending.pop(inbox).limit
        self.join.allow_expiry(limits, now)

    def is_behind(self, positions: Offsets) -> bool:
        """Tell whether any inbox has failed to keep up with what is forwarded to it."""
        return any(at < self._overdue_ends.get(inbox, 0) for inbox, at in positions.items())

    def keep_house(self) -> None:
        """Work out what may expire next, note whether the join keeps up, and trim its topics."""
        rebuilt = self.rebuilt
        if not rebuilt:
            return
        limit = self._expiry_limit()
        # Looked up after the log was read, so they cover all that those steps forwarded.
        ends = self._cluster.offsets([*rebuilt, *map(self._changes, rebuilt)], "latest")
        self._note_caught_up(ends)
        read = {inbox: self._replica.offsets[inbox] for inbox in rebuilt}
        # Requests keep coming while the inputs wait, so neither target moves until it is reached.
        if not self.is_behind(read):
            late = any(at < self._inbox_ends.get(inbox, 0) for inbox, at in read.items())
            self._inbox_ends = {inbox: ends[inbox] for inbox in rebuilt}
            self._overdue_ends = self._inbox_ends if late else {}
        if not self._pending:
            self._pending = {inbox: _PendingLimit(ends[inbox], limit) for inbox in rebuilt}
        for inbox, owned in rebuilt.items():
            owned.changes_end = ends[self._changes(inbox)]
        if self._clock.monotonic() - self._trimmed_at >= _TRIM_EVERY_S:
            self._trim()

    def _note_caught_up(self, ends: Offsets) -> None:
        """Mark the inboxes that are committed up to these ends, which follow the last step."""
        for inbox, owned in self.rebuilt.items():
            owned.caught_up |= self._replica.offsets[inbox] >= ends[inbox]

    def _expiry_limit(self) -> ExpiryLimit:
        """Work out how far waiting events may expire without missing a label that is in Kafka."""
        replica = self._replica
        now = round(self._clock.time() * 1000)
        # Not the stable end: labels in or behind a producer's open transaction are in Kafka too.
        ends = self._cluster.offsets(partitions_of(self._cluster, self._config.inputs), "latest")
        # Requests are always of today, which says nothing of how far a backlog has got.
        clocks = {
            partition: time for partition, time in replica.clocks.items() if partition in ends
        }
        unread_from = _earliest_unread(replica.watermarks, clocks)
        limit = self._horizon.advance(
            ends, replica.offsets, clocks, self.join.progress, now, unread_from
        )
        backfilling = self._backfill.may_go_on(ends, replica.overdue, now)
        return limit._replace(time=NEVER) if backfilling and self._can_put_off_expiry() else limit

    def _can_put_off_expiry(self) -> bool:
        """Tell whether expiry would only free room, of which half is still free."""
        settings = self.join.settings
        room = settings.max_waiting * len(self.join.owned) / settings.partitions
        used = sum(len(owned.store) for owned in self.join.owned.values())
        return not settings.otherwise and used < room / 2

    def _trim(self) -> None:
        """Delete what no rebuild needs."""
        for inbox, owned in self.rebuilt.items():
            self._trimmer.delete_before(self._changes(inbox), owned.oldest_needed_change)
            self._trimmer.delete_before(inbox, self._replica.offsets[inbox])
        self._trimmed_at = self._clock.monotonic()

    def _changes(self, inbox: Partition) -> Partition:
        """Return the partition that has the changes of this inbox's store."""
        return Partition(self._config.waiting_topic, inbox.number)


def _earliest_unread(watermarks: Mapping[Partition, Watermark], clocks: Offsets) -> Offsets:
    """Return, for each partition, a timestamp that none of its unread records precedes.

    A burst from a wrong clock could claim any time, so none is past the latest time that is sure.
    """
    backed = [watermark.earliest for watermark in watermarks.values() if watermark.backed]
    sure = max([NEVER, *clocks.values(), *backed])
    return {partition: min(mark.earliest, sure) for partition, mark in watermarks.items()}
