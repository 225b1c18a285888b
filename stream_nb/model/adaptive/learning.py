"""What a label changes: first the weights, by the error; then the statistics."""

import math

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import QUAD, WIDE, doubles, put, quad, root, singles, wide
from stream_nb.model.adaptive.bins import find_bin, note_value
from stream_nb.model.adaptive.fading import add_count, add_term_count
from stream_nb.model.adaptive.review import labels_seen
from stream_nb.model.adaptive.state import (
    ACCUMULATOR_DECAY,
    BINS,
    DIRECT,
    FADING,
    FEW_CLASSES,
    MEMORIES,
    NEGLIGIBLE,
    Adaptive,
    Scratch,
    Singles,
)
from stream_nb.model.adaptive.text import token_scale
from stream_nb.model.kernel import CLASSES, VERSION, Rows, State, term_slot
from stream_nb.model.term_cells import block_of, claim_cell, unshare

# AdaGrad's learning rates: of the views' weights, and of each kind of direct score.
_WEIGHT_RATE = 0.1
_NUMBER_RATE = 0.2
_CATEGORY_RATE = 0.1
_TOKEN_RATE = 0.4
_INITIAL_WEIGHT_ACCUMULATOR = 10.0  # damps the weights' first steps

# The more parameters there are, the more their steps add up to, so the rates fall by a power law.
_USUAL_VIEWS = 64
_FEWEST_VIEWS = 16
_VIEWS_POWER = 0.75
_USUAL_FEATURES = 8
_FEATURES_POWER = 0.25

_NEGLIGIBLE_ERROR = 1e-5  # a class with a smaller one is skipped, to save time
# Among more than a few classes, only an error this large starts a term's direct score for a class.
_ERROR_WORTH_A_CELL = 0.05
_TINY_COUNT = 1e-9  # avoids dividing by 0


@inlined
def train(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    classes: int,
    unseen: bool,
    pace: float,
    scratch: Scratch,
) -> None:
    """Take one AdaGrad step down the log loss of the weighed score.

    `scratch.errors` holds the loss's gradient by each class's score. `unseen` is whether a class
    may never have seen one of the features. `pace` scales the rates of the views' weights
    and the numbers, which every label moves. Each parameter moves as follows:

        accumulator = ACCUMULATOR_DECAY * accumulator + gradient ** 2
        parameter  -= rate * gradient / sqrt(accumulator + its initial value)
    """
    _train_view_weights(model, classes, pace, scratch)
    _train_direct_scores(state, model, rows, row, classes, unseen, pace, scratch)


@inlined
def _train_view_weights(model: Adaptive, classes: int, pace: float, scratch: Scratch) -> None:
    """Take an AdaGrad step on each view's weight, whose gradient is sum(error * evidence)."""
    scratch.gradient[:] = 0
    for c in range(classes):
        if abs(scratch.errors[c]) > _NEGLIGIBLE_ERROR:
            for view in range(0, len(scratch.gradient), WIDE):
                slope = scratch.errors[c] * wide(scratch.evidence, (c, view))
                put(scratch.gradient, (view,), wide(scratch.gradient, (view,)) + slope)
    rate = _WEIGHT_RATE * (_USUAL_VIEWS / max(len(model.weights), _FEWEST_VIEWS)) ** _VIEWS_POWER
    rate *= pace
    for view in range(0, len(model.weights), QUAD):
        slope = quad(scratch.gradient, (view,))
        accumulator = (
            ACCUMULATOR_DECAY * quad(model.accumulator, (view,))
            + doubles(slope * slope)
            + NEGLIGIBLE
        )
        put(model.accumulator, (view,), accumulator)
        steps = (
            rate
            * doubles(slope)
            / doubles(root(singles(accumulator + _INITIAL_WEIGHT_ACCUMULATOR)))
        )
        put(model.weights, (view,), quad(model.weights, (view,)) - steps)


@inlined
def _train_direct_scores(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    classes: int,
    unseen: bool,
    pace: float,
    scratch: Scratch,
) -> None:
    """Take an AdaGrad step on the direct scores of the row's terms, and on its numbers' slopes.

    Unless some class may have `unseen` features, the centred errors serve for every feature.
    """
    numeric = len(state.pooled)
    squared_error = -1.0  # until the errors are centred
    rate_scale = (_USUAL_FEATURES / max(len(scratch.direct), _USUAL_FEATURES)) ** _FEATURES_POWER
    number_rate = pace * rate_scale * _NUMBER_RATE
    for feature in range(len(scratch.direct)):
        if not scratch.present[feature * MEMORIES]:
            continue
        if unseen or squared_error < 0:
            squared_error = _centre(model, feature, classes, scratch)
        if feature < numeric:
            bin = scratch.bins[feature]
            step = _term_step(model.bins.accumulator, bin, 1.0, squared_error, number_rate)
            for c in range(classes):
                model.bins.cells[bin, c, DIRECT] -= step * scratch.centred[c]
            z = scratch.standard[feature]
            model.slope_accumulator[feature] = (
                ACCUMULATOR_DECAY * model.slope_accumulator[feature] + squared_error * z * z
            )
            step = number_rate * z / math.sqrt(model.slope_accumulator[feature] + 1)
            for c in range(classes):
                model.slopes[feature, c] -= step * scratch.centred[c]
        else:
            column = feature - numeric
            text = column >= state.first_text
            scale = token_scale(rows, row, column) if text else 1.0
            rate = rate_scale * (_TOKEN_RATE if text else _CATEGORY_RATE)
            least = _ERROR_WORTH_A_CELL if classes > FEW_CLASSES else 0.0
            erring = _list_erring(least, classes, scratch)
            for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
                slot = term_slot(rows, column, entry)
                if slot >= 0:
                    value = rows.counts[entry] * scale
                    step = _term_step(state.terms.accumulator, slot, value, squared_error, rate)
                    _train_term(state, slot, step, least, erring, scratch)


@inlined
def _centre(model: Adaptive, feature: int, classes: int, scratch: Scratch) -> float:
    """Centre the errors among the classes that have seen a feature; return their summed squares.

    They go to `scratch.centred`. The other classes get 0, which keeps a class from losing merely
    because it lacks the feature.
    """
    total = 0.0
    seen = _TINY_COUNT
    squared_error = 0.0
    for c in range(classes):
        has_seen = model.mass[c, feature * MEMORIES] > 0
        total += scratch.errors[c] * has_seen
        seen += has_seen
    mean = total / seen
    for c in range(classes):
        scratch.centred[c] = (
            scratch.errors[c] - mean if model.mass[c, feature * MEMORIES] > 0 else 0.0
        )
        squared_error += scratch.centred[c] ** 2
    return squared_error


@inlined
def _term_step(
    accumulators: Singles, slot: int, value: float, squared_error: float, rate: float
) -> float:
    """Return AdaGrad's step for one term's direct scores, as a factor on the centred errors.

    `value` is the term's input: 1, or a token's scaled count. The classes share one accumulator,
    which this updates.
    """
    accumulator = (
        ACCUMULATOR_DECAY * accumulators[slot] + squared_error * value * value + NEGLIGIBLE
    )
    accumulators[slot] = accumulator
    return rate * value / math.sqrt(accumulator + 1)


@inlined
def _list_erring(least: float, classes: int, scratch: Scratch) -> int:
    """List the classes whose centred error is above `least` in `scratch.erring`; count them."""
    erring = 0
    for c in range(classes):
        scratch.erring[erring] = c
        erring += abs(scratch.centred[c]) > least
    return erring


@inlined
def _train_term(
    state: State, slot: int, step: float, least: float, erring: int, scratch: Scratch
) -> None:
    """Move a category's or token's direct scores, for the erring classes and those that have one.

    Any other class stays without a cell, which keeps the table sparse.
    """
    terms = state.terms
    unshare(terms, slot)
    start, end = block_of(terms, slot)
    if end - start < state.tallies[CLASSES]:
        for index in range(erring):
            claim_cell(terms, slot, scratch.erring[index], len(state.class_weights))
        start, end = block_of(terms, slot)
    for cell in range(start, end):
        error = scratch.centred[terms.owners[cell]]
        # A cell of zeros must behave as a missing one, since a model file leaves it out.
        if abs(error) > least or terms.counts[cell] != 0 or terms.memories[cell, DIRECT] != 0:
            terms.memories[cell, DIRECT] -= step * error


@inlined
def update_memories(
    state: State, model: Adaptive, rows: Rows, row: int, c: int, scratch: Scratch
) -> None:
    """Fade every memory by one label, and add a row of class `c` to its counts, means and bins.

    The classic statistics must have just learned the row, which gives its new terms their slots.
    """
    now = state.tallies[VERSION]
    classes = state.tallies[CLASSES]
    weight = rows.weights[row]
    model.class_rows[c] += 1
    model.class_seen[c] = labels_seen(state)
    mass = model.mass
    numeric = len(state.pooled)
    for other in range(classes):
        for view in range(0, mass.shape[1], MEMORIES):
            faded = quad(mass, (other, view)) * quad(FADING, (1, 0))
            put(mass, (other, view), faded * (faded > NEGLIGIBLE))
    for feature in range(numeric):
        x = rows.numbers[row, feature]
        views = (c, feature * MEMORIES)
        if math.isnan(x):
            continue
        seen = quad(mass, views)
        put(mass, views, seen + weight)
        # The running mean at each memory, in which the past has the faded weight `seen`.
        put(model.means, views, x - seen / (seen + weight) * (x - quad(model.means, views)))
        slot = scratch.bins[feature]
        if slot < 0:  # the row was not scored, or the feature has been constant
            slot = feature * BINS + find_bin(model.edges, feature, x)
        model.bin_counts[slot, c] += weight
        add_count(model.bins, slot, c, weight, now, classes)
        note_value(model, feature, slot % BINS, x, c, now, classes)
    for column in range(len(state.sizes)):
        total = 0.0
        for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
            slot = term_slot(rows, column, entry)
            if slot >= 0:
                add_term_count(state.terms, slot, c, weight * rows.counts[entry], now)
                total += weight * rows.counts[entry]
            elif rows.codes[entry] >= 0:
                model.refused[column] += 1
        views = c, (numeric + column) * MEMORIES
        put(mass, views, quad(mass, views) + total)
    views = c, mass.shape[1] - MEMORIES  # the prior's
    put(mass, views, quad(mass, views) + weight)
