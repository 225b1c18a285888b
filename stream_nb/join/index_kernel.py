"""The store's index in compiled code: chains of entries by hash, and a search by deadline."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.records.batch import Codes, Indices

Hashes = NDArray[np.uint32]
NONE = -1
UNUSED = 2**63 - 1  # an entry's place and deadline
ZONE = 256


class Entries(NamedTuple):
    buckets: Codes  # by hash, the first entry of a chain; their number is a power of 2
    links: Codes  # the next entry of a chain, or the next unused one
    hashes: Hashes
    places: Indices
    deadlines: Indices
    zones: Indices  # for each ZONE entries, a time that none of their deadlines precedes


@entry_point
def find(entries: Entries, hashes: Hashes, found: Indices, askers: Indices) -> int:
    """How many entries have one of these hashes. It lists as many as there is room for."""
    count = 0
    for asker in range(len(hashes)):
        entry = entries.buckets[hashes[asker] & (len(entries.buckets) - 1)]
        while entry != NONE:
            if entries.hashes[entry] == hashes[asker]:
                if count < len(found):
                    found[count], askers[count] = entry, asker
                count += 1
            entry = entries.links[entry]
    return count


@entry_point
def add(entries: Entries, unused: int, hashes: Hashes, places: Indices, deadlines: Indices) -> int:
    """Takes and returns the first unused entry. There must be enough."""
    for row in range(len(hashes)):
        entry, unused = unused, entries.links[unused]
        entries.hashes[entry], entries.places[entry] = hashes[row], places[row]
        entries.deadlines[entry] = deadlines[row]
        entries.zones[entry // ZONE] = min(entries.zones[entry // ZONE], deadlines[row])
        _link(entries, entry)
    return unused


@entry_point
def remove(entries: Entries, unused: int, removed: Indices) -> int:
    """Takes and returns the first unused entry."""
    for entry in removed:
        bucket = entries.hashes[entry] & (len(entries.buckets) - 1)
        before = entries.buckets[bucket]
        if before == entry:
            entries.buckets[bucket] = entries.links[entry]
        else:
            while entries.links[before] != entry:
                before = entries.links[before]
            entries.links[before] = entries.links[entry]
        entries.places[entry] = entries.deadlines[entry] = UNUSED
        entries.links[entry], unused = unused, entry
    return unused


@entry_point
def link_all(entries: Entries) -> None:
    """Into empty buckets."""
    for entry in range(len(entries.places)):
        if entries.places[entry] != UNUSED:
            _link(entries, entry)


@inlined
def _link(entries: Entries, entry: int) -> None:
    bucket = entries.hashes[entry] & (len(entries.buckets) - 1)
    entries.links[entry], entries.buckets[bucket] = entries.buckets[bucket], entry


@entry_point
def soonest(entries: Entries, after: int, until: int, heap: Indices) -> int:
    """The entries due first, of those that follow `after` and are due before `until`.

    It puts them in `heap`, in no order, and returns their number.
    """
    count = 0
    for zone in range(len(entries.zones)):
        if entries.zones[zone] >= until:
            continue
        entries.zones[zone] = UNUSED
        for entry in range(zone * ZONE, (zone + 1) * ZONE):
            entries.zones[zone] = min(entries.zones[zone], entries.deadlines[entry])
            if entries.deadlines[entry] >= until or (
                after != NONE and not _precedes(entries, after, entry)
            ):
                continue
            if count < len(heap):
                heap[count] = entry
                count += 1
                if count == len(heap):
                    for top in range(count // 2, -1, -1):
                        _sink(entries, heap, top)
            elif _precedes(entries, entry, heap[0]):
                heap[0] = entry
                _sink(entries, heap, 0)
                until = entries.deadlines[heap[0]] + 1
    return count


@inlined
def _precedes(entries: Entries, one: int, other: int) -> bool:
    """Between equal deadlines, the slot that was written first."""
    if entries.deadlines[one] == entries.deadlines[other]:
        return bool(entries.places[one] < entries.places[other])
    return bool(entries.deadlines[one] < entries.deadlines[other])


@compiled
def _sink(entries: Entries, heap: Indices, at: int) -> None:
    """The heap keeps its latest entry on top."""
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and _precedes(entries, heap[child], heap[child + 1]):
            child += 1
        if _precedes(entries, heap[child], heap[at]):
            return
        heap[at], heap[child], at = heap[child], heap[at], child
