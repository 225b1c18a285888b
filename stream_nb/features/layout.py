"""Where a schema's derived features keep their numbers in each key's row."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.features import kernel
from stream_nb.records.derivations import Derivation, value_column
from stream_nb.records.schema import Schema

LABEL_SLOT = "share "  # begins the names of the slots that come from labels
_TIMES = {"summed at": -math.inf, "latest": -math.inf}
_SUM_SLOTS = 3  # a total, a weight and the latest value
_SHARE_SLOTS = 2  # a total and a weight
_UNUSED = -1  # in a column of the plan
_WARM_HALF_LIVES = 4
_WARM_RECORDS = 20  # or labels, of the average key


def blank_of(slot: str) -> float:
    """Return the starting value of one number in a key's history, such as a new card's count.

    Sums start at 0, times at minus infinity for "never", and the latest value as missing.
    """
    if slot in _TIMES:
        return _TIMES[slot]
    is_latest_value = slot.endswith(f" {kernel.LATEST_VALUE}")
    return math.nan if is_latest_value else 0.0


class _WarmUp(NamedTuple):
    """What a feature needs before its values are steady, as `kernel.Plan` describes it."""

    tally: int
    per_key: float
    span: float


class _Sum(NamedTuple):
    """A faded sum that each key of a group keeps."""

    group: int
    first_slot: int
    column: int  # of the values that it adds up; _UNUSED for a count
    half_life: float


class _Share(NamedTuple):
    """A class's faded share of the labels, which each key of a group keeps."""

    group: int
    first_slot: int
    half_life: float
    class_name: str


def _warm_up(derivation: Derivation) -> _WarmUp:
    """Return how many records or labels, and how much time, a feature needs to become steady."""
    half_lives = _WARM_HALF_LIVES * max(derivation.half_life, derivation.against)
    if derivation.derive == "label_share":  # its half-life counts labels, not time
        return _WarmUp(kernel.LABELS, max(_WARM_RECORDS, half_lives), -math.inf)
    return _WarmUp(kernel.RECORDS, _WARM_RECORDS, half_lives)


class Layout:
    """The slots that a schema's derived features need in each key's row, and the kernel's plan.

    A group is the keys of one `by`. Features that need the same sum share it. Slots have names, so
    that a stored history outlasts a change of features.
    """

    def __init__(self, schema: Schema) -> None:
        derivations = list(schema.of_history.values())
        self.groups = list(dict.fromkeys(each.key_column for each in derivations))
        fields = dict.fromkeys(each.value_field for each in derivations)
        self.values = [value_column(field) for field in fields if field]
        timed_groups = {each.key_column for each in derivations if each.needs_time}
        self._timed = [group in timed_groups for group in self.groups]
        # For each group: its slots in order, with what a new key has in each.
        self.slots: list[dict[str, float]] = [dict(_TIMES) if each else {} for each in self._timed]
        self._sums: dict[_Sum, int] = {}  # each with its number
        self._shares: dict[_Share, int] = {}
        outputs = [self._add_feature(each) for each in derivations]
        self.share_classes = [share.class_name for share in self._shares]
        self.plan = self._make_plan(outputs, [_warm_up(each) for each in derivations])

    def _add_feature(self, derivation: Derivation) -> tuple[int, int, int, int]:
        """Allot the sums or the share that a feature reads. Return its row of `Plan.outputs`."""
        group = self.groups.index(derivation.key_column)
        source = second_source = _UNUSED
        if derivation.derive == "label_share" and derivation.of:
            source = self._add_share(group, derivation.of, derivation.half_life)
        elif derivation.half_life:
            source = self._add_sum(group, derivation.value_field, derivation.half_life)
        if derivation.against:
            second_source = self._add_sum(group, derivation.value_field, derivation.against)
        return getattr(kernel, derivation.derive.upper()), group, source, second_source

    def _add_sum(self, group: int, field: str | None, half_life: float) -> int:
        """Return the number of a field's faded sum, or of a count, adding it if it is new."""
        column = self.values.index(value_column(field)) if field else _UNUSED
        first = self._allot(group, f"sum {half_life!r} {field or ''}", _SUM_SLOTS)
        return self._sums.setdefault(_Sum(group, first, column, half_life), len(self._sums))

    def _add_share(self, group: int, name: str, half_life: float) -> int:
        """Return the number of a class's label share, adding it if it is new."""
        first = self._allot(group, f"{LABEL_SLOT}{half_life!r} {name}", _SHARE_SLOTS)
        return self._shares.setdefault(_Share(group, first, half_life, name), len(self._shares))

    def _allot(self, group: int, name: str, count: int) -> int:
        """Give a group's rows the slots "name 0", "name 1" and so on. Return the first's index."""
        names = [f"{name} {part}" for part in range(count)]
        self.slots[group] |= {slot: blank_of(slot) for slot in names}
        return list(self.slots[group]).index(names[0])

    def _make_plan(
        self, outputs: Sequence[tuple[int, ...]], warm_ups: list[_WarmUp]
    ) -> kernel.Plan:
        """Write the layout as arrays, which is all that a kernel can read."""
        blanks = np.zeros((len(self.groups), max(map(len, self.slots), default=0)))
        for blank, slots in zip(blanks, self.slots, strict=True):
            blank[: len(slots)] = list(slots.values())
        # A group without slots is for `is_new`. One with only label shares needs no records.
        counted = [timed or not slots for timed, slots in zip(self._timed, self.slots, strict=True)]
        sums = [(each.group, each.first_slot, each.column) for each in self._sums]
        shares = [(each.group, each.first_slot) for each in self._shares]
        return kernel.Plan(
            blanks=blanks,
            timed=np.array(self._timed, np.bool_),
            counted=np.array(counted, np.bool_),
            sums=np.array(sums, np.int64).reshape(-1, 3),
            sum_half_lives=np.array([each.half_life for each in self._sums], np.float64),
            shares=np.array(shares, np.int64).reshape(-1, 2),
            share_kept=np.array([0.5 ** (1 / each.half_life) for each in self._shares], np.float64),
            outputs=np.array(outputs, np.int64).reshape(-1, 4),
            warm_tallies=np.array([each.tally for each in warm_ups], np.int64),
            warm_counts=np.array([each.per_key for each in warm_ups], np.float64),
            warm_spans=np.array([each.span for each in warm_ups], np.float64),
        )
