"""Each key's history of records and labels, from which features are derived."""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.features import key_table
from stream_nb.features.kernel import ABSURDLY_AHEAD_MS, Rows, tame_times, walk
from stream_nb.features.key_table import EVICTED, GROUP, LIMIT, NONE, USED, KeyTable
from stream_nb.features.layout import Layout
from stream_nb.features.stored import (
    NO_GROUP,
    HistoryUpdate,
    StoredGroup,
    StoredHistory,
    respelled_group,
)
from stream_nb.records.batch import ARRIVAL, MISSING, Batch, Floats, Indices, Mask
from stream_nb.records.derivations import DEFAULT_MAX_KEYS
from stream_nb.records.schema import Schema
from stream_nb.records.sources import NO_KEY
from stream_nb.records.values import respelled


class _Derived(NamedTuple):
    """A row for each row, and a column for each feature that has a history."""

    values: Floats
    warming: Mask


class History:
    """Results depend on the order of the rows, and never on how they are split into batches."""

    def __init__(self, schema: Schema, stored: StoredHistory | None = None) -> None:
        """What `stored` has for other features is left out. Raises ValueError if it is damaged."""
        self.schema, self._layout = schema, Layout(schema)
        self._last_time = np.zeros(1, np.int64)
        self._tallies = np.tile([0, 0, np.inf], (len(self._layout.groups), 1))
        self.restore(stored or StoredHistory({}, DEFAULT_MAX_KEYS, 0, 0))

    @property
    def keys(self) -> int:
        return int(self._table.counters[USED])

    @property
    def max_keys(self) -> int:
        return int(self._table.counters[LIMIT])

    @property
    def evicted(self) -> int:
        return int(self._table.counters[EVICTED])

    def derive(self, batch: Batch, now: int, late: Mask | None = None) -> HistoryUpdate:
        """Fill in the batch's derived features, entering each row and its label after its own.

        `now` is the wall clock, in milliseconds. A `late` row is only a label, and stays as is.
        """
        assert batch.times is not None
        is_record = np.ones(len(batch), np.bool_) if late is None else ~late
        arrivals = batch.raw.get(ARRIVAL, batch.times)
        times = np.where(batch.times > arrivals + ABSURDLY_AHEAD_MS, arrivals, batch.times)
        tamed = times[is_record]
        tame_times(tamed, self._last_time, now)
        times[is_record] = tamed
        update = HistoryUpdate(
            times, self._own(batch), is_record, batch.labels, list(batch.classes)
        )
        derived = self._walk(update, deriving=True, remembering=True)
        self._fill(batch, derived.values, is_record)
        batch.warming.update(zip(self.schema.of_history, derived.warming.T, strict=True))
        return update

    def peek(self, batch: Batch) -> None:
        """Fill in the batch's derived features, as if each row came next, and enter nothing."""
        assert batch.times is not None
        is_record = np.ones(len(batch), np.bool_)
        update = HistoryUpdate(
            batch.times, self._own(batch), is_record, batch.labels, [*batch.classes]
        )
        self._fill(batch, self._walk(update, deriving=True, remembering=False).values, is_record)

    def enter(self, update: HistoryUpdate) -> None:
        """Records that were derived elsewhere, or labels that came late."""
        self._last_time[:] = [*self._last_time, *update.times[update.is_record][-1:]][-1]
        self._walk(update, deriving=False, remembering=True)

    def limit(self, max_keys: int) -> None:
        """From now on, keep at most so many."""
        if max_keys != self.max_keys:
            self._rebuild(*self._entries(), max_keys, self.evicted, 0)

    def export(self) -> StoredHistory:
        keys, groups, rows = self._entries()
        stored = {}
        for group, (name, slots) in enumerate(
            zip(self._layout.groups, self._layout.slots, strict=True)
        ):
            own = np.flatnonzero(groups == group)
            stored[name] = StoredGroup(
                keys[own].astype("<i8").tobytes(),
                own.astype("<i4").tobytes(),
                {slot: rows[own, at].astype("<f8").tobytes() for at, slot in enumerate(slots)},
                tuple(self._tallies[group].tolist()),
            )
        return StoredHistory(stored, self.max_keys, self.evicted, int(self._last_time[0]))

    def restore(self, stored: StoredHistory) -> None:
        """Become `stored`."""
        layout, blanks = self._layout, self._layout.plan.blanks
        parts: list[tuple[Any, ...]] = []
        self._tallies[:], self._last_time[0] = [0, 0, np.inf], stored.last_time
        for group, name in enumerate(layout.groups):
            own = respelled_group(stored.groups.get(name, NO_GROUP))
            keys, self._tallies[group] = np.frombuffer(own.keys, "<i8"), own.tallies
            rows = np.tile(blanks[group], (len(keys), 1))
            for at, slot in enumerate(layout.slots[group]):
                if slot in own.slots:
                    rows[:, at] = np.frombuffer(own.slots[slot], "<f8").reshape(len(keys))
            if own.keys and not layout.slots[group].keys() <= own.slots.keys():
                self._tallies[group] = 0, 0, np.inf  # a new feature warms up
            ages = np.frombuffer(own.ages, "<i4").reshape(len(keys))
            parts.append((ages, keys, np.full(len(keys), group), rows))
        if stored.max_keys < 1:
            raise ValueError("its history has no room")
        ages, *entries = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(ages, kind="stable")
        keys, groups, rows = (array[order] for array in entries)
        self._rebuild(keys, groups, rows, stored.max_keys, stored.evicted, 0)

    def _own(self, batch: Batch) -> dict[str, Any]:
        wanted = (*self._layout.groups, *self._layout.values)
        return {name: batch.raw[name] for name in wanted if name in batch.raw}

    def _walk(self, update: HistoryUpdate, *, deriving: bool, remembering: bool) -> _Derived:
        layout, count = self._layout, len(update.times)
        keys = np.full((count, len(layout.groups)), NO_KEY, np.int64)
        values = np.full((count, len(layout.values)), np.nan)
        for table, names in ((keys, layout.groups), (values, layout.values)):
            for at, name in enumerate(names):
                table[:, at] = update.raw.get(name, table[:, at])
        classes = [*map(respelled, update.classes), None]  # an earlier release may have stored them
        is_class = [[name == of for of in layout.share_classes] for name in classes]
        hits = np.array(is_class, np.bool_).reshape(
            len(is_class), -1 if layout.share_classes else 0
        )
        flags = np.array(update.is_record), update.labels >= 0, hits[update.labels]
        limit = self.max_keys
        if remembering and min(self.keys + keys.size, limit) > len(self._table.keys):
            self._rebuild(*self._entries(), limit, self.evicted, 2 * self.keys + keys.size)
        out = np.full((count if deriving else 0, len(layout.plan.outputs)), np.nan)
        rows = Rows(np.array(update.times), keys, values, *flags)
        warming = np.zeros(out.shape, np.bool_)
        walk(layout.plan, self._table, self._tallies, rows, out, warming, remembering)
        return _Derived(out, warming)

    def _fill(self, batch: Batch, derived: Floats, rows: Mask) -> None:
        numeric, categorical = (
            [f.name for f in part] for part in (self.schema.numeric, self.schema.categorical)
        )
        for name, values in zip(self.schema.of_history, derived[rows].T, strict=True):
            if name in numeric:
                batch.numbers[rows, numeric.index(name)] = values
            else:
                batch.categories[rows, categorical.index(name)] = np.nan_to_num(values, nan=MISSING)

    def _entries(self) -> tuple[Indices, Any, Floats]:
        """Their keys, groups and rows, the least recently seen first."""
        table, order = self._table, np.empty(self.keys, np.int64)
        key_table.list_by_age(table, order)
        return table.keys[order], table.links[order, GROUP], table.rows[order]

    def _rebuild(
        self, keys: Indices, groups: Any, rows: Floats, limit: int, evicted: int, room: int
    ) -> None:
        used = min(len(keys), limit)
        room, kept = min(max(room, used), limit), slice(len(keys) - used, None)
        self._table = table = KeyTable(
            np.array([used, NONE, NONE, limit, evicted + len(keys) - used], np.int64),
            np.full(1 << room.bit_length(), NONE, np.int32),
            np.empty(room, np.int64),
            np.empty((room, 4), np.int32),
            np.empty((room, rows.shape[1])),
            np.zeros(len(self._layout.groups), np.int64),
        )
        table.keys[:used], table.links[:used, GROUP], table.rows[:used] = (
            keys[kept],
            groups[kept],
            rows[kept],
        )
        key_table.link_all(table)


def late_labels(batch: Batch) -> HistoryUpdate:
    """The labels of rows that were entered as records before."""
    none = np.zeros(len(batch), np.int64)
    return HistoryUpdate(none, dict(batch.raw), none > 0, batch.labels, list(batch.classes))
