"""What a worker does about once a second, beside its steps."""

from collections.abc import Callable, Sequence

from ..config.service import Config
from ..kafka.port import Cluster, Offsets, Partition
from ..metrics.monitor import Monitor
from ..model_store.replica import Replica
from ..runtime.clock import Clock
from .blocked_input import BlockedInput
from .join_topics import JoinTopics

_EVERY_S = 1.0


class Housekeeping:
    """A session's chores: commit idle positions, follow the log and the join, and report lag."""

    def __init__(
        self,
        cluster: Cluster,
        config: Config,
        replica: Replica,
        join_topics: JoinTopics | None,
        commit: Callable[[Offsets], None],
        monitor: Monitor,
        clock: Clock,
    ) -> None:
        self._cluster = cluster
        self._replica = replica
        self._join_topics = join_topics
        self._commit = commit
        self._monitor = monitor
        self._clock = clock
        self._blocked = BlockedInput(cluster, config.inputs, monitor, clock)
        self._log_end = 0
        self._last_run = -_EVERY_S

    @property
    def due(self) -> bool:
        return self._clock.monotonic() - self._last_run >= _EVERY_S

    def run(self, positions: Offsets) -> None:
        """Do all chores. Every record before these positions must have been committed."""
        replica = self._replica
        # Past transaction markers, so that their expiry is not taken for lost input.
        self._commit({p: at for p, at in positions.items() if at != replica.offsets[p]})
        # Also how an idle worker finds out that the cluster is gone: polls just come back empty.
        ends = self._cluster.offsets([*positions, replica.log], "stable")
        # Reading the log only as it arrives would not keep up with several busy peers.
        replica.catch_up(self._log_end)
        self._log_end = ends[replica.log]
        self._report_lag(positions, ends)
        self._monitor.model(replica.model)
        if self._join_topics:
            self._join_topics.keep_house()
            self._report_join(self._join_topics)
        self._last_run = self._clock.monotonic()

    def run_while_stalled(self, partitions: Sequence[Partition]) -> None:
        """Report the lag and commit nothing, for a worker whose intake holds all input back."""
        ends = self._cluster.offsets(partitions, "stable")
        self._report_lag({p: self._replica.offsets[p] for p in partitions}, ends)
        self._last_run = self._clock.monotonic()

    def _report_join(self, topics: JoinTopics) -> None:
        """Tell the monitor what waits in the join, and when an untrained model will first learn."""
        join = topics.join
        rebuilding = topics.rebuild.paused
        self._monitor.waiting({} if rebuilding else join.waiting)
        self._monitor.unassumed(join.unassumed)
        untrained = self._replica.model.version == 0
        deadline_ms = join.first_deadline() if untrained and not rebuilding else None
        self._monitor.first_deadline(None if deadline_ms is None else deadline_ms / 1000)

    def _report_lag(self, positions: Offsets, ends: Offsets) -> None:
        """Tell the monitor how far each partition is from its stable end, and what blocks it."""
        self._monitor.lag({p: max(0, ends[p] - position) for p, position in positions.items()})
        self._blocked.note(ends)
