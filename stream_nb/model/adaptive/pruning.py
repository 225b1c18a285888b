"""Mending what the kernel's review has found: junk classes and terms, and an overweight past."""

import numpy as np

from stream_nb.model.adaptive.review import JUNK_CLASSES, JUNK_IDLE, JUNK_ROWS, REVIEW_EVERY
from stream_nb.model.adaptive.state import DIRECT, DROPPED_ROWS, HEAVIEST, TINY_DOUBLE, Adaptive
from stream_nb.model.kernel import SLOTS, WEIGHT
from stream_nb.model.tables import Tables
from stream_nb.model.term_table import term_counts
from stream_nb.records.batch import Mask

_HALF_LIFE_IN_CAPS = 10  # of a name's count: so many labels for each name that the cap allows
_LEAST_IDLE = REVIEW_EVERY // 2  # labels, before a name may be dropped
_PARTS_OF_CAP = 8  # a pruning aims to free at least one such part of a vocabulary
_SMALLEST_FACTOR = 1e-15  # by which one review scales the past


def scale_down_past(tables: Tables, model: Adaptive) -> None:
    """Scale down all counts if the review found their mean weight far above every recent record's.

    That happens after an absurd first record, which no earlier mean could limit. New records would
    otherwise count for nothing.
    """
    heaviest = model.bookkeeping[HEAVIEST]
    if not heaviest:
        return
    model.bookkeeping[HEAVIEST] = 0
    tables.make_room(0)  # a pool of its own, since a copy of the model may be reading this one
    state = tables.state
    rows = max(tables.version - model.bookkeeping[DROPPED_ROWS], 1.0)
    mean = state.class_weights[: len(tables.classes)].sum() / rows
    factor = max(heaviest / mean, _SMALLEST_FACTOR)
    for weights in (state.class_weights, state.pooled[:, WEIGHT], state.moments[..., WEIGHT]):
        # Kept from underflowing to 0, which would mean "never seen".
        weights[:] = np.maximum(weights * factor, np.minimum(weights, TINY_DOUBLE))
    for counts in (state.terms.counts, state.totals, model.mass, model.bin_counts):
        counts *= factor
    for cells in (state.terms.memories, model.bins.cells):
        cells[..., DIRECT + 1 :] *= factor


def junk_classes(tables: Tables, model: Adaptive) -> Mask:
    """Return a mask of the classes to retire: those with few records that have long been idle.

    Ids sent as labels cause a flood of them. None goes until enough have been idle for JUNK_IDLE
    labels. Those idle for half as long then go too, as part of the same flood.
    """
    classes = len(tables.classes)
    full = classes >= tables.state.max_classes
    rare = model.class_rows[:classes] <= JUNK_ROWS
    idle = np.where(rare, tables.labels_seen - model.class_seen[:classes], 0)
    flooded = (idle >= JUNK_IDLE).sum() >= (1 if full else JUNK_CLASSES)
    return np.asarray(flooded & (idle >= JUNK_IDLE // 2))


def stale_terms(tables: Tables, model: Adaptive) -> Mask:
    """Return a mask, by slot, of the categories and tokens to evict to make room for new ones.

    Only a feature that has had to refuse new names loses any. Its idle names go in order of their
    counts, faded by the time since each was last seen.
    """
    state = tables.state
    stale = np.zeros(state.tallies[SLOTS], np.bool_)
    for column in np.flatnonzero(model.refused).tolist():
        slots = np.fromiter(tables.vocabularies[column].values(), np.int64)
        cap = state.caps[column]
        ages = tables.version - state.terms.touched[slots]
        counts = term_counts(state.terms, slots)
        order = np.argsort(counts * np.exp2(-ages / (_HALF_LIFE_IN_CAPS * cap)), kind="stable")
        # Only from the rarer half, and enough at once to be worth the copying.
        rarer = order[: (len(order) + 1) // 2]
        wanted = max(cap // _PARTS_OF_CAP, model.refused[column])
        idle = rarer[ages[rarer] >= _LEAST_IDLE]
        stale[slots[idle[:wanted]]] = True
    return stale
