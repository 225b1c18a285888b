"""A history, and what a step added to it, as they are stored. All arrays are little-endian."""

from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.features.kernel import TOTAL
from stream_nb.features.layout import LABEL_SLOT, blank_of
from stream_nb.records.batch import MISSING, Codes, Indices, Mask
from stream_nb.records.sources import RESPELLED_KEYS
from stream_nb.records.values import respelled


class StoredGroup(msgspec.Struct):
    """The stored history of the keys of one `by`, with an array for each slot."""

    keys: bytes  # int64
    ages: bytes  # int32: each key's place among those of all groups, the least recently seen first
    slots: dict[str, bytes]  # float64, by name
    tallies: tuple[float, float, float]  # records, labels, and the earliest time


NO_TALLIES = (0, 0, np.inf)
NO_GROUP = StoredGroup(b"", b"", {}, NO_TALLIES)


def respelled_group(group: StoredGroup) -> StoredGroup:
    """Rename `True` to `true` in the keys and label shares that an earlier release stored."""
    keys = np.frombuffer(group.keys, "<i8").copy()
    for other, key in RESPELLED_KEYS.items():
        if key not in keys:
            keys[keys == other] = key
    return renamed_shares(msgspec.structs.replace(group, keys=keys.tobytes()), respelled)


def renamed_shares(group: StoredGroup, rename: Callable[[str], str]) -> StoredGroup:
    """Return the group with its label shares under their classes' new names.

    Where two shares become one, their totals add up. Their weights count the same labels.
    """
    slots: dict[str, bytes] = {}
    for slot, data in group.slots.items():
        if slot.startswith(LABEL_SLOT):
            half_life, _, rest = slot.removeprefix(LABEL_SLOT).partition(" ")
            name, _, part = rest.rpartition(" ")
            slot = f"{LABEL_SLOT}{half_life} {rename(name)} {part}"
            if slot in slots:
                combine = np.add if part == str(TOTAL) else np.maximum
                both = np.frombuffer(slots[slot], "<f8"), np.frombuffer(data, "<f8")
                data = combine(*both).astype("<f8").tobytes()
        slots[slot] = data
    return msgspec.structs.replace(group, slots=slots)


class StoredHistory(msgspec.Struct):
    """Every key's history, as a snapshot or a model file holds it."""

    groups: dict[str, StoredGroup]
    max_keys: int
    evicted: int
    last_time: int


class HistoryUpdate(NamedTuple):
    """The records and labels that a step added to a history, in order.

    It is logged, so that other workers and a restart can add the same ones.
    """

    times: Indices
    raw: dict[str, NDArray[Any]]  # keys and values, as in a batch
    is_record: Mask  # else it is only a label
    labels: Codes
    classes: list[str]

    def take(self, rows: slice) -> "HistoryUpdate":
        """Return these rows, with only the classes that they have."""
        labels = self.labels[rows]
        used = np.unique(labels[labels >= 0])
        return HistoryUpdate(
            self.times[rows],
            {name: column[rows] for name, column in self.raw.items()},
            self.is_record[rows],
            np.where(labels >= 0, used.searchsorted(labels), MISSING).astype(np.int32),
            [self.classes[code] for code in used.tolist()],
        )


class PackedUpdate(msgspec.Struct):
    """A `HistoryUpdate` in the form that MessagePack stores, with each array as bytes."""

    times: bytes
    keys: dict[str, bytes]
    values: dict[str, bytes]
    is_record: bytes
    labels: bytes
    classes: list[str]


def pack_update(update: HistoryUpdate) -> PackedUpdate:
    """Convert an update for storing. Its integer columns are keys, and its float ones values."""

    def columns(dtype: str) -> dict[str, bytes]:
        """Return the bytes of each raw column that is of this type's kind."""
        return {
            name: column.astype(dtype).tobytes()
            for name, column in update.raw.items()
            if column.dtype.kind == np.dtype(dtype).kind
        }

    return PackedUpdate(
        times=update.times.astype("<i8").tobytes(),
        keys=columns("<i8"),
        values=columns("<f8"),
        is_record=update.is_record.tobytes(),
        labels=update.labels.astype("<i4").tobytes(),
        classes=update.classes,
    )


def unpack_update(packed: PackedUpdate) -> HistoryUpdate:
    """Rebuild a stored update. Raise ValueError if its lengths differ or a label has no class."""

    def column(data: bytes, dtype: str) -> Any:
        """Copy stored bytes into an array. Raise ValueError unless it has a value for each row."""
        return np.frombuffer(data, f"<{dtype}").astype(dtype).reshape(len(packed.is_record))

    raw = {name: column(data, "i8") for name, data in packed.keys.items()}
    raw |= {name: column(data, "f8") for name, data in packed.values.items()}
    labels = column(packed.labels, "i4")
    if ((labels < MISSING) | (labels >= len(packed.classes))).any():
        raise ValueError("a label of its history is out of range")
    is_record = column(packed.is_record, "u1") > 0
    return HistoryUpdate(column(packed.times, "i8"), raw, is_record, labels, packed.classes)


def without_labels(packed: PackedUpdate) -> PackedUpdate:
    """Return a stored update without its labels, so that it adds records but no label shares."""
    none = np.full(len(packed.is_record), MISSING, "<i4")
    return msgspec.structs.replace(packed, labels=none.tobytes(), classes=[])


def without_records(packed: PackedUpdate) -> PackedUpdate:
    """Return a stored update that adds only its labels."""
    return msgspec.structs.replace(packed, is_record=bytes(len(packed.is_record)))


def with_missing_slots_of(live: StoredHistory, other: StoredHistory) -> StoredHistory:
    """Return the live history, with the sums over records that only `other` has added to it.

    A model that is rolled back to or imported may derive features that the live one does not. Their
    slots are copied for the keys that both know, so that they need not start from nothing.
    """
    groups = dict(live.groups)
    for name, theirs in other.groups.items():
        ours = live.groups.get(name, NO_GROUP)
        missing = [n for n in theirs.slots if n not in ours.slots and not n.startswith(LABEL_SLOT)]
        if not missing:
            continue
        if all(slot.startswith(LABEL_SLOT) for slot in ours.slots):
            groups[name] = theirs
            continue
        own_keys = np.frombuffer(ours.keys, "<i8")
        their_keys = np.frombuffer(theirs.keys, "<i8")
        _, places, sources = np.intersect1d(own_keys, their_keys, return_indices=True)
        slots = dict(ours.slots)
        for slot in missing:
            spread = np.full(len(own_keys), blank_of(slot), "<f8")
            spread[places] = np.frombuffer(theirs.slots[slot], "<f8")[sources]
            slots[slot] = spread.tobytes()
        groups[name] = StoredGroup(ours.keys, ours.ages, slots, theirs.tallies)
    return msgspec.structs.replace(live, groups=groups)


def with_labels_of(live: StoredHistory, other: StoredHistory | None) -> StoredHistory:
    """Return the live history of records, with its label shares replaced by those of `other`.

    A rollback must undo what bad labels taught, but the records since then did happen.
    """
    others = other.groups if other else {}
    groups = {
        name: _group_with_labels_of(live.groups.get(name, NO_GROUP), others.get(name, NO_GROUP))
        for name in dict.fromkeys([*live.groups, *others])
    }
    return msgspec.structs.replace(live, groups=groups)


def _group_with_labels_of(ours: StoredGroup, theirs: StoredGroup) -> StoredGroup:
    """Return one group's keys with our sums over records and their label shares.

    A key that has labels only in theirs is added, as if seen before all of ours.
    """
    own_keys = np.frombuffer(ours.keys, "<i8")
    their_keys = np.frombuffer(theirs.keys, "<i8")
    shares = {
        slot: np.frombuffer(data, "<f8")
        for slot, data in theirs.slots.items()
        if slot.startswith(LABEL_SLOT)
    }
    labelled = np.flatnonzero(np.any([*shares.values(), np.zeros(len(their_keys))], axis=0))
    added = labelled[~np.isin(their_keys[labelled], own_keys)]
    all_keys = np.concatenate([own_keys, their_keys[added]])
    order = np.argsort(all_keys)
    places = order[np.searchsorted(all_keys, their_keys[labelled], sorter=order)]
    slots = {
        slot: data + np.full(len(added), blank_of(slot), "<f8").tobytes()
        for slot, data in ours.slots.items()
        if not slot.startswith(LABEL_SLOT)
    }
    for slot, values in shares.items():
        spread = np.zeros(len(all_keys), "<f8")
        spread[places] = values[labelled]
        slots[slot] = spread.tobytes()
    added_ages = np.frombuffer(theirs.ages, "<i4")[added] - np.iinfo(np.int32).max
    ages = ours.ages + added_ages.astype("<i4").tobytes()
    records, _, first_time = ours.tallies
    _, labels, _ = theirs.tallies
    return StoredGroup(all_keys.tobytes(), ages, slots, (records, labels, first_time))
