"""A test for data that is sorted by its label, which no real stream is."""

import numpy as np

from stream_nb.records.batch import Indices

_SELDOM_BY_CHANCE = 15  # fewer runs than a shuffle would give
_FAR_LONGER = 50  # times the length of a shuffle's runs


def looks_sorted(sizes: Indices, changes: int) -> bool:
    """Tell whether the label changes so seldom that the rows must have been sorted by it.

    `sizes` has each class's rows, and `changes` counts the rows whose label differs from the one
    before. A shuffle would give about sum(size * (1 - size / total)) changes.
    """
    if not changes:
        return False
    by_chance = sizes @ (1 - sizes / sizes.sum())
    if changes < np.count_nonzero(sizes):  # each class is one run
        return bool(by_chance >= changes + _SELDOM_BY_CHANCE)
    return bool(by_chance >= changes * _FAR_LONGER)
