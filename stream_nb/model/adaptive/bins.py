"""A numeric feature's bins. They divide its values evenly, and finer where classes differ."""

import math
from typing import Any

from numpy.typing import NDArray

from stream_nb.kernels.jit import compiled, inlined, vectorised
from stream_nb.kernels.lanes import WIDE, summed, wide
from stream_nb.model.adaptive.bin_edits import end_trial, merge_bins, split_bin
from stream_nb.model.adaptive.fading import fade
from stream_nb.model.adaptive.state import (
    BINS,
    MEMORIES,
    RECENT_VALUES,
    SHARE_BINS,
    TINY_DOUBLE,
    Adaptive,
)
from stream_nb.records.batch import Floats

_REVIEW_EARLY = 16  # values between two reviews of the bins, until the ring of values is full
_REVIEW_LATER = 256  # and from then on
_WORTH_A_MERGE = 2.0  # above 1, so the bin to split is never one of the pair to merge
_CLEAR_DIFFERENCE = 9.0  # the penalised G statistic at which a trial becomes an edge
_TRIAL_RECORDS = 12  # a trial may end after so many, of other classes than the bin's commonest
_JUST_BELOW = 1e-9  # relative to a value
_BISECTIONS = 12  # the most, in the search for a median
_RECENT = 1  # the memory that counts as recent: the longest one that fades


@vectorised
def find_bin(edges: Floats, feature: int, x: float) -> int:
    """Return the index of the feature's bin that holds `x`.

    The index is the number of edges below `x`. Counting them all beats a binary search, whose
    branches the processor cannot predict.
    """
    below = x > wide(edges, (feature, 0))
    for first in range(WIDE, BINS, WIDE):
        below += x > wide(edges, (feature, first))
    return int(summed(below))


@inlined
def note_value(
    model: Adaptive, feature: int, bin: int, x: float, c: int, now: int, classes: int
) -> None:
    """Record a value of class `c` for the search for better edges, and review the bins when due.

    The value joins the feature's recent values. It counts in its bin's trial of an edge, or starts
    one if its class is in the minority there. The bin's counts must already include it.
    """
    ring = RECENT_VALUES
    slot = feature * BINS + bin
    model.recent[feature, model.seen[feature] % ring] = x
    model.seen[feature] += 1
    seen = model.seen[feature]
    trial = model.cuts.trials[feature, bin]
    if trial < math.inf:
        model.cuts.sides[slot, c, int(x > trial)] += 1
    elif seen > ring and _is_outnumbered(model.bin_counts, slot, c, classes):
        # Right at such a value, or just below it, so that a whole number can fall on either side.
        model.cuts.trials[feature, bin] = x if seen % 2 else x - abs(x) * _JUST_BELOW - TINY_DOUBLE
    if seen % _REVIEW_LATER == 0 or (seen <= ring and seen % _REVIEW_EARLY == 0):
        _review(model, feature, now, classes)


@inlined
def _is_outnumbered(counts: Floats, slot: int, c: int, classes: int) -> bool:
    """Return whether class `c` has less than half of a bin's weight."""
    total = 0.0
    for other in range(classes):
        total += counts[slot, other]
    return 2 * counts[slot, c] < total  # type: ignore[no-any-return]


@compiled
def _review(model: Adaptive, feature: int, now: int, classes: int) -> None:
    """Revise a feature's edges in both ways, then recompute the share of values below each bin."""
    _even_out(model, feature, now, classes)
    _cut_where_classes_differ(model, feature, classes)
    ranks = model.ranks[feature]
    for index in range(BINS):
        ranks[index + 1] = ranks[index]
        in_use = index == 0 or model.edges[feature, index - 1] < math.inf
        if in_use:
            for c in range(classes):
                ranks[index + 1] += model.bin_counts[feature * BINS + index, c]
    for index in range(1, BINS + 1):
        ranks[index] /= ranks[BINS] + TINY_DOUBLE


@compiled
def _even_out(model: Adaptive, feature: int, now: int, classes: int) -> None:
    """Split the fullest bin that can be split at its recent median, to keep the bins even.

    If the evenly dividing bins are all in use, the two emptiest neighbours merge to make room, and
    the split must be worth that. This lets the bins follow heavy tails and a moving range.
    """
    edges = model.edges[feature]
    first = feature * BINS
    supervised = model.cuts.supervised[feature]
    used = find_bin(model.edges, feature, math.inf) + 1
    emptiest = -1  # the first of the two neighbours with the least load together
    least = math.inf
    previous = math.inf
    even = used  # the bins that come from dividing evenly
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load + previous < least:
            emptiest = index - 1
            least = load + previous
        previous = math.inf if supervised[index] else load  # never merge across a supervised edge
        even -= supervised[index]
    full = even >= SHARE_BINS
    fullest = -1
    most = _WORTH_A_MERGE * least if full else 0.0
    cut = 0.0
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load > most:
            middle = _median_cut(
                model.recent[feature, : model.seen[feature]],
                edges[index - 1] if index else -math.inf,
                edges[index],
            )
            if not math.isnan(middle):
                fullest = index
                most = load
                cut = middle
    if fullest < 0:
        return
    if full:
        merge_bins(model, feature, emptiest, classes)
        if fullest > emptiest:
            fullest -= 1
    model.cuts.sides[first + fullest] = 0  # with no trial to go by, the split halves each count
    split_bin(model, feature, fullest, cut, classes)


@compiled
def _cut_where_classes_differ(model: Adaptive, feature: int, classes: int) -> None:
    """Make the trial that best separates the classes an edge, if it is significant.

    Trials that have seen enough records and do not lead are ended, so that their bins can try
    another value. When all supervised edges are in use, the new one must beat the weakest, which it
    replaces.
    """
    cuts = model.cuts
    first = feature * BINS
    used = find_bin(model.edges, feature, math.inf) + 1
    clearest = -1
    highest = _CLEAR_DIFFERENCE
    for index in range(used):
        if cuts.trials[feature, index] == math.inf:
            continue
        sides = cuts.sides[first + index, :classes]
        statistic, outnumbered = _g_statistic(sides[:, 0], sides[:, 1])
        if statistic > highest:
            clearest = index
            highest = statistic
        elif outnumbered >= _TRIAL_RECORDS:
            end_trial(model, feature, index)
    if clearest < 0:
        return

    # Find the supervised edge that separates the classes least, in case it must make room.
    weakest = -1
    least = math.inf
    supervised = 0  # how many such edges there are
    for index in range(used - 1):
        if cuts.supervised[feature, index]:
            counts = model.bin_counts[first + index : first + index + 2, :classes]
            supervised += 1
            statistic = _g_statistic(counts[0], counts[1])[0]
            if statistic < least and index not in (clearest - 1, clearest):
                weakest = index
                least = statistic
    if supervised >= BINS - SHARE_BINS:
        if least > highest:
            end_trial(model, feature, clearest)
            return
        merge_bins(model, feature, weakest, classes)
        if clearest > weakest:
            clearest -= 1
    split_bin(model, feature, clearest, cuts.trials[feature, clearest], classes)
    cuts.supervised[feature, clearest] = 1


@compiled
def _g_statistic(left: NDArray[Any], right: NDArray[Any]) -> tuple[float, float]:
    """Return how much two counts by class differ, and the records outside the commonest class.

    The first is the G statistic of the table of sides by classes, with an AIC-like penalty:

        2 * sum(observed * log(observed / expected)) - 2 * (classes present)
    """
    lefts = rights = commonest = statistic = 0.0
    for c in range(len(left)):
        lefts += left[c]
        rights += right[c]
        commonest = max(commonest, left[c] + right[c])
    total = lefts + rights
    if commonest >= total:  # one class, or none
        return 0.0, total - commonest
    for c in range(len(left)):
        both = left[c] + right[c]
        if left[c] > 0:
            statistic += 2 * left[c] * math.log(left[c] * total / (both * lefts))
        if right[c] > 0:
            statistic += 2 * right[c] * math.log(right[c] * total / (both * rights))
        if both > 0:
            statistic -= 2
    return statistic, total - commonest


@inlined
def _load(model: Adaptive, feature: int, slot: int, now: int, classes: int) -> float:
    """Return how full a bin is: its share of all values, plus its share of recent ones."""
    fade(model.bins, slot, now, classes)
    lasting = recent = 0.0
    all_lasting = all_recent = TINY_DOUBLE
    for c in range(classes):
        lasting += model.bin_counts[slot, c]
        recent += model.bins.cells[slot, c, _RECENT]
        all_lasting += model.mass[c, feature * MEMORIES]
        all_recent += model.mass[c, feature * MEMORIES + _RECENT]
    return lasting / all_lasting + recent / all_recent


@compiled
def _median_cut(values: Floats, low: float, high: float) -> float:
    """Return an edge near the median of the `values` in the bin low < x <= high.

    The edge lies midway between two values. It is NaN if they are all equal, so that the bin cannot
    be split. The search bisects, since a kernel has no room in which to sort.
    """
    smallest = math.inf
    largest = -math.inf
    inside = 0
    for x in values:
        if low < x <= high:
            smallest = min(smallest, x)
            largest = max(largest, x)
            inside += 1
    if not smallest < largest:
        return math.nan
    # Bisect the values: `smallest` and `largest` close in on the median from either side.
    for _ in range(_BISECTIONS):
        middle = smallest / 2 + largest / 2
        below = 0
        left = smallest
        right = largest
        for x in values:
            if low < x <= middle:
                below += 1
                left = max(left, x)
            elif middle < x < right:
                right = x
        if 2 * below < inside - 1 and right < largest:
            smallest = right
        elif 2 * below > inside + 1 and left > smallest:
            largest = left
        else:
            break
    return float(left / 2 + right / 2)
