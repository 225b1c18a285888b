"""The kernel's guards against a faulty producer: absurd weights, junk classes and junk names.

They go by a count of labels, so they act at the same rows however those are batched.
"""

from stream_nb.kernels.jit import compiled, inlined
from stream_nb.model.adaptive.state import DROPPED_ROWS, HEAVIEST, MEMORIES, Adaptive, Terms
from stream_nb.model.kernel import CAPPED_CLASSES, CLASSES, VERSION, WEIGHT, State
from stream_nb.records.batch import Floats

REVIEW_EVERY = 1024  # labels; before the first of those, at each power of 2
JUNK_ROWS, JUNK_IDLE = 2, 5000  # a class of so few records, unseen for so many labels
JUNK_CLASSES = 8  # fewer cost little, and may well be real
_WEIGHT_RANGE = 1000.0  # of one record's weight, in mean weights
_TINY = 1e-300


@inlined
def labels_seen(state: State) -> int:
    """Unlike the model's version, this goes on while every label is refused."""
    return state.tallies[VERSION] + state.tallies[CAPPED_CLASSES]  # type: ignore[no-any-return]


@inlined
def total_weight(state: State) -> float:
    total = 0.0
    for c in range(state.tallies[CLASSES]):
        total += state.class_weights[c]
    return total


@inlined
def rows_held(state: State, model: Adaptive) -> float:
    return max(state.tallies[VERSION] - model.upkeep[DROPPED_ROWS], 1.0)


@inlined
def limited_weight(state: State, model: Adaptive, weight: float) -> float:
    rows = rows_held(state, model)
    mean = total_weight(state) / rows
    if state.tallies[CLASSES] and weight > _WEIGHT_RANGE * mean:
        weight = min(max(rows, _WEIGHT_RANGE / 10), _WEIGHT_RANGE) * mean + _TINY
    model.upkeep[HEAVIEST] = max(model.upkeep[HEAVIEST], weight)
    return weight


@inlined
def review(state: State, model: Adaptive) -> bool:
    """After each label. True if there is junk for `pruning` to remove."""
    now = labels_seen(state)
    if now % REVIEW_EVERY and (now > REVIEW_EVERY or now & (now - 1)):
        return False
    _rein_in_history(state, model)
    junk = is_flooded(state, model)
    for refused in model.refused:
        junk |= refused > 0 and now >= REVIEW_EVERY
    return junk


@inlined
def is_flooded(state: State, model: Adaptive) -> bool:
    idle, now = 0, labels_seen(state)
    for c in range(state.tallies[CLASSES]):
        idle += model.class_rows[c] <= JUNK_ROWS and now - model.class_seen[c] >= JUNK_IDLE
    return idle >= (1 if state.tallies[CLASSES] >= state.max_classes else JUNK_CLASSES)


@compiled
def _rein_in_history(state: State, model: Adaptive) -> None:
    """If the past outweighs every recent record, as after an absurd first one, scale it down."""
    mean, heaviest = total_weight(state) / rows_held(state, model), model.upkeep[HEAVIEST]
    model.upkeep[HEAVIEST] = 0
    if mean <= _WEIGHT_RANGE * heaviest:
        return
    factor = max(heaviest / mean, 1e-15)
    for c in range(state.tallies[CLASSES]):
        state.class_weights[c] = _scaled(state.class_weights[c], factor)
    for feature in range(len(state.pooled)):
        state.pooled[feature, WEIGHT] = _scaled(state.pooled[feature, WEIGHT], factor)
        for c in range(state.tallies[CLASSES]):
            state.moments[feature, c, WEIGHT] = _scaled(state.moments[feature, c, WEIGHT], factor)
    for table in (state.counts, state.totals, model.mass, model.bin_counts):
        _scale(table, factor)
    _scale_fading(model.terms, factor)
    _scale_fading(model.bins, factor)


@inlined
def _scaled(weight: float, factor: float) -> float:
    """A weight of 0 would mean that nothing was seen."""
    return max(weight * factor, min(weight, _TINY))


@compiled
def _scale(table: Floats, factor: float) -> None:
    for row in range(table.shape[0]):
        for column in range(table.shape[1]):
            table[row, column] *= factor


@compiled
def _scale_fading(terms: Terms, factor: float) -> None:
    for slot in range(terms.cells.shape[0]):
        for c in range(terms.cells.shape[1]):
            for memory in range(1, MEMORIES):
                terms.cells[slot, c, memory] *= factor
