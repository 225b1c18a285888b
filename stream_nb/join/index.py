"""What the store keeps in memory, about 30 bytes a slot: where it lies, and when it is due."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.join import index_kernel as kernel
from stream_nb.join.index_kernel import NONE, UNUSED, ZONE, Entries, Hashes
from stream_nb.records.batch import Indices

# A place is an offset in the file, and below it a size that is rounded up to whole units.
_SIZE_BITS = 24
_SIZE_UNIT = 16
_SIZE_MASK = (1 << _SIZE_BITS) - 1


class SlotIndex:
    """A hash table from ids to their slots' places in the file, which also finds what is due.

    It knows ids only by their hashes, to save memory, so it may find a slot that is not wanted.
    """

    def __init__(self) -> None:
        types = np.int32, np.uint32, np.int64, np.int64, np.int64
        self._entries = Entries(np.full(1, NONE, np.int32), *(np.empty(0, t) for t in types))  # type: ignore[arg-type]
        self._unused = NONE
        self._count = 0

    def find(self, hashes: Hashes) -> tuple[Indices, Indices]:
        """Return the entries that have these hashes, and for each the index of its hash."""
        room = len(hashes)
        while True:
            found, askers = np.empty((2, room), np.int64)
            count = kernel.find(self._entries, hashes, found, askers)
            if count <= room:
                return found[:count], askers[:count]
            room = count

    def soonest(self, until: int, most: int, after: int = NONE) -> Indices:
        """Return up to `most` entries due before `until`, in order, from the one after `after`."""
        entries = self._entries
        heap = np.empty(most, np.int64)
        due = heap[: kernel.soonest(entries, after, until, heap)]
        return due[np.lexsort((entries.places[due], entries.deadlines[due]))]

    def first_written(self) -> Indices:
        """Return the entry that lies first in the file, and so is oldest; none if empty."""
        return (
            self._entries.places.argmin(0, keepdims=True) if self._count else np.empty(0, np.int64)
        )

    def offsets(self, entries: Indices) -> Indices:
        """Return where these entries' slots start in the file."""
        return self._entries.places[entries] >> _SIZE_BITS

    def sizes(self, entries: Indices) -> Indices:
        """Return the sizes of these entries' slots, rounded up to whole units."""
        return (self._entries.places[entries] & _SIZE_MASK) * _SIZE_UNIT

    def add(self, hashes: Hashes, offsets: Indices, sizes: Indices, deadlines: Indices) -> None:
        """Add entries for slots that were just written to the file."""
        self._count += len(hashes)
        if self._count > len(self._entries.places):
            self._grow()
        units = -(-sizes // _SIZE_UNIT)
        assert units.max(initial=0) <= _SIZE_MASK
        places = offsets << _SIZE_BITS | units
        deadlines = np.array(deadlines, np.int64)
        self._unused = kernel.add(self._entries, self._unused, hashes, places, deadlines)

    def move(self, entries: Indices, offsets: Indices) -> None:
        """Note that a sweep has moved these slots to new offsets in the file."""
        places = self._entries.places
        places[entries] = offsets << _SIZE_BITS | places[entries] & _SIZE_MASK

    def remove(self, entries: Indices) -> None:
        self._count -= len(entries)
        self._unused = kernel.remove(self._entries, self._unused, entries)

    def _grow(self) -> None:
        """Make room for more entries, and put the new ones on the free list.

        It grows by 3% and a column at a time, since a doubling or a copy would double the memory.
        """
        old = len(self._entries.places)
        new = (self._count * 33 // 32 // ZONE + 1) * ZONE
        lengths = 1 << (new - 1).bit_length(), new, new, new, new, new // ZONE
        relinking = lengths[0] > len(self._entries.buckets)
        for name, length in zip(Entries._fields, lengths, strict=True):
            longer = _lengthened(getattr(self._entries, name), length)
            self._entries = self._entries._replace(**{name: longer})
        buckets, links, _, places, deadlines, zones = self._entries
        places[old:] = deadlines[old:] = zones[old // ZONE :] = UNUSED
        links[old:] = np.arange(old + 1, new + 1)
        links[-1] = self._unused
        self._unused = old
        if relinking:
            buckets[:] = NONE
            kernel.link_all(self._entries)


def _lengthened(column: NDArray[Any], length: int) -> NDArray[Any]:
    """Return a longer column with the same start, usually without copying it.

    Spare room is mapped apart from the heap: it costs nothing until used, and leaves no hole.
    """
    room = column.base
    if room is None or len(room) < length:
        pages = mmap.mmap(-1, 4 * length * column.itemsize, mmap.MAP_PRIVATE)
        room = np.frombuffer(pages, column.dtype)
        room[: len(column)] = column
    return room[:length]
