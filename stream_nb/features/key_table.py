"""A compiled hash table of keys, each with a row of numbers. The least recently seen go first."""

from typing import NamedTuple

from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.records.batch import Codes, Floats, Indices

NONE = -1
USED, OLDEST, NEWEST, LIMIT, EVICTED = range(5)  # the counters
GROUP, CHAINED, OLDER, NEWER = range(4)  # an entry's links


class KeyTable(NamedTuple):
    """The kernel allocates nothing, so there must be room for every key that it could add."""

    counters: Indices
    buckets: Codes  # a power of 2 of them; each has its first entry
    keys: Indices
    links: Codes  # (entries, 4)
    rows: Floats  # (entries, slots)
    sizes: Indices  # entries, by group. A group is one `by`, and equal keys of two are two entries.


@inlined
def _bucket(table: KeyTable, group: int, key: int) -> int:
    return (((key + group) * 0x2545F4914F6CDD1D) >> 32) & (len(table.buckets) - 1)


@inlined
def find(table: KeyTable, group: int, key: int) -> int:
    entry = int(table.buckets[_bucket(table, group, key)])
    while entry != NONE and (table.keys[entry] != key or table.links[entry, GROUP] != group):
        entry = table.links[entry, CHAINED]
    return entry


@inlined
def touch(table: KeyTable, group: int, key: int, blank: Floats) -> int:
    """The key's entry, now the newest. A new one starts as `blank`."""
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
        table.keys[entry], table.links[entry, GROUP] = key, group
        for slot in range(len(blank)):
            table.rows[entry, slot] = blank[slot]
        _chain(table, entry)
    _link_as_newest(table, entry)
    return entry


@inlined
def _chain(table: KeyTable, entry: int) -> None:
    bucket = _bucket(table, table.links[entry, GROUP], table.keys[entry])
    table.links[entry, CHAINED], table.buckets[bucket] = table.buckets[bucket], entry
    table.sizes[table.links[entry, GROUP]] += 1


@inlined
def _evict(table: KeyTable, entry: int) -> None:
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
    older, newer = table.links[entry, OLDER], table.links[entry, NEWER]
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
    newest = table.counters[NEWEST]
    table.links[entry, OLDER], table.links[entry, NEWER] = newest, NONE
    if newest == NONE:
        table.counters[OLDEST] = entry
    else:
        table.links[newest, NEWER] = entry
    table.counters[NEWEST] = entry


@entry_point
def link_all(table: KeyTable) -> None:
    """For entries that lie in order, oldest first, with nothing linked."""
    for entry in range(table.counters[USED]):
        _chain(table, entry)
        _link_as_newest(table, entry)


@entry_point
def list_by_age(table: KeyTable, entries: Indices) -> None:
    entry = table.counters[OLDEST]
    for at in range(len(entries)):
        entries[at], entry = entry, table.links[entry, NEWER]
