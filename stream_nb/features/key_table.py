"""A compiled hash table of keys, each with a row of numbers, that evicts the least recently used.

Each entry is in two linked lists: its bucket's chain, and the list of all entries by age.
"""

from typing import NamedTuple

from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.records.batch import Codes, Floats, Indices

NONE = -1
USED, OLDEST, NEWEST, LIMIT, EVICTED = range(5)  # the counters
LINKS = 4
GROUP, CHAINED, OLDER, NEWER = range(LINKS)  # an entry's links
_MIXER = 0x2545F4914F6CDD1D  # the multiplier of xorshift64*


class KeyTable(NamedTuple):
    """An LRU hash table as arrays, with a row of numbers for each key.

    A kernel allocates nothing, so the arrays must have room for every key that it could add.
    """

    counters: Indices
    buckets: Codes  # a power of 2 of them; each has its first entry
    keys: Indices
    links: Codes  # (entries, LINKS)
    rows: Floats  # (entries, slots)
    sizes: Indices  # entries, by group. A group is one `by`, and equal keys of two are two entries.


@inlined
def _bucket(table: KeyTable, group: int, key: int) -> int:
    """Return the bucket of a group's key, by multiplicative hashing."""
    return (((key + group) * _MIXER) >> 32) & (len(table.buckets) - 1)


@inlined
def find(table: KeyTable, group: int, key: int) -> int:
    """Return the entry of a group's key, or NONE. This does not count as a use of it."""
    entry = int(table.buckets[_bucket(table, group, key)])
    while entry != NONE and (table.keys[entry] != key or table.links[entry, GROUP] != group):
        entry = table.links[entry, CHAINED]
    return entry


@inlined
def touch(table: KeyTable, group: int, key: int, blank: Floats) -> int:
    """Return a key's entry, and mark it as the most recently used.

    A new key's row starts as `blank`. In a full table it replaces the least recently used key.
    """
    entry = find(table, group, key)
    if entry != NONE:
        _unlink(table, entry)
    else:
        if table.counters[USED] < table.counters[LIMIT]:
            entry = table.counters[USED]
            table.counters[USED] += 1
        else:
            entry = table.counters[OLDEST]
            _evict(table, entry)
        table.keys[entry] = key
        table.links[entry, GROUP] = group
        for slot in range(len(blank)):
            table.rows[entry, slot] = blank[slot]
        _chain(table, entry)
    _link_as_newest(table, entry)
    return entry


@inlined
def _chain(table: KeyTable, entry: int) -> None:
    """Put an entry at the head of its bucket's chain, so that `find` finds it, and count it."""
    bucket = _bucket(table, table.links[entry, GROUP], table.keys[entry])
    table.links[entry, CHAINED] = table.buckets[bucket]
    table.buckets[bucket] = entry
    table.sizes[table.links[entry, GROUP]] += 1


@inlined
def _evict(table: KeyTable, entry: int) -> None:
    """Take an entry out of its bucket's chain and the list by age, so that it can be reused."""
    links = table.links
    bucket = _bucket(table, links[entry, GROUP], table.keys[entry])
    before = table.buckets[bucket]
    if before == entry:
        table.buckets[bucket] = links[entry, CHAINED]
    else:
        while links[before, CHAINED] != entry:
            before = links[before, CHAINED]
        links[before, CHAINED] = links[entry, CHAINED]
    _unlink(table, entry)
    table.sizes[links[entry, GROUP]] -= 1
    table.counters[EVICTED] += 1


@inlined
def _unlink(table: KeyTable, entry: int) -> None:
    """Take an entry out of the list by age, and join its neighbours."""
    older = table.links[entry, OLDER]
    newer = table.links[entry, NEWER]
    if older == NONE:
        table.counters[OLDEST] = newer
    else:
        table.links[older, NEWER] = newer
    if newer == NONE:
        table.counters[NEWEST] = older
    else:
        table.links[newer, OLDER] = older


@inlined
def _link_as_newest(table: KeyTable, entry: int) -> None:
    """Append an entry to the list by age, so that it is the last to be evicted."""
    newest = table.counters[NEWEST]
    table.links[entry, OLDER] = newest
    table.links[entry, NEWER] = NONE
    if newest == NONE:
        table.counters[OLDEST] = entry
    else:
        table.links[newest, NEWER] = entry
    table.counters[NEWEST] = entry


@entry_point
def link_all(table: KeyTable) -> None:
    """Build the chains and the list by age of a new table, whose entries lie oldest first."""
    for entry in range(table.counters[USED]):
        _chain(table, entry)
        _link_as_newest(table, entry)


@entry_point
def list_by_age(table: KeyTable, entries: Indices) -> None:
    """Fill `entries` with the table's entries, from the least recently used to the most."""
    entry = table.counters[OLDEST]
    for at in range(len(entries)):
        entries[at] = entry
        entry = table.links[entry, NEWER]
