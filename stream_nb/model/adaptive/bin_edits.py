"""Merging and splitting a numeric feature's bins in place. bins.py decides where.

A feature's bins lie in order in the slots from `feature * BINS` on, so edits move the later ones.
"""

import math

from stream_nb.kernels.jit import compiled, inlined
from stream_nb.model.adaptive.state import BINS, DIRECT, MEMORIES, Adaptive


@compiled
def merge_bins(model: Adaptive, feature: int, index: int, classes: int) -> None:
    """Merge the bin `index` with the next, and move the later bins down.

    Counts add up, and the direct scores are averaged.
    """
    slot = feature * BINS + index
    cells = model.bins.cells
    for c in range(classes):
        model.bin_counts[slot, c] += model.bin_counts[slot + 1, c]
        for memory in range(MEMORIES):
            cells[slot, c, memory] += cells[slot + 1, c, memory]
        cells[slot, c, DIRECT] /= 2
    end_trial(model, feature, index)
    for later in range(index + 1, BINS - 1):
        _copy_bin(model, feature * BINS + later + 1, feature * BINS + later, classes)
    for later in range(index, BINS - 1):
        model.edges[feature, later] = model.edges[feature, later + 1]
        model.cuts.supervised[feature, later] = model.cuts.supervised[feature, later + 1]


@compiled
def split_bin(model: Adaptive, feature: int, index: int, cut: float, classes: int) -> None:
    """Split the bin `index` in two at `cut`, and move the later bins up.

    Each class's counts are divided as its records in the bin's trial were. Both halves keep the
    direct scores.
    """
    slot = feature * BINS + index
    sides = model.cuts.sides
    for later in range(BINS - 1, index, -1):
        _copy_bin(model, feature * BINS + later - 1, feature * BINS + later, classes)
        model.edges[feature, later] = model.edges[feature, later - 1]
        model.cuts.supervised[feature, later] = model.cuts.supervised[feature, later - 1]
    model.edges[feature, index] = cut
    model.cuts.supervised[feature, index] = 0
    # Each class's share on the left is smoothed by one record toward that of all classes.
    lefts = 0.5
    total = 1.0
    for c in range(classes):
        lefts += sides[slot, c, 0]
        total = total + sides[slot, c, 0] + sides[slot, c, 1]
    for c in range(classes):
        left = (sides[slot, c, 0] + lefts / total) / (sides[slot, c, 0] + sides[slot, c, 1] + 1)
        for side, share in ((slot, left), (slot + 1, 1 - left)):
            model.bin_counts[side, c] *= share
            for memory in range(1, MEMORIES):
                model.bins.cells[side, c, memory] *= share
    end_trial(model, feature, index)
    end_trial(model, feature, index + 1)


@inlined
def end_trial(model: Adaptive, feature: int, index: int) -> None:
    """Clear a bin's candidate edge and its counts, so that the bin can try another."""
    model.cuts.trials[feature, index] = math.inf
    model.cuts.sides[feature * BINS + index] = 0


@inlined
def _copy_bin(model: Adaptive, source: int, target: int, classes: int) -> None:
    """Copy a bin's counts, direct scores and trial to the slot `target`. Its edge is not copied."""
    bins = model.bins
    bins.touched[target] = bins.touched[source]
    bins.accumulator[target] = bins.accumulator[source]
    trials = model.cuts.trials
    trials[target // BINS, target % BINS] = trials[source // BINS, source % BINS]
    for c in range(classes):
        for side in range(2):
            model.cuts.sides[target, c, side] = model.cuts.sides[source, c, side]
        model.bin_counts[target, c] = model.bin_counts[source, c]
        for memory in range(MEMORIES):
            bins.cells[target, c, memory] = bins.cells[source, c, memory]
