"""Each key's history of records and labels, from which features are derived."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.features import key_table
from stream_nb.features.erasing import KnownValues, holding_erased
from stream_nb.features.kernel import ABSURDLY_AHEAD_MS, Rows, tame_times, walk
from stream_nb.features.key_table import EVICTED, GROUP, LIMIT, LINKS, NONE, USED, KeyTable
from stream_nb.features.layout import Layout
from stream_nb.features.stored import (
    NO_GROUP,
    NO_TALLIES,
    HistoryUpdate,
    StoredGroup,
    StoredHistory,
    respelled_group,
)
from stream_nb.records.batch import ARRIVAL, MISSING, Batch, Floats, Indices, Mask
from stream_nb.records.derivations import DEFAULT_MAX_KEYS, fields_of_key
from stream_nb.records.edits import Erased
from stream_nb.records.schema import Schema
from stream_nb.records.sources import NO_KEY
from stream_nb.records.values import respelled


class _Derived(NamedTuple):
    """Derived values and warm-up marks, with a column for each feature that has a history."""

    values: Floats
    warming: Mask


class _Entries(NamedTuple):
    """The key table's content, the least recently seen key first."""

    keys: Indices
    groups: NDArray[Any]
    rows: Floats


class History:
    """Each key's faded counts, sums and label shares, from which features are derived.

    Results depend on the order of the rows, and never on how they are split into batches.
    """

    def __init__(self, schema: Schema, stored: StoredHistory | None = None) -> None:
        """Start empty, or from what `stored` has for these features. Damage raises ValueError."""
        self.schema = schema
        self._layout = Layout(schema)
        self._last_time = np.zeros(1, np.int64)
        self._tallies = np.tile(NO_TALLIES, (len(self._layout.groups), 1))
        self.restore(stored or StoredHistory({}, DEFAULT_MAX_KEYS, 0, 0))

    @property
    def keys(self) -> int:
        """How many keys are remembered, in all groups together."""
        return int(self._table.counters[USED])

    @property
    def max_keys(self) -> int:
        """How many keys may be remembered before the least recently seen is evicted."""
        return int(self._table.counters[LIMIT])

    @property
    def evicted(self) -> int:
        """How many keys have been forgotten for lack of room."""
        return int(self._table.counters[EVICTED])

    def derive(self, batch: Batch, now: int, late: Mask | None = None) -> HistoryUpdate:
        """Fill in the batch's derived features, and add each row to the history after its own.

        Return what was added, for the log. `now` is the wall clock in milliseconds, by which times
        from a wrong clock are found. A `late` row is only a label, and gets no features.
        """
        assert batch.times is not None
        is_record = np.ones(len(batch), np.bool_) if late is None else ~late
        arrivals = batch.raw.get(ARRIVAL, batch.times)
        times = np.where(batch.times > arrivals + ABSURDLY_AHEAD_MS, arrivals, batch.times)
        tamed = times[is_record]
        tame_times(tamed, self._last_time, now)
        times[is_record] = tamed
        inputs = self._inputs(batch)
        update = HistoryUpdate(times, inputs, is_record, batch.labels, list(batch.classes))
        derived = self._walk(update, deriving=True, remembering=True)
        self._fill(batch, derived.values, is_record)
        batch.warming.update(zip(self.schema.of_history, derived.warming.T, strict=True))
        return update

    def peek(self, batch: Batch) -> None:
        """Fill in the batch's derived features without changing the history.

        This serves a query that is not part of the stream. The rows do not see each other.
        """
        assert batch.times is not None
        is_record = np.ones(len(batch), np.bool_)
        inputs = self._inputs(batch)
        update = HistoryUpdate(batch.times, inputs, is_record, batch.labels, list(batch.classes))
        derived = self._walk(update, deriving=True, remembering=False)
        self._fill(batch, derived.values, is_record)

    def enter(self, update: HistoryUpdate) -> None:
        """Add records whose features were derived elsewhere, or labels that came late."""
        record_times = update.times[update.is_record]
        if len(record_times):
            self._last_time[0] = record_times[-1]
        self._walk(update, deriving=False, remembering=True)

    def limit(self, max_keys: int) -> None:
        """Keep at most so many keys from now on, and evict the least recently seen beyond that."""
        if max_keys != self.max_keys:
            self._rebuild(self._entries(), max_keys, self.evicted)

    def keys_of(self, field: str) -> Indices:
        """Return the hashes of a field's values that are keys by themselves."""
        groups = self._layout.groups
        own = [group for group, name in enumerate(groups) if fields_of_key(name) == [field]]
        table = self._table
        return table.keys[: self.keys][np.isin(table.links[: self.keys, GROUP], own)]

    def forget(self, erased: Erased, known: KnownValues) -> dict[str, int]:
        """Remove the keys that hold an erased value. Return how many, by key column."""
        entries = self._entries()
        gone = np.zeros(self.keys, np.bool_)
        counts = {}
        for group, column in enumerate(self._layout.groups):
            own = entries.groups == group
            gone[own] = holding_erased(column, entries.keys[own], erased, known)
            counts[column] = int(gone[own].sum())
        if gone.any():
            kept = _Entries._make(array[~gone] for array in entries)
            self._rebuild(kept, self.max_keys, self.evicted, len(self._table.keys))
        return counts

    def export(self) -> StoredHistory:
        """Return the history in its stored form: by group, with an array for each named slot."""
        keys, groups, rows = self._entries()
        stored = {}
        for group, name in enumerate(self._layout.groups):
            slots = self._layout.slots[group]
            own = np.flatnonzero(groups == group)
            stored[name] = StoredGroup(
                keys[own].astype("<i8").tobytes(),
                own.astype("<i4").tobytes(),
                {slot: rows[own, at].astype("<f8").tobytes() for at, slot in enumerate(slots)},
                tuple(self._tallies[group].tolist()),
            )
        return StoredHistory(stored, self.max_keys, self.evicted, int(self._last_time[0]))

    def restore(self, stored: StoredHistory) -> None:
        """Replace the history by a stored one. Raise ValueError if that is damaged.

        Slots are matched by name, so features may have come or gone. A new one starts blank.
        """
        layout = self._layout
        self._last_time[0] = stored.last_time
        parts: list[tuple[Any, ...]] = []
        for group, name in enumerate(layout.groups):
            own = respelled_group(stored.groups.get(name, NO_GROUP))
            keys = np.frombuffer(own.keys, "<i8")
            rows = np.tile(layout.plan.blanks[group], (len(keys), 1))
            for at, slot in enumerate(layout.slots[group]):
                if slot in own.slots:
                    rows[:, at] = np.frombuffer(own.slots[slot], "<f8").reshape(len(keys))
            has_new_slot = not layout.slots[group].keys() <= own.slots.keys()
            # Without its tallies, the group warms up again for the new feature.
            self._tallies[group] = NO_TALLIES if own.keys and has_new_slot else own.tallies
            ages = np.frombuffer(own.ages, "<i4").reshape(len(keys))
            parts.append((ages, keys, np.full(len(keys), group), rows))
        if stored.max_keys < 1:
            raise ValueError("its history has no room")
        ages, keys, groups, rows = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(ages, kind="stable")
        entries = _Entries(keys[order], groups[order], rows[order])
        self._rebuild(entries, stored.max_keys, stored.evicted)

    def _inputs(self, batch: Batch) -> dict[str, Any]:
        """Return the batch's columns of keys and values that this history's features read."""
        wanted = (*self._layout.groups, *self._layout.values)
        return {name: batch.raw[name] for name in wanted if name in batch.raw}

    def _walk(self, update: HistoryUpdate, *, deriving: bool, remembering: bool) -> _Derived:
        """Run the kernel over the rows, to derive their features, to remember them, or both.

        The kernel cannot allocate, so the table first grows to fit every key that could be new.
        """
        plan = self._layout.plan
        rows = self._as_rows(update)
        most_keys = min(self.keys + rows.keys.size, self.max_keys)
        if remembering and most_keys > len(self._table.keys):
            room = 2 * self.keys + rows.keys.size
            self._rebuild(self._entries(), self.max_keys, self.evicted, room)
        out = np.full((len(rows.times) if deriving else 0, len(plan.outputs)), np.nan)
        warming = np.zeros(out.shape, np.bool_)
        walk(plan, self._table, self._tallies, rows, out, warming, remembering)
        return _Derived(out, warming)

    def _as_rows(self, update: HistoryUpdate) -> Rows:
        """Arrange an update as the kernel's arrays. A column that it lacks counts as missing."""
        layout = self._layout
        count = len(update.times)
        keys = np.full((count, len(layout.groups)), NO_KEY, np.int64)
        values = np.full((count, len(layout.values)), np.nan)
        for table, names in ((keys, layout.groups), (values, layout.values)):
            for at, name in enumerate(names):
                if name in update.raw:
                    table[:, at] = update.raw[name]
        # An earlier release may have stored other spellings. The None is for MISSING, which is -1.
        classes = [*map(respelled, update.classes), None]
        is_class = [[name == of for of in layout.share_classes] for name in classes]
        return Rows(
            times=np.array(update.times),
            keys=keys,
            values=values,
            is_record=np.array(update.is_record),
            labelled=update.labels >= 0,
            hits=np.array(is_class, np.bool_)[update.labels],
        )

    def _fill(self, batch: Batch, derived: Floats, rows: Mask) -> None:
        """Write derived values into these rows of the batch. `is_new` gives codes, not numbers."""
        numeric = [feature.name for feature in self.schema.numeric]
        categorical = [feature.name for feature in self.schema.categorical]
        for name, values in zip(self.schema.of_history, derived[rows].T, strict=True):
            if name in numeric:
                batch.numbers[rows, numeric.index(name)] = values
            else:
                batch.categories[rows, categorical.index(name)] = np.nan_to_num(values, nan=MISSING)

    def _entries(self) -> _Entries:
        """Copy out every key with its group and its row, the least recently seen first."""
        table = self._table
        order = np.empty(self.keys, np.int64)
        key_table.list_by_age(table, order)
        return _Entries(table.keys[order], table.links[order, GROUP], table.rows[order])

    def _rebuild(self, entries: _Entries, limit: int, evicted: int, room: int = 0) -> None:
        """Replace the key table by one of these entries, with `room` for so many keys in all.

        This is how it grows, shrinks and is restored. The oldest beyond `limit` count as evicted.
        """
        used = min(len(entries.keys), limit)
        dropped = len(entries.keys) - used
        room = min(max(room, used), limit)
        table = KeyTable(
            counters=np.array([used, NONE, NONE, limit, evicted + dropped], np.int64),
            buckets=np.full(1 << room.bit_length(), NONE, np.int32),
            keys=np.empty(room, np.int64),
            links=np.empty((room, LINKS), np.int32),
            rows=np.empty((room, entries.rows.shape[1])),
            sizes=np.zeros(len(self._layout.groups), np.int64),
        )
        self._table = table  # frees the old one before this one's memory is touched
        table.keys[:used] = entries.keys[dropped:]
        table.links[:used, GROUP] = entries.groups[dropped:]
        table.rows[:used] = entries.rows[dropped:]
        key_table.link_all(table)


def late_labels(batch: Batch) -> HistoryUpdate:
    """Return the update that adds only these rows' labels, since their records came earlier."""
    times = np.zeros(len(batch), np.int64)
    is_record = np.zeros(len(batch), np.bool_)
    return HistoryUpdate(times, dict(batch.raw), is_record, batch.labels, list(batch.classes))
