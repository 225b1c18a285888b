"""What a label changes: first the weights, by the error; then the statistics."""

import math

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import OCTET, QUAD, doubles, octet, put, quad, root, singles
from stream_nb.model.adaptive.bins import find_bin, note_value
from stream_nb.model.adaptive.evidence import token_scale
from stream_nb.model.adaptive.fading import count
from stream_nb.model.adaptive.review import labels_seen
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    FADING,
    MEMORIES,
    NEGLIGIBLE,
    Adaptive,
    Scratch,
    Terms,
)
from stream_nb.model.kernel import CLASSES, VERSION, Rows, State, term_slot

_WEIGHT_RATE = 0.1
_NUMBER_RATE = 0.2
_CATEGORY_RATE = 0.1
_TOKEN_RATE = 0.4
_FIRST_WEIGHT_ENERGY = 10.0
_ENERGY_KEPT = 0.9999  # below 1, so that learning never stops


@inlined
def train(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, unseen: bool, out: Scratch
) -> None:
    """One AdaGrad step down the log loss, whose slope by each class's score is `out.errors`.

    `unseen` is whether a class may never have seen one of the features.
    """
    out.gradient[:] = 0
    for c in range(classes):
        if abs(out.errors[c]) > 1e-5:
            for view in range(0, len(out.gradient), OCTET):
                slope = out.errors[c] * octet(out.evidence, (c, view))
                put(out.gradient, (view,), octet(out.gradient, (view,)) + slope)
    # The more weights there are, the more their steps add up to.
    rate = _WEIGHT_RATE * (64 / max(len(model.weights), 16)) ** 0.75
    for view in range(0, len(model.weights), QUAD):
        slope = quad(out.gradient, (view,))
        energy = _ENERGY_KEPT * quad(model.energy, (view,)) + doubles(slope * slope) + NEGLIGIBLE
        put(model.energy, (view,), energy)
        steps = rate * doubles(slope) / doubles(root(singles(energy + _FIRST_WEIGHT_ENERGY)))
        put(model.weights, (view,), quad(model.weights, (view,)) - steps)

    numeric, size = len(state.pooled), -1.0
    wide = (8 / max(len(out.direct), 8)) ** 0.25
    for feature in range(len(out.direct)):
        if not out.present[feature * MEMORIES]:
            continue
        if unseen or size < 0:
            size = _centre(model, feature, classes, out)
        if feature < numeric:
            _step(model.bins, out.bins[feature], 1.0, size, _NUMBER_RATE * wide, classes, out)
            z = out.standard[feature]
            model.slope_energy[feature] = _ENERGY_KEPT * model.slope_energy[feature] + size * z * z
            step = wide * _NUMBER_RATE * z / math.sqrt(model.slope_energy[feature] + 1)
            for c in range(classes):
                model.slopes[feature, c] -= step * out.centred[c]
        else:
            column = feature - numeric
            text = column >= state.first_text
            scale = token_scale(rows, row, column) if text else 1.0
            rate = wide * (_TOKEN_RATE if text else _CATEGORY_RATE)
            for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
                slot = term_slot(rows, column, entry)
                if slot >= 0:
                    value = rows.counts[entry] * scale
                    _step(model.terms, slot, value, size, rate, classes, out)


@inlined
def _centre(model: Adaptive, feature: int, classes: int, out: Scratch) -> float:
    """The errors among the classes that have seen the feature, and their summed squares.

    Leaving the others out keeps a class from losing merely because it lacks the feature.
    """
    total, seen, size = 0.0, 1e-9, 0.0
    for c in range(classes):
        has_seen = model.mass[c, feature * MEMORIES] > 0
        total, seen = total + out.errors[c] * has_seen, seen + has_seen
    mean = total / seen
    for c in range(classes):
        out.centred[c] = out.errors[c] - mean if model.mass[c, feature * MEMORIES] > 0 else 0.0
        size += out.centred[c] ** 2
    return size


@inlined
def _step(
    terms: Terms, slot: int, value: float, size: float, rate: float, classes: int, out: Scratch
) -> None:
    energy = _ENERGY_KEPT * terms.energy[slot] + size * value * value + NEGLIGIBLE
    terms.energy[slot] = energy
    step = rate * value / math.sqrt(energy + 1)
    for c in range(classes):
        terms.cells[slot, c, DIRECT] -= step * out.centred[c]


@inlined
def remember(state: State, model: Adaptive, rows: Rows, row: int, c: int) -> None:
    """Add a row of class `c`, which the classic statistics have just learned, to every memory."""
    now, classes, weight = state.tallies[VERSION], state.tallies[CLASSES], rows.weights[row]
    model.class_rows[c] += 1
    model.class_seen[c] = labels_seen(state)
    mass, numeric = model.mass, len(state.pooled)
    for other in range(classes):
        for view in range(0, mass.shape[1], MEMORIES):
            faded = quad(mass, (other, view)) * quad(FADING, (1, 0))
            put(mass, (other, view), faded * (faded > NEGLIGIBLE))
    for feature in range(numeric):
        x, views = rows.numbers[row, feature], (c, feature * MEMORIES)
        if math.isnan(x):
            continue
        seen = quad(mass, views)
        put(mass, views, seen + weight)
        put(model.means, views, x - seen / (seen + weight) * (x - quad(model.means, views)))
        bin = find_bin(model.edges, feature, x)
        slot = feature * BINS + bin
        model.bin_counts[slot, c] += weight
        count(model.bins, slot, c, weight, now, classes)
        note_value(model, feature, bin, x, c, now, classes)
    for column in range(len(state.sizes)):
        total = 0.0
        for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
            slot = term_slot(rows, column, entry)
            if slot >= 0:
                count(model.terms, slot, c, weight * rows.counts[entry], now, classes)
                total += weight * rows.counts[entry]
            elif rows.codes[entry] >= 0:
                model.refused[column] += 1
        views = c, (numeric + column) * MEMORIES
        put(mass, views, quad(mass, views) + total)
    views = c, mass.shape[1] - MEMORIES
    put(mass, views, quad(mass, views) + weight)
