"""A numeric feature's bins. They divide its values evenly, and finer where classes differ."""

import math
from typing import Any

from numpy.typing import NDArray

from stream_nb.kernels.jit import compiled, inlined, vectorised
from stream_nb.kernels.lanes import OCTET, octet, summed
from stream_nb.model.adaptive.fading import fade
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    MEMORIES,
    RECENT_VALUES,
    SHARE_BINS,
    Adaptive,
)
from stream_nb.records.batch import Floats

_REVIEW_EARLY, _REVIEW_LATER = 16, 256  # values between two looks at the bins
_WORTH_A_MERGE = 2.0  # above 1, so the bin to split is never one of the pair to merge
_CLEAR_DIFFERENCE = 9.0
_TRIAL_RECORDS = 12  # of other classes than the bin's commonest


@vectorised
def find_bin(edges: Floats, feature: int, x: float) -> int:
    """It counts the edges below the value, since a search's branches cannot be predicted."""
    below = x > octet(edges, (feature, 0))
    for first in range(OCTET, BINS, OCTET):
        below += x > octet(edges, (feature, first))
    return int(summed(below))


@inlined
def note_value(
    model: Adaptive, feature: int, bin: int, x: float, c: int, now: int, classes: int
) -> None:
    """After the bin's counts have taken in this value, of class `c`."""
    ring, slot = RECENT_VALUES, feature * BINS + bin
    model.recent[feature, model.seen[feature] % ring] = x
    model.seen[feature] += 1
    seen, trial = model.seen[feature], model.cuts.trials[feature, bin]
    if trial < math.inf:
        model.cuts.sides[slot, c, int(x > trial)] += 1
    elif seen > ring and _is_outnumbered(model.bin_counts, slot, c, classes):
        # Right at such a value, or just below it, so that a whole number can fall on either side.
        model.cuts.trials[feature, bin] = x if seen % 2 else x - abs(x) * 1e-9 - 1e-300
    if seen % _REVIEW_LATER == 0 or (seen <= ring and seen % _REVIEW_EARLY == 0):
        _review(model, feature, now, classes)


@inlined
def _is_outnumbered(counts: Floats, slot: int, c: int, classes: int) -> bool:
    total = 0.0
    for other in range(classes):
        total += counts[slot, other]
    return 2 * counts[slot, c] < total  # type: ignore[no-any-return]


@compiled
def _review(model: Adaptive, feature: int, now: int, classes: int) -> None:
    _even_out(model, feature, now, classes)
    _cut_where_classes_differ(model, feature, classes)
    ranks = model.ranks[feature]
    for index in range(BINS):
        ranks[index + 1] = ranks[index]
        for c in range(classes if index == 0 or model.edges[feature, index - 1] < math.inf else 0):
            ranks[index + 1] += model.bin_counts[feature * BINS + index, c]
    for index in range(1, BINS + 1):
        ranks[index] /= ranks[BINS] + 1e-300


@compiled
def _even_out(model: Adaptive, feature: int, now: int, classes: int) -> None:
    """Split the fullest bin that can be split, merging the emptiest pair to make room."""
    edges, first, telling = model.edges[feature], feature * BINS, model.cuts.telling[feature]
    used = find_bin(model.edges, feature, math.inf) + 1
    emptiest, least, previous, even = -1, math.inf, math.inf, used
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load + previous < least:
            emptiest, least = index - 1, load + previous
        previous, even = math.inf if telling[index] else load, even - telling[index]
    full = even >= SHARE_BINS
    fullest, most, cut = -1, _WORTH_A_MERGE * least if full else 0.0, 0.0
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load > most:
            middle = _cut_between(
                model.recent[feature, : model.seen[feature]],
                edges[index - 1] if index else -math.inf,
                edges[index],
            )
            if not math.isnan(middle):
                fullest, most, cut = index, load, middle
    if fullest < 0:
        return
    if full:
        _merge(model, feature, emptiest, classes)
        fullest -= fullest > emptiest
    model.cuts.sides[first + fullest] = 0  # which halves each class's count
    _split(model, feature, fullest, cut, classes)


@compiled
def _cut_where_classes_differ(model: Adaptive, feature: int, classes: int) -> None:
    """Make the clearest of the trials an edge, if it is beyond doubt. End the hopeless ones."""
    cuts, first = model.cuts, feature * BINS
    used = find_bin(model.edges, feature, math.inf) + 1
    clearest, highest = -1, _CLEAR_DIFFERENCE
    for index in range(used):
        if cuts.trials[feature, index] == math.inf:
            continue
        sides = cuts.sides[first + index, :classes]
        surprise, outnumbered = _difference(sides[:, 0], sides[:, 1])
        if surprise > highest:
            clearest, highest = index, surprise
        elif outnumbered >= _TRIAL_RECORDS:
            _end_trial(model, feature, index)
    if clearest < 0:
        return
    weakest, least, telling = -1, math.inf, 0
    for index in range(used - 1):
        if cuts.telling[feature, index]:
            counts, telling = (
                model.bin_counts[first + index : first + index + 2, :classes],
                telling + 1,
            )
            surprise = _difference(counts[0], counts[1])[0]
            if surprise < least and index not in (clearest - 1, clearest):
                weakest, least = index, surprise
    if telling >= BINS - SHARE_BINS:
        if least > highest:
            _end_trial(model, feature, clearest)
            return
        _merge(model, feature, weakest, classes)
        clearest -= clearest > weakest
    _split(model, feature, clearest, cuts.trials[feature, clearest], classes)
    cuts.telling[feature, clearest] = 1


@compiled
def _difference(left: NDArray[Any], right: NDArray[Any]) -> tuple[float, float]:
    """Between two counts by class: the G statistic, less 2 a class.

    Also the records that are not of the commonest class.
    """
    lefts = rights = commonest = surprise = 0.0
    for c in range(len(left)):
        lefts, rights = lefts + left[c], rights + right[c]
        commonest = max(commonest, left[c] + right[c])
    total = lefts + rights
    for c in range(len(left) if commonest < total else 0):
        both = left[c] + right[c]
        if left[c] > 0:
            surprise += 2 * left[c] * math.log(left[c] * total / (both * lefts))
        if right[c] > 0:
            surprise += 2 * right[c] * math.log(right[c] * total / (both * rights))
        surprise -= 2 * (both > 0)
    return surprise, total - commonest


@inlined
def _end_trial(model: Adaptive, feature: int, index: int) -> None:
    model.cuts.trials[feature, index], model.cuts.sides[feature * BINS + index] = math.inf, 0


@inlined
def _load(model: Adaptive, feature: int, slot: int, now: int, classes: int) -> float:
    """A bin's share of all values, plus its share of recent ones."""
    fade(model.bins, slot, now, classes)
    lasting = recent = 0.0
    all_lasting = all_recent = 1e-300
    for c in range(classes):
        lasting += model.bin_counts[slot, c]
        recent += model.bins.cells[slot, c, 1]
        all_lasting += model.mass[c, feature * MEMORIES]
        all_recent += model.mass[c, feature * MEMORIES + 1]
    return lasting / all_lasting + recent / all_recent


@compiled
def _cut_between(values: Floats, low: float, high: float) -> float:
    """An edge that divides the bin's recent values about evenly; NaN if they are all equal."""
    smallest, largest, inside = math.inf, -math.inf, 0
    for x in values:
        if low < x <= high:
            smallest, largest, inside = min(smallest, x), max(largest, x), inside + 1
    if not smallest < largest:
        return math.nan
    # Bisect the values: `smallest` and `largest` close in on the median from either side.
    for _ in range(12):
        middle = smallest / 2 + largest / 2
        below, left, right = 0, smallest, largest
        for x in values:
            if low < x <= middle:
                below, left = below + 1, max(left, x)
            elif middle < x < right:
                right = x
        if 2 * below < inside - 1 and right < largest:
            smallest = right
        elif 2 * below > inside + 1 and left > smallest:
            largest = left
        else:
            break
    return float(left / 2 + right / 2)


@compiled
def _merge(model: Adaptive, feature: int, index: int, classes: int) -> None:
    slot, cells = feature * BINS + index, model.bins.cells
    for c in range(classes):
        model.bin_counts[slot, c] += model.bin_counts[slot + 1, c]
        for memory in range(MEMORIES):
            cells[slot, c, memory] += cells[slot + 1, c, memory]
        cells[slot, c, DIRECT] /= 2
    _end_trial(model, feature, index)
    for later in range(index + 1, BINS - 1):
        _move(model, feature * BINS + later + 1, feature * BINS + later, classes)
    for later in range(index, BINS - 1):
        model.edges[feature, later] = model.edges[feature, later + 1]
        model.cuts.telling[feature, later] = model.cuts.telling[feature, later + 1]


@compiled
def _split(model: Adaptive, feature: int, index: int, cut: float, classes: int) -> None:
    """Each class's counts are divided as its records in the bin's trial were."""
    slot, sides = feature * BINS + index, model.cuts.sides
    for later in range(BINS - 1, index, -1):
        _move(model, feature * BINS + later - 1, feature * BINS + later, classes)
        model.edges[feature, later] = model.edges[feature, later - 1]
        model.cuts.telling[feature, later] = model.cuts.telling[feature, later - 1]
    model.edges[feature, index], model.cuts.telling[feature, index] = cut, 0
    lefts, total = 0.5, 1.0
    for c in range(classes):
        lefts, total = lefts + sides[slot, c, 0], total + sides[slot, c, 0] + sides[slot, c, 1]
    for c in range(classes):
        left = (sides[slot, c, 0] + lefts / total) / (sides[slot, c, 0] + sides[slot, c, 1] + 1)
        for side, share in ((slot, left), (slot + 1, 1 - left)):
            model.bin_counts[side, c] *= share
            for memory in range(1, MEMORIES):
                model.bins.cells[side, c, memory] *= share
    _end_trial(model, feature, index)
    _end_trial(model, feature, index + 1)


@inlined
def _move(model: Adaptive, source: int, target: int, classes: int) -> None:
    bins = model.bins
    bins.touched[target], bins.energy[target] = bins.touched[source], bins.energy[source]
    model.cuts.trials[target // BINS, target % BINS] = model.cuts.trials[
        source // BINS, source % BINS
    ]
    for c in range(classes):
        for side in range(2):
            model.cuts.sides[target, c, side] = model.cuts.sides[source, c, side]
        model.bin_counts[target, c] = model.bin_counts[source, c]
        for memory in range(MEMORIES):
            bins.cells[target, c, memory] = bins.cells[source, c, memory]
