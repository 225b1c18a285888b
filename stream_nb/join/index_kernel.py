"""The store's index in compiled code: chains of entries by hash, and a search by deadline."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.records.batch import Codes, Indices

Hashes = NDArray[np.uint32]
NONE = -1
UNUSED = 2**63 - 1  # an entry's place and deadline
ZONE = 256  # entries that share one lower bound on their deadlines


class Entries(NamedTuple):
    """The index as columns: a chained hash table whose entries each locate one slot."""

    buckets: Codes  # by hash, the first entry of a chain; their number is a power of 2
    links: Codes  # the next entry of a chain, or the next unused one
    hashes: Hashes
    places: Indices
    deadlines: Indices
    zones: Indices  # for each ZONE entries, a time that none of their deadlines precedes


@entry_point
def find(entries: Entries, hashes: Hashes, found: Indices, askers: Indices) -> int:
    """List the entries that have one of these hashes, and return how many there are.

    `found` gets each entry, and `askers` the index of the hash that it matched. If there are more
    than they have room for, the count says so, and the caller asks again with larger arrays.
    """
    count = 0
    for asker in range(len(hashes)):
        entry = entries.buckets[hashes[asker] & (len(entries.buckets) - 1)]
        while entry != NONE:
            if entries.hashes[entry] == hashes[asker]:
                if count < len(found):
                    found[count] = entry
                    askers[count] = asker
                count += 1
            entry = entries.links[entry]
    return count


@entry_point
def add(entries: Entries, unused: int, hashes: Hashes, places: Indices, deadlines: Indices) -> int:
    """Add an entry for each row, taking entries from the free list that starts at `unused`.

    Return the new start of that list, which must be long enough.
    """
    for row in range(len(hashes)):
        entry = unused
        unused = entries.links[entry]
        entries.hashes[entry] = hashes[row]
        entries.places[entry] = places[row]
        entries.deadlines[entry] = deadlines[row]
        entries.zones[entry // ZONE] = min(entries.zones[entry // ZONE], deadlines[row])
        _link(entries, entry)
    return unused


@entry_point
def remove(entries: Entries, unused: int, removed: Indices) -> int:
    """Unlink entries from their chains and put them on the free list. Return its new start."""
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
        entries.links[entry] = unused
        unused = entry
    return unused


@entry_point
def link_all(entries: Entries) -> None:
    """Link every used entry into the empty buckets, after the hash table has grown."""
    for entry in range(len(entries.places)):
        if entries.places[entry] != UNUSED:
            _link(entries, entry)


@inlined
def _link(entries: Entries, entry: int) -> None:
    """Put an entry at the front of its hash bucket's chain."""
    bucket = entries.hashes[entry] & (len(entries.buckets) - 1)
    entries.links[entry] = entries.buckets[bucket]
    entries.buckets[bucket] = entry


@entry_point
def soonest(entries: Entries, after: int, until: int, heap: Indices) -> int:
    """Fill `heap` with the entries that are due first, in no order, and return their number.

    Only entries count that are due before `until` and that follow the entry `after`, so that a
    caller can page through them. A zone whose earliest deadline is too late is skipped, and a zone
    that is scanned gets that bound brought up to date.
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
    """Tell whether one entry is due before another. In a tie, the one written first is."""
    if entries.deadlines[one] == entries.deadlines[other]:
        return bool(entries.places[one] < entries.places[other])
    return bool(entries.deadlines[one] < entries.deadlines[other])


@compiled
def _sink(entries: Entries, heap: Indices, at: int) -> None:
    """Move an element down the heap until no child is due later, so the latest stays on top."""
    while 2 * at + 1 < len(heap):
        child = 2 * at + 1
        if child + 1 < len(heap) and _precedes(entries, heap[child], heap[child + 1]):
            child += 1
        if _precedes(entries, heap[child], heap[at]):
            return
        heap[at], heap[child] = heap[child], heap[at]
        at = child
