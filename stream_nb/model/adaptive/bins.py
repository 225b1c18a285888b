"""A numeric feature's bins. They split and merge to keep up with where its values fall."""

import math

from stream_nb.model.adaptive.fading import fade
from stream_nb.model.adaptive.state import BINS, DIRECT, MEMORIES, Adaptive
from stream_nb.model.jit import compiled, inlined
from stream_nb.records.batch import Floats

_REVIEW_EARLY, _REVIEW_LATER = 16, 256  # values between two looks at the bins
_WORTH_A_MERGE = 2.0  # above 1, so the bin to split is never one of the pair to merge


@inlined
def find_bin(edges: Floats, feature: int, x: float) -> int:
    """A binary search without branches, for which BINS is a power of 2."""
    below, step = 0, BINS // 2
    while step:
        below += step * (edges[feature, below + step - 1] < x)
        step //= 2
    return below


@inlined
def note_value(model: Adaptive, feature: int, x: float, now: int, classes: int) -> None:
    ring = model.recent.shape[1]
    model.recent[feature, model.seen[feature] % ring] = x
    model.seen[feature] += 1
    seen = model.seen[feature]
    if seen % (_REVIEW_EARLY if seen <= ring else _REVIEW_LATER) == 0:
        _review(model, feature, now, classes)


@compiled
def _review(model: Adaptive, feature: int, now: int, classes: int) -> None:
    """Split the fullest bin that can be split, merging the emptiest pair to make room."""
    edges, first = model.edges[feature], feature * BINS
    used = find_bin(model.edges, feature, math.inf) + 1
    emptiest, least, previous = -1, math.inf, math.inf
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load + previous < least:
            emptiest, least = index - 1, load + previous
        previous = load
    fullest, most, cut = -1, _WORTH_A_MERGE * least if used == BINS else 0.0, 0.0
    for index in range(used):
        load = _load(model, feature, first + index, now, classes)
        if load > most:
            middle = _cut_between(
                model, feature, edges[index - 1] if index else -math.inf, edges[index]
            )
            if not math.isnan(middle):
                fullest, most, cut = index, load, middle
    if fullest < 0:
        return
    if used == BINS:
        _merge(model, feature, emptiest, classes)
        fullest -= fullest > emptiest
    _split(model, feature, fullest, cut, classes)


@compiled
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
def _cut_between(model: Adaptive, feature: int, low: float, high: float) -> float:
    """An edge that divides the bin's recent values about evenly; NaN if they are all equal."""
    values = model.recent[feature, : model.seen[feature]]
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
    for later in range(index + 1, BINS - 1):
        _move(model, feature * BINS + later + 1, feature * BINS + later, classes)
    for later in range(index, BINS - 1):
        model.edges[feature, later] = model.edges[feature, later + 1]


@compiled
def _split(model: Adaptive, feature: int, index: int, cut: float, classes: int) -> None:
    slot = feature * BINS + index
    for c in range(classes):
        model.bin_counts[slot, c] /= 2
        for memory in range(1, MEMORIES):
            model.bins.cells[slot, c, memory] /= 2
    for later in range(BINS - 1, index, -1):
        _move(model, feature * BINS + later - 1, feature * BINS + later, classes)
        model.edges[feature, later] = model.edges[feature, later - 1]
    model.edges[feature, index] = cut


@compiled
def _move(model: Adaptive, source: int, target: int, classes: int) -> None:
    bins = model.bins
    bins.touched[target], bins.energy[target] = bins.touched[source], bins.energy[source]
    for c in range(classes):
        model.bin_counts[target, c] = model.bin_counts[source, c]
        for memory in range(MEMORIES):
            bins.cells[target, c, memory] = bins.cells[source, c, memory]
