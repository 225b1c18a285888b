"""Where a schema's derived features keep their numbers in each key's row."""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.features import kernel
from stream_nb.records.derivations import Derivation, value_column
from stream_nb.records.schema import Schema

LABEL_SLOT = "share "  # begins the names of the slots that come from labels
_TIMES = {"summed at": -math.inf, "latest": -math.inf}
_WARM_HALF_LIVES = 4
_WARM_RECORDS = 20  # or labels, of the average key


def blank_of(slot: str) -> float:
    """What a new key has in the slot of this name."""
    return _TIMES.get(slot, math.nan if slot.endswith(f" {kernel.LATEST_VALUE}") else 0.0)


class _WarmUp(NamedTuple):
    """What a feature needs before its values are steady, as `kernel.Plan` describes it."""

    tally: int
    a_key: float
    span: float


def _warm_up(derivation: Derivation) -> _WarmUp:
    half_lives = _WARM_HALF_LIVES * max(derivation.half_life, derivation.against)
    if derivation.derive == "label_share":  # its half-life counts labels, not time
        return _WarmUp(kernel.LABELS, max(_WARM_RECORDS, half_lives), -math.inf)
    return _WarmUp(kernel.RECORDS, _WARM_RECORDS, half_lives)


class Layout:
    """Slots have names, so that a stored history outlasts a change of features."""

    def __init__(self, schema: Schema) -> None:
        derivations = schema.of_history.values()
        self.groups = list(dict.fromkeys(each.key_column for each in derivations))
        fields = dict.fromkeys(each.value_field for each in derivations)
        self.values = [value_column(field) for field in fields if field]
        timed = [any(d.needs_time and d.key_column == g for d in derivations) for g in self.groups]
        # For each group: its slots in order, with what a new key has in each.
        self.slots: list[dict[str, float]] = [dict(_TIMES) if each else {} for each in timed]
        self._sums: dict[tuple[int, int, int, float], int] = {}
        self._shares: dict[tuple[int, int, float, str], int] = {}
        outputs = []
        for each in derivations:
            group, first, second = self.groups.index(each.key_column), -1, -1
            if each.derive == "label_share" and each.of:
                first = self._share(group, each.of, each.half_life)
            elif each.half_life:
                first = self._sum(group, each.value_field, each.half_life)
            if each.against:
                second = self._sum(group, each.value_field, each.against)
            outputs.append((getattr(kernel, each.derive.upper()), group, first, second))
        self.share_classes = [name for *_, name in self._shares]
        blanks = np.zeros((len(self.groups), max(map(len, self.slots), default=0)))
        for blank, slots in zip(blanks, self.slots, strict=True):
            blank[: len(slots)] = list(slots.values())
        warm_ups = [_warm_up(each) for each in derivations]
        self.plan = kernel.Plan(
            blanks,
            np.array(timed, np.bool_),
            np.array(
                [t or not slots for t, slots in zip(timed, self.slots, strict=True)], np.bool_
            ),
            np.array([spec[:3] for spec in self._sums], np.int64).reshape(-1, 3),
            np.array([spec[3] for spec in self._sums], np.float64),
            np.array([spec[:2] for spec in self._shares], np.int64).reshape(-1, 2),
            np.array([0.5 ** (1 / spec[2]) for spec in self._shares], np.float64),
            np.array(outputs, np.int64).reshape(-1, 4),
            np.array([each.tally for each in warm_ups], np.int64),
            np.array([each.a_key for each in warm_ups], np.float64),
            np.array([each.span for each in warm_ups], np.float64),
        )

    def _sum(self, group: int, field: str | None, half_life: float) -> int:
        column = self.values.index(value_column(field)) if field else -1
        first = self._allot(group, f"sum {half_life!r} {field or ''}", 3)
        return self._sums.setdefault((group, first, column, half_life), len(self._sums))

    def _share(self, group: int, name: str, half_life: float) -> int:
        first = self._allot(group, f"{LABEL_SLOT}{half_life!r} {name}", 2)
        return self._shares.setdefault((group, first, half_life, name), len(self._shares))

    def _allot(self, group: int, name: str, slots: int) -> int:
        self.slots[group] |= {f"{name} {part}": blank_of(f"{name} {part}") for part in range(slots)}
        return list(self.slots[group]).index(f"{name} 0")
