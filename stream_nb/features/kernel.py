"""The compiled walk over rows: derive a row's features, then add the row to its keys' histories.

A faded sum at time t weighs each earlier record by w = 2 ** (-(t - its time) / half-life). Its
total is sum(w * x), and its weight is sum(w). A group is the keys of one `by`.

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

# The columns of `Plan.sums`, of which `Plan.shares` has the first two, and of `Plan.outputs`.
_GROUP, _FIRST_SLOT, _VALUE_COLUMN = range(3)
_DERIVE, _OUTPUT_GROUP, _SOURCE, _SECOND_SOURCE = range(4)

ABSURDLY_AHEAD_MS = 30 * 86_400_000  # a time so far ahead is taken to be from a wrong clock
_NEGLIGIBLE = 1e-200  # a smaller total becomes 0, since denormal numbers are very slow


class Plan(NamedTuple):
    """A schema's derived features, as the tables that the kernel reads."""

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
    """The records and late labels to walk over, as columns."""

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
    """Derive each row's features from its keys' history, and then add the row if `remembering`.

    In that order, no row's label leaks into its own features. `out` gets the values, and `warming`
    marks those whose history is still filling. Both have a row for each row, or none if nothing is
    to be derived.
    """
    for row in range(len(rows.times)):
        if len(out):
            for feature in range(len(plan.outputs)):
                warming[row, feature] = not _is_warm(plan, table, tallies, rows.times[row], feature)
                if rows.is_record[row]:
                    out[row, feature] = _clip(_derive(plan, table, rows, row, feature))
        if remembering:
            for group in range(len(plan.blanks)):
                if rows.keys[row, group] != NO_KEY:
                    _remember(plan, table, tallies, rows, row, group)


@inlined
def _clip(value: float) -> float:
    """Keep a derived value within the limit that any number has. NaN, which is missing, stays."""
    return value if math.isnan(value) else min(max(value, -MAX_NUMBER), MAX_NUMBER)


@inlined
def _remember(
    plan: Plan, table: KeyTable, tallies: Floats, rows: Rows, row: int, group: int
) -> None:
    """Add a row's record and its label to the history of its key in one group.

    The key gets an entry only if there is something to keep, so that it evicts no other in vain.
    """
    key = rows.keys[row, group]
    entry = NONE
    if rows.is_record[row] and plan.counted[group]:
        entry = touch(table, group, key, plan.blanks[group])
        tallies[group, RECORDS] += 1
        tallies[group, FIRST_TIME] = min(tallies[group, FIRST_TIME], rows.times[row])
        if plan.timed[group]:
            _add_record(plan, table.rows[entry], rows, row, group)
    if rows.labelled[row]:
        tallies[group, LABELS] += 1
        for share in range(len(plan.shares)):
            if plan.shares[share, _GROUP] == group:
                if entry == NONE:
                    entry = touch(table, group, key, plan.blanks[group])
                slots = table.rows[entry, plan.shares[share, _FIRST_SLOT] :]
                _add_label(slots, plan.share_kept[share], rows.hits[row, share])


@inlined
def _add_label(slots: Floats, kept: float, hit: bool) -> None:
    """Fade a key's label share by one label, and add this one, which is a `hit` if of its class.

    The share is total / weight, where total = kept * total + hit and weight = kept * weight + 1.
    """
    total = kept * slots[TOTAL] + hit
    slots[TOTAL] = total if total > _NEGLIGIBLE else 0.0
    slots[WEIGHT] = kept * slots[WEIGHT] + 1


@entry_point
def tame_times(times: Indices, last: Indices, now: int) -> None:
    """Replace each time that is far beyond both the clock and the time before it by that time.

    Such a time is from a wrong clock, and would fade its key's history away. `last` holds the time
    before the first, or 0, and is updated for the next batch.
    """
    for row in range(len(times)):
        if last[0] and times[row] > max(now, last[0]) + ABSURDLY_AHEAD_MS:
            times[row] = last[0]
        last[0] = times[row]


@inlined
def _is_warm(plan: Plan, table: KeyTable, tallies: Floats, time: int, feature: int) -> bool:
    """Tell whether a feature's values no longer change merely because the history is filling.

    That takes enough records or labels for the average key, and enough time since the first record.
    """
    group = plan.outputs[feature, _OUTPUT_GROUP]
    needed = plan.warm_counts[feature] * table.sizes[group]
    enough = tallies[group, plan.warm_tallies[feature]] > needed
    return bool(enough and time - tallies[group, FIRST_TIME] >= plan.warm_spans[feature])


@inlined
def _value(rows: Rows, row: int, column: int) -> float:
    """Return what a row adds to a sum: its value in that column, or 1 if the sum is a count."""
    return rows.values[row, column] if column >= 0 else 1.0


@inlined
def _add_record(plan: Plan, slots: Floats, rows: Rows, row: int, group: int) -> None:
    """Add a record to each faded sum in its key's `slots`.

    Of this record and the key's latest one, the later is kept apart, and the earlier is summed.
    The sums are faded to the latest time among what they hold, which is `slots[SUMMED_AT]`.
    """
    time = float(rows.times[row])
    is_latest = time >= slots[LATEST]
    earlier = min(time, slots[LATEST])
    summed_at = max(slots[SUMMED_AT], earlier)
    for index in range(len(plan.sums)):
        if plan.sums[index, _GROUP] != group:
            continue
        own = slots[plan.sums[index, _FIRST_SLOT] :]
        half_life = plan.sum_half_lives[index]
        value = _value(rows, row, plan.sums[index, _VALUE_COLUMN])
        if is_latest:
            value, own[LATEST_VALUE] = own[LATEST_VALUE], value
        if own[WEIGHT] > 0:
            kept = math.exp2((slots[SUMMED_AT] - summed_at) / half_life)
            own[TOTAL] *= kept
            own[WEIGHT] *= kept
        if not math.isnan(value):
            weight = math.exp2((earlier - summed_at) / half_life)
            own[TOTAL] += weight * value
            own[WEIGHT] += weight
    slots[SUMMED_AT] = summed_at
    slots[LATEST] = max(time, slots[LATEST])


@inlined
def _faded(plan: Plan, slots: Floats, index: int, time: float) -> tuple[float, float, float]:
    """Return a key's faded sum at `time`, its latest record included, as (total, weight, factor).

    The true total and weight are these times the factor. After a long silence the factor may
    underflow to 0, so it is kept apart, and the mean, total / weight, stays defined.
    """
    own = slots[plan.sums[index, _FIRST_SLOT] :]
    half_life = plan.sum_half_lives[index]
    time = max(time, slots[SUMMED_AT])
    # The base-2 logarithms of how far the sum and the latest record have faded.
    log_summed = (slots[SUMMED_AT] - time) / half_life if own[WEIGHT] > 0 else -math.inf
    if math.isnan(own[LATEST_VALUE]):
        return own[TOTAL], own[WEIGHT], math.exp2(log_summed)
    log_latest = -abs(time - slots[LATEST]) / half_life
    lesser = math.exp2(-abs(log_summed - log_latest))
    of_summed = 1.0 if log_summed > log_latest else lesser
    of_latest = lesser if log_summed > log_latest else 1.0
    total = of_summed * own[TOTAL] + of_latest * own[LATEST_VALUE]
    weight = of_summed * own[WEIGHT] + of_latest
    return total, weight, math.exp2(max(log_summed, log_latest))


@inlined
def _quotient(a: float, b: float) -> float:
    """Return a / b, or NaN, which is a missing value, if b is 0."""
    return a / b if b != 0 else math.nan


@inlined
def _derive(plan: Plan, table: KeyTable, rows: Rows, row: int, feature: int) -> float:
    """Compute one derived feature of a record from its key's history so far. NaN is missing.

    With x as the record's own value, and the key's faded total and weight:

        count, sum    total
        mean          total / weight
        ratio         x / mean
        trend         (total + x) / (weight + 1), over the same at the other half-life
        since_last    seconds since the key's last record
        is_new        1 if the key has no entry, else 0
        label_share   total / weight, of the key's labels
    """
    derive = plan.outputs[feature, _DERIVE]
    group = plan.outputs[feature, _OUTPUT_GROUP]
    source = plan.outputs[feature, _SOURCE]
    time = float(rows.times[row])
    if rows.keys[row, group] == NO_KEY:
        return math.nan
    entry = find(table, group, rows.keys[row, group])
    slots = plan.blanks[group] if entry == NONE else table.rows[entry]
    if derive == IS_NEW:
        return 1.0 if entry == NONE else 0.0
    if derive == LABEL_SHARE:
        first = plan.shares[source, _FIRST_SLOT]
        return _quotient(slots[first + TOTAL], slots[first + WEIGHT])
    if derive == SINCE_LAST:
        last = slots[LATEST] if time >= slots[LATEST] else slots[SUMMED_AT]
        return max(time - last, 0.0) / 1000 if last > -math.inf else math.nan
    total, weight, factor = _faded(plan, slots, source, time)
    x = _value(rows, row, plan.sums[source, _VALUE_COLUMN])
    if derive in (COUNT, SUM):
        return factor * total
    if derive == MEAN:
        return _quotient(total, weight)
    if derive == RATIO:
        return _quotient(x, _quotient(total, weight))
    # What is left is TREND.
    if math.isnan(x):
        return math.nan
    if weight == 0:
        return 1.0
    second = plan.outputs[feature, _SECOND_SOURCE]
    other_total, other_weight, other_factor = _faded(plan, slots, second, time)
    other_mean = (other_factor * other_total + x) / (other_factor * other_weight + 1)
    return _quotient((factor * total + x) / (factor * weight + 1), other_mean)
