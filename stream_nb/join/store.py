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
from stream_nb.join.index_kernel import NONE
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
    """Slots that were read. Their entries hold until the next change."""

    entries: Indices
    slots: Slots

    def take(self, rows: Indices | slice) -> "Stored":
        return Stored(self.entries[rows], self.slots.take(rows))


_NOTHING = Stored(np.empty(0, np.int64), NO_SLOTS)


class SlotStore:
    def __init__(self, folder: Path | None, census: Census | None = None) -> None:
        self.counts = np.zeros(STATES, np.int64)  # of slots, by state
        self.census = census
        self.file_bytes = self._live_bytes = 0
        self._sweep: tuple[int, int] | None = None  # from where it reads, to where it writes
        self._index = SlotIndex()
        self._folder = folder or Path(tempfile.gettempdir())
        with self._blaming():
            self._folder.mkdir(parents=True, exist_ok=True)
            self._file, path = tempfile.mkstemp(prefix="stream-nb-waiting-", dir=self._folder)
            self._close = weakref.finalize(self, os.close, self._file)
            os.unlink(path)  # so that not even kill -9 leaves users' records behind

    def __len__(self) -> int:
        return int(self.counts.sum())

    def find(self, items: Slots) -> Stored:
        """The slots of these items' ids, each once, and rarely that of another id."""
        entries = np.sort(self._index.find(hashes_of(items.ids))[0])
        again = np.flatnonzero(entries[1:] == entries[:-1])
        return self._read(np.delete(entries, again) if len(again) else entries)

    def bytes_to_find(self, items: Slots) -> int:
        """At most, and without reading them."""
        return int(self._index.sizes(self._index.find(hashes_of(items.ids))[0]).sum())

    def due(
        self, until: int, born_by: int, room: int, most: int = _DUE_AT_ONCE
    ) -> tuple[Stored, bool]:
        """Soonest deadline first, until they fill `room` bytes; and whether those are all."""
        index, most, after = self._index, min(most, _DUE_AT_ONCE), NONE
        while len(entries := index.soonest(until, most, after)):
            read = self._read(entries[: _fitting(index.sizes(entries), max(room, _READ_BYTES))])
            if len(born := np.flatnonzero(read.slots.heads["born"] <= born_by)):
                taken = born[: _fitting(read.slots.sizes[born], room)]
                whole = len(taken) == len(born) and len(read.entries) == len(entries) < most
                return read.take(taken), whole
            after = read.entries.item(-1)
        return _NOTHING, True

    def replace(self, old: Stored, new: Slots) -> None:
        """`new` must be packed. Those of them that are GONE are not kept."""
        index, states = self._index, new.heads["state"]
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
        self._go_on_sweeping(_SWEEP_PACE * (len(new.data) + dead))

    def oldest_origin(self) -> int | None:
        first = self._read(self._index.first_written()).slots
        return int(first.heads["origin"][0]) if first else None

    def close(self) -> None:
        self._close()

    def _read(self, entries: Indices) -> Stored:
        """Neighbours in the file are read together."""
        if not len(entries):
            return _NOTHING
        order = (offsets := self._index.offsets(entries)).argsort()
        offsets, starts = offsets[order], np.empty_like(order)
        ends = offsets + self._index.sizes(entries)[order]
        apart = offsets[1:] - ends[:-1] > _GAP_BYTES
        opens, closes = np.concatenate([[True], apart]), np.concatenate([apart, [True]])
        firsts = offsets[opens]
        sizes = ends[closes] - firsts
        with self._blaming():
            data = b"".join(map(os.pread, repeat(self._file), sizes.tolist(), firsts.tolist()))
        starts[order] = offsets + (sizes.cumsum() - sizes - firsts)[opens.cumsum() - 1]
        return Stored(entries, Slots.at(data, starts))

    def _write(self, data: bytes, offset: int) -> None:
        rest = memoryview(data)
        with self._blaming():
            while rest:
                rest = rest[os.pwrite(self._file, rest, offset + len(data) - len(rest)) :]

    def _go_on_sweeping(self, budget: int) -> None:
        if self._sweep is None and self.file_bytes <= 2 * self._live_bytes + _SPARE_BYTES:
            return
        source, target = self._sweep or (0, 0)
        stop, wanted = min(source + budget, self.file_bytes), _READ_BYTES
        while source < stop:
            with self._blaming():
                slots, size = Slots.leading(os.pread(self._file, wanted, source))
            entries, rows = self._index.find(hashes_of(slots.ids))
            here = self._index.offsets(entries) == source + slots.starts[rows]
            live = slots.take(rows[here]).packed()
            self._write(live.data, target)
            self._index.move(entries[here], target + live.starts)
            source, target = source + size, target + len(live.data)
            wanted = _READ_BYTES if size else 2 * wanted
        self._sweep = source, target
        if source == self.file_bytes:
            self._sweep, self.file_bytes = None, target
            with self._blaming():
                os.ftruncate(self._file, target)

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StreamNBError(
                f"cannot keep waiting events in {self._folder}: {error}. Free some space there, or"
                " set labels.directory."
            ) from None


def _fitting(sizes: Indices, room: int) -> int:
    """How many it takes to fill the room."""
    return int(sizes.cumsum().searchsorted(room)) + 1
