"""Reading the learning log as whole steps, though a step may be several entries."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

import msgspec

from ..kafka.partition_log import scan
from ..kafka.port import Cluster, Partition
from .learning_log import ENTRY, Entry, Part, Seen, Served, Step, StoredOffsets

_Message = tuple[int, bytes | None, bytes | None]  # offset, key and value
# With its offset. None stands for an entry that the reader's own process wrote.
Entries = Iterator[tuple[int, Entry | None]]


class DamagedEntryError(ValueError):
    """An entry of the learning log that cannot be decoded."""

    def __init__(self, log: Partition, offset: int, cause: object) -> None:
        super().__init__(f"cannot read offset {offset} of {log}: {cause}")


class LogReader:
    """A reader of the learning log that joins each step to its parts.

    `on_progress` is called for every message, so that a long read is not taken for a stall.
    """

    def __init__(
        self,
        cluster: Cluster,
        log: Partition,
        position: int,
        own_key: bytes,
        on_progress: Callable[[], None],
    ) -> None:
        self._cluster = cluster
        self._log = log
        self._own_key = own_key
        self._on_progress = on_progress
        self._reader = cluster.reader()
        self._reader.seek({log: position})
        self._ahead: deque[_Message] = deque()  # fetched, and not yet handed out
        # By writer: a step's parts so far, and the offsets of its last step in format 1.
        self._parts: dict[bytes | None, list[bytes]] = defaultdict(list)
        self._unmarked: dict[bytes | None, StoredOffsets] = {}

    @property
    def position(self) -> int:
        """The offset of the next entry to hand out."""
        return self._ahead[0][0] if self._ahead else self._reader.position(self._log)

    def until(self, end: int) -> Entries:
        """Yield the entries before this offset, and wait for any that have not arrived."""
        while self._ahead:
            yield from self._open([self._ahead.popleft()])
        yield from self._open(scan(self._reader, self._log, end))

    def arrived(self) -> Entries:
        """Yield the entries that can be read without waiting."""
        yield from self.until(0)
        while polled := self._reader.poll(0, 1000):
            yield from self._open((m.offset, m.key, m.value) for m in polled)

    def rest_of_steps(self) -> Entries:
        """Read on to a position that lies within no step.

        An entry that has been read is committed, so the rest of its step is in the log already.
        """
        while self._parts or self._unmarked:
            if self._unmarked or not self._ahead:
                end = self._cluster.offsets([self._log], "latest")[self._log]
                self._ahead += scan(self._reader, self._log, end)
            self._unmarked = {k: at for k, at in self._unmarked.items() if self._goes_on(k, at)}
            if not self._ahead or not (self._parts or self._unmarked):
                return
            yield from self._open([self._ahead.popleft()])

    def close(self) -> None:
        self._reader.close()

    def _goes_on(self, key: bytes | None, offsets: StoredOffsets) -> bool:
        """Return whether this writer's next entry continues its last step, in format 1.

        That format does not mark a step's last entry, but all of them have the same offsets.
        """
        with suppress(ValueError):
            entry = ENTRY.open(next((v for _, k, v in self._ahead if k == key), None))
            return isinstance(entry, Step) and entry.offsets == offsets
        return False

    def _open(self, messages: Iterable[_Message]) -> Entries:
        """Decode messages into entries, and hold each `Part` back until its step comes."""
        for offset, key, value in messages:
            self._on_progress()
            try:
                entry = None if key == self._own_key else ENTRY.open(value)
            except ValueError as error:
                raise DamagedEntryError(self._log, offset, error) from None
            if isinstance(entry, Seen | Served):
                self._parts.setdefault(key, [])  # its step has begun
            if isinstance(entry, Part):
                self._parts[key].append(entry.data)
            else:
                yield offset, self._whole(key, entry) if isinstance(entry, Step) else entry

    def _whole(self, key: bytes | None, step: Step) -> Step:
        """Return the step with the bytes of its earlier parts put back in front of its rows."""
        if step.rows:
            self._unmarked[key] = step.offsets
        parts = self._parts.pop(key, [])
        if not step.parts:
            return step
        # Reading starts within a step only at a reset. Its rows went with the replaced model.
        learned = b"".join([*parts, step.learned]) if len(parts) == step.parts else b""
        return msgspec.structs.replace(step, learned=learned)
