"""Which classes and names give way, once the kernel's review has found junk."""

import numpy as np

from stream_nb.model.adaptive.review import JUNK_CLASSES, JUNK_IDLE, JUNK_ROWS, REVIEW_EVERY
from stream_nb.model.adaptive.state import Adaptive
from stream_nb.model.kernel import SLOTS
from stream_nb.model.tables import Tables
from stream_nb.records.batch import Mask

_HALF_LIFE_IN_CAPS = 10  # of a name's count, in labels


def junk_classes(tables: Tables, model: Adaptive) -> Mask:
    """When some have been idle for long, those of the same flood go with them."""
    classes, full = len(tables.classes), len(tables.classes) >= tables.state.max_classes
    idle = (tables.labels_seen - model.class_seen) * (model.class_rows <= JUNK_ROWS)
    flooded = (idle[:classes] >= JUNK_IDLE).sum() >= (1 if full else JUNK_CLASSES)
    return np.asarray(flooded & (idle[:classes] >= JUNK_IDLE // 2))


def stale_terms(tables: Tables, model: Adaptive) -> Mask:
    """By slot: the rarest idle names of each feature that has had to refuse new ones."""
    state = tables.state
    stale = np.zeros(state.tallies[SLOTS], np.bool_)
    for column in np.flatnonzero(model.refused).tolist():
        slots, cap = np.fromiter(tables.vocabularies[column].values(), np.int64), state.caps[column]
        ages = tables.version - model.terms.touched[slots]
        counts = state.counts[slots, : len(tables.classes)].sum(axis=1)
        order = np.argsort(counts * np.exp2(-ages / (_HALF_LIFE_IN_CAPS * cap)), kind="stable")
        # Only from the rarer half, and enough at once to be worth the copying.
        rarer = order[: (len(order) + 1) // 2]
        wanted = max(cap // 8, model.refused[column])
        stale[slots[rarer[ages[rarer] >= REVIEW_EVERY // 2][:wanted]]] = True
    return stale
