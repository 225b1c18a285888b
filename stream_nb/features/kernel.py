"""The compiled walk over rows: derive a row's features, then add the row to its keys' histories.

A key keeps its latest-dated record apart from the faded sums of all its others. So the sums do not
depend on the order of the records, and one that is dated far ahead fades none of them.
"""

import math
from typing import NamedTuple

from stream_nb.features.key_table import NONE, KeyTable, find, touch
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.records.batch import Floats, Indices, Mask
from stream_nb.records.sources import NO_KEY
from stream_nb.records.values import MAX_NUMBER

COUNT, SUM, MEAN, RATIO, TREND, SINCE_LAST, IS_NEW, LABEL_SHARE = range(8)
SUMMED_AT, LATEST = range(2)  # a key's first slots: the times of its sums and its latest record
TOTAL, WEIGHT, LATEST_VALUE = range(3)  # the slots of a faded sum; a label share has the first two
RECORDS, LABELS, FIRST_TIME = range(3)  # a group's tallies

ABSURDLY_AHEAD_MS = 30 * 86_400_000


class Plan(NamedTuple):
    """What a schema derives, as tables."""

    blanks: Floats  # (groups, slots) a new key's row
    timed: Mask  # (groups,) whether it has the two times
    counted: Mask  # (groups,) whether records, and not only labels, are entered in it
    sums: Indices  # (sums, 3): group, first slot, column of values or -1 for a count
    sum_half_lives: Floats
    shares: Indices  # (label shares, 2): group, first slot
    share_kept: Floats  # what one more label leaves of each
    outputs: Indices  # (features, 4): derive, group, its sum or share, a trend's other sum
    warm_tallies: Indices  # (features,) RECORDS or LABELS: the tally that a feature warms up on
    warm_counts: Floats  # (features,) how much of it the average key needs
    warm_spans: Floats  # (features,) how long after its group's first record it can be warm


class Rows(NamedTuple):
    times: Indices
    keys: Indices  # (rows, groups)
    values: Floats  # (rows, fields)
    is_record: Mask  # else it is only a label
    labelled: Mask
    hits: Mask  # (rows, label shares): whether the label is that share's class


@entry_point
def walk(
    plan: Plan,
    table: KeyTable,
    tallies: Floats,
    rows: Rows,
    out: Floats,
    warming: Mask,
    remembering: bool,
) -> None:
    """Derive each row's features into `out`, and then enter the row if `remembering`.

    `out` and `warming` have a row for each row, or none, and a column for each feature.
    """
    for row in range(len(rows.times)):
        for feature in range(len(plan.outputs) if len(warming) else 0):
            warming[row, feature] = not _is_warm(plan, table, tallies, rows.times[row], feature)
        if rows.is_record[row]:
            for feature in range(len(plan.outputs) if len(out) else 0):
                value = _derive(plan, table, rows, row, feature)
                out[row, feature] = (
                    min(max(value, -MAX_NUMBER), MAX_NUMBER) if value == value else value
                )
        for group in range(len(plan.blanks) if remembering else 0):
            key, entry = rows.keys[row, group], NONE
            if key != NO_KEY and rows.is_record[row] and plan.counted[group]:
                entry = touch(table, group, key, plan.blanks[group])
                tallies[group, RECORDS] += 1
                tallies[group, FIRST_TIME] = min(tallies[group, FIRST_TIME], rows.times[row])
                if plan.timed[group]:
                    _add_record(plan, table.rows[entry], rows, row, group)
            for share in range(len(plan.shares) if key != NO_KEY and rows.labelled[row] else 0):
                if plan.shares[share, 0] == group:
                    if entry == NONE:
                        entry = touch(table, group, key, plan.blanks[group])
                    slots, kept = table.rows[entry, plan.shares[share, 1] :], plan.share_kept[share]
                    slots[TOTAL] = kept * slots[TOTAL] + rows.hits[row, share]
                    slots[TOTAL] *= slots[TOTAL] > 1e-200  # denormal numbers are very slow
                    slots[WEIGHT] = kept * slots[WEIGHT] + 1
            tallies[group, LABELS] += key != NO_KEY and rows.labelled[row]


@entry_point
def tame_times(times: Indices, last: Indices, now: int) -> None:
    """A time far beyond both the wall clock and the record before it becomes that record's."""
    for row in range(len(times)):
        if last[0] and times[row] > max(now, last[0]) + ABSURDLY_AHEAD_MS:
            times[row] = last[0]
        last[0] = times[row]


@inlined
def _is_warm(plan: Plan, table: KeyTable, tallies: Floats, time: int, feature: int) -> bool:
    """Tell whether the feature's values no longer change merely because the history is filling."""
    group = plan.outputs[feature, 1]
    needed = plan.warm_counts[feature] * table.sizes[group]
    enough = tallies[group, plan.warm_tallies[feature]] > needed
    return bool(enough and time - tallies[group, FIRST_TIME] >= plan.warm_spans[feature])


@inlined
def _value(rows: Rows, row: int, column: int) -> float:
    return rows.values[row, column] if column >= 0 else 1.0


@inlined
def _add_record(plan: Plan, slots: Floats, rows: Rows, row: int, group: int) -> None:
    """The earlier of this record and the latest one goes into the sums."""
    time = float(rows.times[row])
    is_latest, earlier = time >= slots[LATEST], min(time, slots[LATEST])
    summed_at = max(slots[SUMMED_AT], earlier)
    for index in range(len(plan.sums)):
        if plan.sums[index, 0] != group:
            continue
        own, x = slots[plan.sums[index, 1] :], _value(rows, row, plan.sums[index, 2])
        if is_latest:
            x, own[LATEST_VALUE] = own[LATEST_VALUE], x
        if own[WEIGHT] > 0:
            kept = math.exp2((slots[SUMMED_AT] - summed_at) / plan.sum_half_lives[index])
            own[TOTAL], own[WEIGHT] = kept * own[TOTAL], kept * own[WEIGHT]
        if not math.isnan(x):
            share = math.exp2((earlier - summed_at) / plan.sum_half_lives[index])
            own[TOTAL], own[WEIGHT] = own[TOTAL] + share * x, own[WEIGHT] + share
    slots[SUMMED_AT], slots[LATEST] = summed_at, max(time, slots[LATEST])


@inlined
def _faded(plan: Plan, slots: Floats, index: int, time: float) -> tuple[float, float, float]:
    """A sum's total and weight, and the factor that fades both, which after long may be 0."""
    own, half_life = slots[plan.sums[index, 1] :], plan.sum_half_lives[index]
    time = max(time, slots[SUMMED_AT])
    summed = (slots[SUMMED_AT] - time) / half_life if own[WEIGHT] > 0 else -math.inf
    if math.isnan(own[LATEST_VALUE]):
        return own[TOTAL], own[WEIGHT], math.exp2(summed)
    latest = -abs(time - slots[LATEST]) / half_life
    lesser = math.exp2(-abs(summed - latest))
    a, b = (1.0, lesser) if summed > latest else (lesser, 1.0)
    return (
        a * own[TOTAL] + b * own[LATEST_VALUE],
        a * own[WEIGHT] + b,
        math.exp2(max(summed, latest)),
    )


@inlined
def _quotient(a: float, b: float) -> float:
    return a / b if b != 0 else math.nan


@inlined
def _derive(plan: Plan, table: KeyTable, rows: Rows, row: int, feature: int) -> float:
    derive, group = plan.outputs[feature, 0], plan.outputs[feature, 1]
    index, time = plan.outputs[feature, 2], float(rows.times[row])
    if rows.keys[row, group] == NO_KEY:
        return math.nan
    entry = find(table, group, rows.keys[row, group])
    slots = plan.blanks[group] if entry == NONE else table.rows[entry]
    if derive == IS_NEW:
        return 1.0 if entry == NONE else 0.0
    if derive == LABEL_SHARE:
        first = plan.shares[index, 1]
        return _quotient(slots[first + TOTAL], slots[first + WEIGHT])
    if derive == SINCE_LAST:
        last = slots[LATEST] if time >= slots[LATEST] else slots[SUMMED_AT]
        return max(time - last, 0.0) / 1000 if last > -math.inf else math.nan
    total, weight, factor = _faded(plan, slots, index, time)
    x = _value(rows, row, plan.sums[index, 2])
    if derive in (COUNT, SUM):
        return factor * total
    if derive == MEAN:
        return _quotient(total, weight)
    if derive == RATIO:
        return _quotient(x, _quotient(total, weight))
    if math.isnan(x):
        return math.nan
    if weight == 0:
        return 1.0
    other_total, other_weight, other_factor = _faded(plan, slots, plan.outputs[feature, 3], time)
    other = (other_factor * other_total + x) / (other_factor * other_weight + 1)
    return _quotient((factor * total + x) / (factor * weight + 1), other)
