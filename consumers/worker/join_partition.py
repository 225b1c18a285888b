"""One partition of the join: its waiting store, and that store's change log."""

from collections.abc import Callable

from stream_nb.errors import StreamNBError
from stream_nb.join.clock import NEVER
from stream_nb.join.formats import CHANGES, FORWARD, Forward, change_messages
from stream_nb.join.joiner import Findings, Joiner
from stream_nb.join.store import SlotStore

from ..config import Config
from ..kafka.port import Cluster, Partition, Reader, Writer
from ..kafka.scan import scan, span
from .horizon import Limit
from .step import Run

_CACHE_KB = 64_000  # for all partitions together


class JoinPartition:
    def __init__(
        self, config: Config, number: int, partitions: int, contexts: dict[int, bytes]
    ) -> None:
        assert config.labels
        self._settings = config.labels
        self._partitions = partitions
        self._contexts = contexts
        self.inbox = Partition(config.join_topic, number)
        self.changes = Partition(config.waiting_topic, number)
        self._store = SlotStore(config.labels.directory, max(2000, _CACHE_KB // partitions))
        self.joiner = self._new_joiner()
        # No change that is written from now on can land before this offset.
        self.changes_end = self._last_write = 0
        self._limit: Limit | None = None
        self._next_limit: tuple[int, Limit] | None = None

    @property
    def due(self) -> bool:
        """Whether a step is needed even if no message has come."""
        return self.joiner.over_capacity or self._limit is not None

    def rebuild(self, cluster: Cluster, reader: Reader, on_progress: Callable[[], None]) -> None:
        first, self.changes_end = span(cluster, self.changes)
        size = 0
        if first < self.changes_end:
            reader.seek({self.changes: first})
            for offset, _, value in scan(reader, self.changes, self.changes_end):
                on_progress()
                try:
                    changes = CHANGES.open(value)
                except ValueError as error:
                    raise self._lost(f"offset {offset} is damaged ({error})") from None
                self._contexts |= changes.contexts
                for slot in changes.puts:
                    slot.born = 0
                self._store.write(changes.puts, changes.deletes, offset)
                size, self._last_write = changes.size, offset
        self.joiner = self._new_joiner()
        if (found := sum(self.joiner.counts)) != size:
            raise self._lost(f"it gives {found:,} of {size:,} waiting ids")
        if first and not self._last_write:
            raise self._lost("all of its messages were deleted")

    def expect(self, limit: Limit, inbox_end: int) -> None:
        """The limit holds once all that was forwarded before it has been absorbed."""
        self._next_limit = self._next_limit or (inbox_end, limit)

    def reached(self, position: int) -> None:
        if self._next_limit and position >= self._next_limit[0]:
            limit, self._next_limit = self._next_limit[1], None
            self._limit = limit if self._store.due(*limit, 1)[0] else None

    def weigh(self, offset: int, value: bytes | None) -> int:
        """The bytes of a message, and of the stored events that it names."""
        ids = [item.id for item in self._open(offset, value).items]
        return len(value or b"") + self._store.event_bytes(ids)

    def absorb(self, runs: list[Run], step: int, room: int, found: Findings) -> None:
        """Expire what is due, up to `room` bytes of it; then take in the messages."""
        if self.due and self.joiner.expire(*self._limit or (NEVER, 0), room, found):
            self._limit = None
        items = []
        for run in runs:
            for offset, value in zip(run.offsets, run.values, strict=True):
                forward = self._open(offset, value)
                self._contexts |= forward.contexts
                items += forward.items
        self.joiner.meet(items, step, found)

    def write(self, writer: Writer) -> None:
        joiner = self.joiner
        if joiner.changed:
            for message in change_messages(joiner.changed, self._contexts, sum(joiner.counts)):
                writer.send(self.changes.topic, None, message, partition=self.changes.number)
            self._last_write = self.changes_end

    def store(self) -> None:
        self.joiner.flush(self.changes_end)

    def trim(self, cluster: Cluster, absorbed: int) -> None:
        """The last change always stays, to tell an empty store from a lost one."""
        oldest = self._store.oldest_origin()
        cluster.delete_before(self.changes, self._last_write if oldest is None else oldest)
        cluster.delete_before(self.inbox, absorbed)

    def close(self) -> None:
        self._store.close()

    def _open(self, offset: int, value: bytes | None) -> Forward:
        try:
            forward: Forward = FORWARD.open(value)
        except ValueError as error:
            raise StreamNBError(f"cannot read offset {offset} of {self.inbox}: {error}") from None
        if forward.partitions != self._partitions:
            raise StreamNBError(
                f"{self.inbox.topic!r} had {forward.partitions} partitions, and now has"
                f" {self._partitions}, so labels would miss their events. Use a new `name`."
            )
        return forward

    def _new_joiner(self) -> Joiner:
        settings = self._settings
        capacity = max(1, settings.max_waiting // self._partitions)
        return Joiner(self._store, settings.wait_ms, settings.otherwise, capacity)

    def _lost(self, cause: str) -> StreamNBError:
        return StreamNBError(
            f"cannot rebuild the waiting events from {self.changes}: {cause}. To go on without"
            f" them, stop the workers and delete the topic {self.changes.topic!r}."
        )
