"""Choosing the classes and terms to drop, once the kernel's review has found junk."""

import numpy as np

from stream_nb.model.adaptive.review import JUNK_CLASSES, JUNK_IDLE, JUNK_ROWS, REVIEW_EVERY
from stream_nb.model.adaptive.state import Adaptive
from stream_nb.model.kernel import SLOTS
from stream_nb.model.tables import Tables
from stream_nb.records.batch import Mask

_HALF_LIFE_IN_CAPS = 10  # of a name's count: so many labels for each name that the cap allows
_LEAST_IDLE = REVIEW_EVERY // 2  # labels, before a name may be dropped
_PARTS_OF_CAP = 8  # a pruning aims to free at least one such part of a vocabulary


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
        ages = tables.version - model.terms.touched[slots]
        counts = state.counts[slots, : len(tables.classes)].sum(axis=1)
        order = np.argsort(counts * np.exp2(-ages / (_HALF_LIFE_IN_CAPS * cap)), kind="stable")
        # Only from the rarer half, and enough at once to be worth the copying.
        rarer = order[: (len(order) + 1) // 2]
        wanted = max(cap // _PARTS_OF_CAP, model.refused[column])
        idle = rarer[ages[rarer] >= _LEAST_IDLE]
        stale[slots[idle[:wanted]]] = True
    return stale
