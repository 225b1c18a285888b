"""What waits for its other half, on disk. Scratch space: a restart never reads it back.

Slots are appended to one file. Once it is half dead, a sweep slides the live ones to its front,
a little with each write, and keeps their order.
"""

import os
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np

from stream_nb.errors import StreamNBError
from stream_nb.join.census import Census
from stream_nb.join.index import SlotIndex
from stream_nb.join.index_kernel import NONE, UNUSED
from stream_nb.join.rules_kernel import GONE, STATES
from stream_nb.join.slots import NO_SLOTS, Slots, hashes_of
from stream_nb.records.batch import Indices

STEP_BYTES = 8_000_000  # of slots at once
_DUE_AT_ONCE = 20_000
_READ_BYTES = 2**20
_GAP_BYTES = 512  # reading past this much is quicker than another call
_SPARE_BYTES = 8 * 2**20  # dead, and not worth a sweep
_SWEEP_PACE = 4  # bytes swept for each one that is written or dies


class Stored(NamedTuple):
    """Slots read from the file, with their index entries, which hold until the next change."""

    entries: Indices
    slots: Slots

    def take(self, rows: Indices | slice) -> "Stored":
        return Stored(self.entries[rows], self.slots.take(rows))


_NOTHING = Stored(np.empty(0, np.int64), NO_SLOTS)


class SlotStore:
    """One join partition's slots: in a scratch file, with an index in memory."""

    def __init__(self, folder: Path | None, census: Census | None = None) -> None:
        self.counts = np.zeros(STATES, np.int64)  # of slots, by state
        self.census = census
        self.file_bytes = self._live_bytes = 0
        self._sweep: tuple[int, int] | None = None  # from where it reads, to where it writes
        self._index = SlotIndex()
        self._folder = folder or Path(tempfile.gettempdir())
        with self._translate_disk_errors():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file, path = tempfile.mkstemp(prefix="stream-nb-waiting-", dir=self._folder)
            self._close = weakref.finalize(self, os.close, self._file)
            os.unlink(path)  # so that not even kill -9 leaves users' records behind

    def __len__(self) -> int:
        return int(self.counts.sum())

    def find(self, items: Slots) -> Stored:
        """Read the slots of these items' ids, each once. A hash collision may add another id's."""
        entries = np.sort(self._index.find(hashes_of(items.ids))[0])
        again = np.flatnonzero(entries[1:] == entries[:-1])
        return self._read(np.delete(entries, again) if len(again) else entries)

    def bytes_to_find(self, items: Slots) -> int:
        """Return the most bytes that `find` would read for these items, without reading them."""
        return int(self._index.sizes(self._index.find(hashes_of(items.ids))[0]).sum())

    def due(
        self, until: int, born_by: int, room: int, most: int = _DUE_AT_ONCE
    ) -> tuple[Stored, bool]:
        """Read the slots due before `until`, soonest first, and tell whether those were all.

        It stops at `most` slots or about `room` bytes, and skips ids that arrived after the join's
        progress was `born_by`, since their labels may not have been read yet.
        """
        index = self._index
        most = min(most, _DUE_AT_ONCE)
        after = NONE
        while len(entries := index.soonest(until, most, after)):
            read = self._read(entries[: _fitting(index.sizes(entries), max(room, _READ_BYTES))])
            born = np.flatnonzero(read.slots.heads["born"] <= born_by)
            if len(born):
                taken = born[: _fitting(read.slots.sizes[born], room)]
                whole = len(taken) == len(born) and len(read.entries) == len(entries) < most
                return read.take(taken), whole
            after = read.entries.item(-1)
        return _NOTHING, True

    def replace(self, old: Stored, new: Slots) -> None:
        """Remove the `old` slots, and append the packed `new` ones that are not GONE."""
        index = self._index
        states = new.heads["state"]
        index.remove(old.entries)
        kept = new.take(np.flatnonzero(states != GONE)) if GONE in states else new
        if kept:
            self._write(new.data, self.file_bytes)
            offsets = self.file_bytes + kept.starts
            index.add(hashes_of(kept.ids), offsets, kept.sizes, kept.heads["deadline"])
            self.file_bytes += len(new.data)
        self.counts += np.bincount(kept.heads["state"], minlength=STATES)
        self.counts -= np.bincount(old.slots.heads["state"], minlength=STATES)
        if self.census:
            self.census.update(old.slots.heads, kept.heads)
        dead = int(old.slots.sizes.sum())
        self._live_bytes += int(kept.sizes.sum()) - dead
        self._sweep_a_little(_SWEEP_PACE * (len(new.data) + dead))

    def first_deadline(self) -> int:
        """Return the earliest deadline of any slot. The store must not be empty."""
        return int(self._read(self._index.soonest(UNUSED, 1)).slots.heads["deadline"][0])

    def oldest_origin(self) -> int | None:
        """Return the first offset in the log of changes that a rebuild needs, or None if empty."""
        first = self._read(self._index.first_written()).slots
        return int(first.heads["origin"][0]) if first else None

    def close(self) -> None:
        self._close()

    def _read(self, entries: Indices) -> Stored:
        """Read these entries' slots, with one system call for each run of neighbours."""
        if not len(entries):
            return _NOTHING
        offsets = self._index.offsets(entries)
        order = offsets.argsort()
        offsets = offsets[order]
        starts = np.empty_like(order)
        ends = offsets + self._index.sizes(entries)[order]
        apart = offsets[1:] - ends[:-1] > _GAP_BYTES
        opens = np.concatenate([[True], apart])
        closes = np.concatenate([apart, [True]])
        firsts = offsets[opens]
        sizes = ends[closes] - firsts
        with self._translate_disk_errors():
            data = b"".join(map(os.pread, repeat(self._file), sizes.tolist(), firsts.tolist()))
        starts[order] = offsets + (sizes.cumsum() - sizes - firsts)[opens.cumsum() - 1]
        return Stored(entries, Slots.at(data, starts))

    def _write(self, data: bytes, offset: int) -> None:
        rest = memoryview(data)
        with self._translate_disk_errors():
            while rest:
                rest = rest[os.pwrite(self._file, rest, offset + len(data) - len(rest)) :]

    def _sweep_a_little(self, budget: int) -> None:
        """Compact about `budget` more bytes of the file, once over half of it is dead slots.

        Spreading the work over many writes keeps any one step from stalling.
        """
        if self._sweep is None and self.file_bytes <= 2 * self._live_bytes + _SPARE_BYTES:
            return
        source, target = self._sweep or (0, 0)
        stop = min(source + budget, self.file_bytes)
        wanted = _READ_BYTES
        while source < stop:
            with self._translate_disk_errors():
                slots, size = Slots.leading(os.pread(self._file, wanted, source))
            entries, rows = self._index.find(hashes_of(slots.ids))
            here = self._index.offsets(entries) == source + slots.starts[rows]
            live = slots.take(rows[here]).packed()
            self._write(live.data, target)
            self._index.move(entries[here], target + live.starts)
            source = source + size
            target = target + len(live.data)
            wanted = _READ_BYTES if size else 2 * wanted
        self._sweep = source, target
        if source == self.file_bytes:
            self._sweep = None
            self.file_bytes = target
            with self._translate_disk_errors():
                os.ftruncate(self._file, target)

    @contextmanager
    def _translate_disk_errors(self) -> Iterator[None]:
        """Turn an OSError into a message that names the folder and the remedy."""
        try:
            yield
        except OSError as error:
            raise StreamNBError(
                f"cannot keep waiting events in {self._folder}: {error}. Free some space there, or"
                " set labels.directory."
            ) from None


def _fitting(sizes: Indices, room: int) -> int:
    """Count the first items that it takes to fill `room` bytes. That is at least one."""
    return int(sizes.cumsum().searchsorted(room)) + 1
