"""The kernel's guards against a faulty producer: absurd weights, junk classes and junk names.

They go by a count of labels, so they act at the same rows however those are batched.
"""

from stream_nb.kernels.jit import inlined
from stream_nb.model.adaptive.state import (
    DROPPED_ROWS,
    HEAVIEST,
    TINY_DOUBLE,
    Adaptive,
)
from stream_nb.model.kernel import CAPPED_CLASSES, CLASSES, VERSION, State

REVIEW_EVERY = 1024  # labels; before the first of those, at each power of 2
JUNK_ROWS = 2  # a junk class has at most so many records,
JUNK_IDLE = 5000  # and has not been seen for so many labels
JUNK_CLASSES = 8  # fewer cost little, and may well be real
_WEIGHT_RANGE = 1000.0  # of one record's weight, in mean weights
_YOUNG_WEIGHT_RANGE = 100.0  # the limit starts here, and rises with the records to the full range


@inlined
def labels_seen(state: State) -> int:
    """Return the number of labels learned, plus those refused because `max_classes` was reached.

    Unlike the model's version, this clock goes on while every label is refused.
    """
    return state.tallies[VERSION] + state.tallies[CAPPED_CLASSES]  # type: ignore[no-any-return]


@inlined
def total_weight(state: State) -> float:
    """Return the summed weight of the records of all classes."""
    total = 0.0
    for c in range(state.tallies[CLASSES]):
        total += state.class_weights[c]
    return total


@inlined
def rows_held(state: State, model: Adaptive) -> float:
    """Return the number of records learned, less those of dropped classes, and at least 1."""
    return max(state.tallies[VERSION] - model.bookkeeping[DROPPED_ROWS], 1.0)


@inlined
def limited_weight(state: State, model: Adaptive, weight: float) -> float:
    """Return a record's weight, cut down if it is over 1,000 times the mean weight so far.

    One absurd weight would otherwise outweigh all other records. The largest result is noted for
    the next review.
    """
    rows = rows_held(state, model)
    mean = total_weight(state) / rows
    if state.tallies[CLASSES] and weight > _WEIGHT_RANGE * mean:
        weight = min(max(rows, _YOUNG_WEIGHT_RANGE), _WEIGHT_RANGE) * mean + TINY_DOUBLE
    model.bookkeeping[HEAVIEST] = max(model.bookkeeping[HEAVIEST], weight)
    return weight


@inlined
def review(state: State, model: Adaptive) -> bool:
    """Check the model for a faulty producer's damage, if a review is due at this label.

    Return True if there are junk classes, full vocabularies or an overweight past, which pruning.py
    must then deal with. The last leaves HEAVIEST as it is, and otherwise that is reset.
    """
    now = labels_seen(state)
    is_power_of_2 = now & (now - 1) == 0
    due = now % REVIEW_EVERY == 0 or (now <= REVIEW_EVERY and is_power_of_2)
    if not due:
        return False
    mean = total_weight(state) / rows_held(state, model)
    if mean > _WEIGHT_RANGE * model.bookkeeping[HEAVIEST]:
        return True
    model.bookkeeping[HEAVIEST] = 0
    junk = is_flooded(state, model)
    for refused in model.refused:
        junk |= refused > 0 and now >= REVIEW_EVERY
    return junk


@inlined
def is_flooded(state: State, model: Adaptive) -> bool:
    """Return whether enough classes are junk (rare and long idle) to be worth retiring.

    Ids sent as labels cause that. One junk class is enough once `max_classes` is reached.
    """
    idle = 0
    now = labels_seen(state)
    for c in range(state.tallies[CLASSES]):
        idle += model.class_rows[c] <= JUNK_ROWS and now - model.class_seen[c] >= JUNK_IDLE
    return idle >= (1 if state.tallies[CLASSES] >= state.max_classes else JUNK_CLASSES)
