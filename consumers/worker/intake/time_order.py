"""The rule that all workers read a backlog in time order, when features have a history.

Otherwise a key's history would hold records and labels from the future of the record that is being
predicted. Each worker holds back what it has read ahead, and logs a watermark for each of its
partitions. Records go on up to the lowest watermark among the partitions that have a backlog.
A live record is never held back. All times are in milliseconds.
"""

from collections.abc import Callable, Collection, Sequence

import structlog

from stream_nb.formats.decoder import Decoder
from stream_nb.join.clock import FOREVER, MAX_SLACK, NEVER
from stream_nb.records.messages import Messages, concatenate_messages

from ...config.service import Config
from ...kafka.port import Cluster, Member, Offsets, Partition, partitions_of
from ...model_store.learning_log import Watermark
from ...model_store.replica import Replica
from ...runtime.clock import Clock
from ..join_topics import JoinTopics
from .backlog import Backlog
from .rule import IDLE_POLL_S, Rule

log = structlog.get_logger()

_WINDOWS_A_WAIT = 32
_MIN_WINDOW_RECORDS = 100  # of a partition, however sparse it is
_KEYS_A_WINDOW_RECORD = 4  # so that few records meet their own key within a window
_BACKLOG_RECORDS = 1000  # fewer unread ones are ordinary traffic
_STUCK_MS = 60_000
_ADVANCE_EVERY_MS = 1000  # while nothing is held
_WAITING_POLL_S = 0.02

# Commits watermarks to the learning log, with their partitions' offsets.
Publish = Callable[[dict[Partition, Watermark]], None]


class TimeOrder(Rule):
    """Holds records in a `Backlog`, and moves its watermark as the workers and the join go on."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        member: Member,
        replica: Replica,
        decoder: Decoder,
        join_topics: JoinTopics | None,
        publish: Publish,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._config = config
        self._member = member
        self._replica = replica
        self._decoder = decoder
        self._join_topics = join_topics
        self._publish = publish
        self._clock = clock
        wait = round(config.labels.wait * 1000) if config.labels else 0
        self._window = max(wait // _WINDOWS_A_WAIT, MAX_SLACK)
        self.assign([])

    def assign(self, partitions: Sequence[Partition]) -> None:
        """Start an empty backlog for the assigned inputs, if they need ordering at all."""
        self._inputs = partitions_of(self._cluster, self._config.inputs) if partitions else []
        self._has_peers = not set(self._inputs) <= set(partitions)
        # A lone partition is in order already, unless it must keep pace with the join.
        needed = len(self._inputs) > 1 or self._join_topics is not None
        own = [p for p in partitions if p.topic in self._config.inputs and needed]
        self._backlog = Backlog(own, self._window)
        self._ends: Offsets = {}  # of all inputs, at the last look
        self._backlog_ends: Offsets = {}  # likewise, at the last look that found a backlog
        self._lowest = NEVER  # watermark, at the last look
        self._waiting_since = FOREVER
        self._advanced_at = NEVER

    def admit(self, polled: Messages, limit: int) -> Messages:
        """Return the join's messages, and up to `limit` records whose time has come."""
        backlog = self._backlog
        if not backlog.partitions:
            return polled
        now = self._now
        admitted = []
        for partition, messages in polled.by_partition():
            if partition in backlog.partitions:
                backlog.add(partition, messages, self._decoder.earliest_times(messages), now)
            else:
                admitted.append(messages)
        if len(backlog) >= _BACKLOG_RECORDS and not backlog.catching_up:
            self._start_catching_up()
        released = backlog.release(now, limit)
        if released:
            admitted.append(released)
            self._waiting_since = FOREVER
        return concatenate_messages(admitted)

    def after_steps(self) -> None:
        """Tell the peers how far this worker is, and release the next window if it is due."""
        if not self._backlog.partitions:
            return
        if changed := self._changed_watermarks():
            self._publish(changed)
        if self._backlog or self._now - self._advanced_at >= _ADVANCE_EVERY_MS:
            self._release_next_window()

    @property
    def first_held(self) -> Offsets:
        return self._backlog.first_held

    @property
    def watermarks(self) -> dict[Partition, Watermark]:
        """Those of partitions that still hold records, which spares each window a transaction.

        A drained partition's is published apart, with its position past any transaction marker.
        """
        holding = self._backlog.first_held
        return {p: mark for p, mark in self._changed_watermarks().items() if p in holding}

    @property
    def paused(self) -> Collection[Partition]:
        return self._backlog.full

    @property
    def poll_timeout(self) -> float:
        """The seconds that a poll may wait: none if held records are ready, few if any are held."""
        if not self._backlog:
            return IDLE_POLL_S
        return 0 if self._backlog.has_ready(self._now) else _WAITING_POLL_S

    def _start_catching_up(self) -> None:
        """Hold old records until the next look at the inputs: the watermark may predate them."""
        self._backlog.catching_up = True
        self._backlog.watermark = NEVER
        self._lowest = NEVER
        self._backlog_ends = {}

    def _changed_watermarks(self) -> dict[Partition, Watermark]:
        """Return the watermarks that the learning log lacks, if a peer or the join needs them."""
        if not (self._has_peers or self._join_topics):
            return {}
        watermarks = self._backlog.watermarks(self._ends, self._window_records())
        logged = self._replica.watermarks
        return {p: mark for p, mark in watermarks.items() if mark != logged.get(p)}

    def _window_records(self) -> int:
        """Return how many records of each partition a window has at least."""
        history = self._replica.model.history
        if self._join_topics or not history or not self._ends:
            return _MIN_WINDOW_RECORDS
        return max(history.keys // _KEYS_A_WINDOW_RECORD // len(self._ends), _MIN_WINDOW_RECORDS)

    def _release_next_window(self) -> None:
        """Raise the watermark, once all records below it have been processed and joined."""
        join_topics = self._join_topics
        if self._backlog.has_ready(self._now) or (join_topics and not join_topics.settled):
            return
        self._look_up_ends()
        self._advance_watermark()
        if join_topics and self._backlog.has_ready(self._now):
            join_topics.keep_house()  # so that what is due before this window expires with it

    def _look_up_ends(self) -> None:
        """Find out where the inputs end, and whether the workers are catching up."""
        self._ends = self._cluster.offsets([*self._inputs, self._replica.log], "stable")
        log_end = self._ends.pop(self._replica.log)
        if self._has_peers and self._backlog:
            self._replica.catch_up(log_end)  # for the peers' newest watermarks
        unread = sum(self._unread(self._ends).values())
        if unread >= _BACKLOG_RECORDS or not self._backlog_ends:
            self._backlog_ends = self._ends
        self._backlog.catching_up = bool(self._unread(self._backlog_ends))

    def _unread(self, ends: Offsets) -> dict[Partition, int]:
        """Count the uncommitted offsets before each end, for the partitions that have any."""
        counts = {p: end - self._replica.offsets.get(p, 0) for p, end in ends.items()}
        return {partition: count for partition, count in counts.items() if count > 0}

    def _advance_watermark(self) -> None:
        """Let records go as far as every partition with a backlog allows, unless one is stuck."""
        now = self._now
        backlog = self._backlog
        behind = self._unread(self._ends).keys() | backlog.first_held.keys()
        watermarks = {partition: self._watermark_of(partition) for partition in behind}
        lowest = min(watermarks.values(), default=self._lowest)
        if lowest != self._lowest or not behind:
            backlog.watermark = lowest
            self._lowest = lowest
            self._waiting_since = now
        self._waiting_since = min(self._waiting_since, now) if backlog else FOREVER
        self._advanced_at = now
        if backlog.watermark < FOREVER and now - self._waiting_since >= _STUCK_MS:
            backlog.watermark = FOREVER
            slowest = str(min(watermarks, key=watermarks.__getitem__))
            log.warning("a partition's backlog is not moving; going on without it", slowest=slowest)

    def _watermark_of(self, partition: Partition) -> int:
        """Return the time up to which this partition lets records go on."""
        backlog = self._backlog
        if self._join_topics or partition not in backlog.partitions:
            logged = self._replica.watermarks.get(partition)
            return logged.until if logged else NEVER
        # The worker's own partitions are merged exactly, as far as all have been read.
        if self._member.position(partition) < self._ends.get(partition, 0):
            return backlog.read_until(partition)
        return max(map(backlog.read_until, backlog.partitions))

    @property
    def _now(self) -> int:
        return round(self._clock.time() * 1000)
