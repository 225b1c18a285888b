"""One partition of the join: what waits in it, and the changes from which that is rebuilt."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_nb.errors import StreamNBError
from stream_nb.join.census import Census
from stream_nb.join.clock import NEVER
from stream_nb.join.formats import CHANGES, FORWARD, Forward, change_messages
from stream_nb.join.horizon import ExpiryLimit
from stream_nb.join.joiner import Joiner, JoinResult
from stream_nb.join.outages import OutageGuard
from stream_nb.join.slots import Slots
from stream_nb.join.store import SlotStore
from stream_nb.records.messages import Message, Partition

_RESTORED_BYTES = 4 * 2**20  # of changes at once


class JoinSettings(NamedTuple):
    """The config's [labels] section, in the form that the join uses."""

    topic: str
    partitions: int
    wait_ms: int
    otherwise: str | None
    max_waiting: int
    directory: Path | None
    durable: bool  # whether steps report their changes, so that another owner can rebuild
    slack_ms: int  # the record clocks'
    correcting: bool = False  # whether a later label replaces an earlier one
    unknown: tuple[str, ...] = ()  # labels that say that the truth will never be known
    aliases: Mapping[str, str] = {}  # from classes' former names to their present ones


class JoinPartition:
    """One partition of the join: its store, its rules, and the log from which it is rebuilt."""

    def __init__(
        self,
        settings: JoinSettings,
        number: int,
        contexts: dict[int, bytes],
        guard: OutageGuard | None,
        *,
        whole: bool,
    ) -> None:
        self._whole = whole
        self._guard = guard
        self._settings = settings
        self._contexts = contexts
        self.inbox = Partition(settings.topic, number)
        self.store = SlotStore(settings.directory, Census(settings.wait_ms) if guard else None)
        capacity = max(1, settings.max_waiting // settings.partitions)
        rules = settings.wait_ms, settings.otherwise, capacity
        self._joiner = Joiner(
            self.store,
            *rules,
            correcting=settings.correcting,
            guard=guard,
            aliases=settings.aliases,
            unknown=settings.unknown,
        )
        self.changes_end = 0  # no change from now on can land before this offset of their log
        self.caught_up = False  # whether the inbox has nothing unread from this process's inputs
        self._last_change = 0
        self._limit: ExpiryLimit | None = None

    @property
    def due(self) -> bool:
        """True if a step has work here even without messages: slots to expire or to evict."""
        return self._whole and (self._joiner.over_capacity or self._limit is not None)

    @property
    def census(self) -> Census | None:
        """The counts of its waiting events: only with `otherwise`, and not during a rebuild."""
        return self.store.census if self._whole else None

    @property
    def oldest_needed_change(self) -> int:
        """The offset before which the log of changes may be trimmed.

        The last change always stays, to tell an empty store from a lost log.
        """
        oldest = self.store.oldest_origin()
        return self._last_change if oldest is None else oldest

    def rebuild(self, first: int, changes: Iterable[tuple[int, bytes | None]]) -> Iterator[None]:
        """Fill the store from its log of changes, which begins at the offset `first`.

        It yields after each change, so that the caller can serve other input meanwhile. Raises
        ValueError if the log is not whole.
        """
        size = unrestored = 0
        logged: dict[int, bytes] = {}
        outages = None
        for offset, value in changes:
            try:
                change = CHANGES.open(value)
            except ValueError as error:
                raise ValueError(f"offset {offset} is damaged ({error})") from None
            self._contexts |= change.contexts
            outages = change.outages
            logged[offset] = data = change.data()
            size = change.size
            self._last_change = offset
            unrestored = unrestored + len(data)
            if unrestored >= _RESTORED_BYTES:
                self._restore(logged)
                logged = {}
                unrestored = 0
            yield
        if logged:
            self._restore(logged)
        found = len(self.store)
        if found != size:
            raise ValueError(f"it gives {found:,} of {size:,} waiting ids")
        if first and not self._last_change:
            raise ValueError("all of its messages were deleted")
        if self._guard and outages:
            self._guard.adopt(outages)
        self._whole = True

    def allow_expiry(self, limit: ExpiryLimit) -> None:
        """Let coming steps expire slots up to a limit. All forwarded before it must be in."""
        self._limit = limit if self.store.due(limit.time, limit.progress, 1)[0].slots else None

    def open(self, message: Message) -> Slots:
        """Return the items of a join message, and keep the names that they refer to."""
        assert self._whole, f"{self.inbox} was read during its rebuild"
        try:
            forward: Forward = FORWARD.open(message.value)
            items = forward.unpack()
        except ValueError as error:
            place = f"offset {message.offset} of {self.inbox}"
            raise StreamNBError(f"cannot read {place}: {error}") from None
        if forward.partitions != self._settings.partitions:
            raise StreamNBError(
                f"{self.inbox.topic!r} had {forward.partitions} partitions, and now has"
                f" {self._settings.partitions}, so labels would miss their events. Use a new"
                " `name`."
            )
        self._contexts |= forward.contexts
        return items

    def meet(self, items: Slots, progress: int, room: int, result: JoinResult) -> None:
        """Expire what is due, up to `room` bytes of it, and then take in the items."""
        joiner = self._joiner
        limit = self._limit or ExpiryLimit(NEVER, 0)
        joiner.origin = self.changes_end
        if self.due:
            changed, finished = joiner.expire(limit.time, limit.progress, room, result)
            self._log(changed, result)
            self._limit = None if finished else self._limit
        self._log(joiner.meet(items, progress, result), result)

    def close(self) -> None:
        self.store.close()

    def _log(self, changed: Slots, result: JoinResult) -> None:
        """Add changed slots to the step's messages for the log, if this join is durable."""
        if changed and self._settings.durable:
            outages = self._guard.state if self._guard else None
            changes = change_messages(changed, self._contexts, len(self.store), outages)
            result.changes += ((self.inbox.number, change) for change in changes)
            result.changed.add(self.inbox)
            self._last_change = self.changes_end

    def _restore(self, logged: dict[int, bytes]) -> None:
        """Apply logged changes, given as packed slots by the offsets of their messages."""
        slots = Slots.unpack(b"".join(logged.values()))
        ends = np.cumsum([*map(len, logged.values())])
        slots.heads["origin"] = np.array([*logged])[ends.searchsorted(slots.starts, "right")]
        slots.heads["born"] = 0
        self._joiner.restore(slots)
