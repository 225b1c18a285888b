"""A history, and what a step added to it, as they are stored. All arrays are little-endian."""

from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.features.layout import LABEL_SLOT, blank_of
from stream_nb.records.batch import Codes, Indices, Mask
from stream_nb.records.sources import RESPELLED_KEYS
from stream_nb.records.values import respelled


class StoredGroup(msgspec.Struct):
    """The keys of one `by`."""

    keys: bytes  # int64
    ages: bytes  # int32: each key's place among those of all groups, the least recently seen first
    slots: dict[str, bytes]  # float64, by name
    tallies: tuple[float, float, float]  # records, labels, and the earliest time


NO_GROUP = StoredGroup(b"", b"", {}, (0, 0, np.inf))


def respelled_group(group: StoredGroup) -> StoredGroup:
    """Rename `True` to `true` in the keys and label shares that an earlier release stored."""
    keys = np.frombuffer(group.keys, "<i8").copy()
    for other, key in RESPELLED_KEYS.items():
        if key not in keys:
            keys[keys == other] = key
    slots = {}
    for slot, data in group.slots.items():
        words = slot.split(" ")  # of a share: its kind, half-life, class and part
        if slot.startswith(LABEL_SLOT) and len(words) == 4:
            words[2] = respelled(words[2])
        slots[" ".join(words)] = data
    return StoredGroup(keys.tobytes(), group.ages, slots, group.tallies)


class StoredHistory(msgspec.Struct):
    groups: dict[str, StoredGroup]
    max_keys: int
    evicted: int
    last_time: int


class HistoryUpdate(NamedTuple):
    """Records and labels, in the order in which they were entered."""

    times: Indices
    raw: dict[str, NDArray[Any]]  # keys and values, as in a batch
    is_record: Mask  # else it is only a label
    labels: Codes
    classes: list[str]

    def take(self, rows: slice) -> "HistoryUpdate":
        """With only the classes that those rows have."""
        labels = self.labels[rows]
        used = np.unique(labels[labels >= 0])
        return HistoryUpdate(
            self.times[rows],
            {name: column[rows] for name, column in self.raw.items()},
            self.is_record[rows],
            np.where(labels >= 0, used.searchsorted(labels), -1).astype(np.int32),
            [self.classes[code] for code in used.tolist()],
        )


class PackedUpdate(msgspec.Struct):
    times: bytes
    keys: dict[str, bytes]
    values: dict[str, bytes]
    is_record: bytes
    labels: bytes
    classes: list[str]


def pack_update(update: HistoryUpdate) -> PackedUpdate:
    keys, values = (
        {n: c.astype(f"<{kind}8").tobytes() for n, c in update.raw.items() if c.dtype.kind == kind}
        for kind in "if"
    )
    times, labels = update.times.astype("<i8").tobytes(), update.labels.astype("<i4").tobytes()
    return PackedUpdate(times, keys, values, update.is_record.tobytes(), labels, update.classes)


def unpack_update(packed: PackedUpdate) -> HistoryUpdate:
    """Raises ValueError unless its columns agree."""

    def column(data: bytes, dtype: str) -> Any:
        return np.frombuffer(data, f"<{dtype}").astype(dtype).reshape(len(packed.is_record))

    raw = {name: column(data, "i8") for name, data in packed.keys.items()}
    raw |= {name: column(data, "f8") for name, data in packed.values.items()}
    labels = column(packed.labels, "i4")
    if ((labels < -1) | (labels >= len(packed.classes))).any():
        raise ValueError("a label of its history is out of range")
    is_record = column(packed.is_record, "u1") > 0
    return HistoryUpdate(column(packed.times, "i8"), raw, is_record, labels, packed.classes)


def without_labels(packed: PackedUpdate) -> PackedUpdate:
    none = np.full(len(packed.is_record), -1, "<i4")
    return msgspec.structs.replace(packed, labels=none.tobytes(), classes=[])


def with_missing_slots_of(live: StoredHistory, other: StoredHistory) -> StoredHistory:
    """The live history, with what only `other` has kept of the records."""
    groups = dict(live.groups)
    for name, theirs in other.groups.items():
        ours = live.groups.get(name, NO_GROUP)
        missing = [n for n in theirs.slots if n not in ours.slots and not n.startswith(LABEL_SLOT)]
        if not missing:
            continue
        if all(slot.startswith(LABEL_SLOT) for slot in ours.slots):
            groups[name] = theirs
            continue
        own_keys, keys = np.frombuffer(ours.keys, "<i8"), np.frombuffer(theirs.keys, "<i8")
        _, places, sources = np.intersect1d(own_keys, keys, return_indices=True)
        slots = dict(ours.slots)
        for slot in missing:
            spread = np.full(len(own_keys), blank_of(slot), "<f8")
            spread[places] = np.frombuffer(theirs.slots[slot], "<f8")[sources]
            slots[slot] = spread.tobytes()
        groups[name] = StoredGroup(ours.keys, ours.ages, slots, theirs.tallies)
    return msgspec.structs.replace(live, groups=groups)


def with_labels_of(live: StoredHistory, other: StoredHistory | None) -> StoredHistory:
    """The live history of records, with what came from labels as `other` has it.

    A key that only `other` knows counts as seen before all the live ones.
    """
    groups = {}
    for name in dict.fromkeys([*live.groups, *(other.groups if other else ())]):
        ours, theirs = live.groups.get(name, NO_GROUP), other and other.groups.get(name)
        theirs = theirs or NO_GROUP
        shares = {
            n: np.frombuffer(d, "<f8") for n, d in theirs.slots.items() if n.startswith(LABEL_SLOT)
        }
        own_keys, keys = np.frombuffer(ours.keys, "<i8"), np.frombuffer(theirs.keys, "<i8")
        labelled = np.flatnonzero(np.any([*shares.values(), np.zeros(len(keys))], axis=0))
        added = labelled[~np.isin(keys[labelled], own_keys)]
        all_keys = np.concatenate([own_keys, keys[added]])
        order = np.argsort(all_keys)
        places = order[np.searchsorted(all_keys, keys[labelled], sorter=order)]
        slots = {
            slot: data + np.full(len(added), blank_of(slot), "<f8").tobytes()
            for slot, data in ours.slots.items()
            if not slot.startswith(LABEL_SLOT)
        }
        for slot, values in shares.items():
            spread = np.zeros(len(all_keys), "<f8")
            spread[places] = values[labelled]
            slots[slot] = spread.tobytes()
        ages = (np.frombuffer(theirs.ages, "<i4")[added] - np.iinfo(np.int32).max).astype("<i4")
        tallies = ours.tallies[0], theirs.tallies[1], ours.tallies[2]
        groups[name] = StoredGroup(all_keys.tobytes(), ours.ages + ages.tobytes(), slots, tallies)
    return msgspec.structs.replace(live, groups=groups)
