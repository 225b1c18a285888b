"""What each view says about a row: how far each class falls behind the view's best."""

import math

import numpy as np

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import (
    OCTET,
    Lanes,
    doubles,
    logarithm,
    octet,
    put,
    quad,
    singles,
    summed,
)
from stream_nb.model.adaptive.bins import find_bin
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.pairs import place_category, place_number
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    FADES,
    FADING,
    MEMORIES,
    Adaptive,
    Scratch,
    Terms,
)
from stream_nb.model.adaptive.unseen import lend_to_unseen
from stream_nb.model.kernel import MEAN, VARIANCE, VERSION, WEIGHT, Rows, State, term_slot
from stream_nb.records.batch import Floats

SOFTNESS = 1.5
FARTHEST = 1e6
TEXTBOOK_FARTHEST = 10.0
_FARTHEST_STANDARD = 4.0
_TOKEN_LENGTH = 3.0

# Pseudo-counts.
_BIN_SMOOTHING = 8.0
_PRIOR_SMOOTHING = 0.1
_BORROWED_TOKENS = 100.0  # what a short memory of text takes from the lasting one
_VARIANCE_DOUBT = 2.0
_MEAN_DOUBT = 4.0
_SMALLEST_VARIANCE = 1e-290
_ZEROS = np.zeros(OCTET)


@inlined
def gather(state: State, model: Adaptive, rows: Rows, row: int, classes: int, out: Scratch) -> bool:
    """Fill `out.evidence`, `out.direct`, `out.textbook` and `out.plain`.

    False if each class has surely seen each of the row's features.
    """
    numeric, features, now = len(state.pooled), len(out.direct), state.tallies[VERSION]
    _locate(state, model, rows, row, out)
    unseen = state.first_text < len(state.sizes)
    for feature in range(numeric):
        slot, counts = out.bins[feature], model.bin_counts
        unseen |= _count_term(
            model, model.bins, counts, slot, _BIN_SMOOTHING, feature, now, classes, out
        )
        for c in range(classes):
            out.direct[feature, c] += model.slopes[feature, c] * out.standard[feature]
    for column in range(len(state.sizes)):
        slot, smoothing = -1, state.alpha * state.sizes[column]
        if column < state.first_text:
            slot = term_slot(rows, column, rows.starts[column, row])
        unseen |= _count_term(
            model, model.terms, state.counts, slot, smoothing, numeric + column, now, classes, out
        )
    prior = features * MEMORIES
    for c in range(classes):
        put(out.evidence, (c, prior), quad(model.mass, (c, prior)) + _PRIOR_SMOOTHING)
    _bell_curves(state, model, rows, row, classes, out)
    for c in range(classes):
        for view in range(0, len(model.weights), OCTET):
            put(out.evidence, (c, view), logarithm(octet(out.evidence, (c, view))))
    for c in range(classes):
        for bell in range(0, numeric * MEMORIES, MEMORIES):
            views = c, prior + MEMORIES + bell
            spread = doubles(quad(out.evidence, views))
            put(out.evidence, views, -0.5 * (spread + quad(out.squares, (c, bell))))
    for column in range(state.first_text, len(state.sizes)):
        _count_tokens(state, model, rows, row, column, classes, out)
    if unseen:
        lend_to_unseen(model.mass, out.evidence[:, : len(model.weights)], features, classes)
    _soften(classes, out)
    return unseen


@inlined
def _locate(state: State, model: Adaptive, rows: Rows, row: int, out: Scratch) -> None:
    """A feature that is missing, or constant so far, gives no evidence."""
    for feature in range(len(state.pooled)):
        x, variance = rows.numbers[row, feature], state.pooled[feature, VARIANCE]
        out.bins[feature], out.standard[feature] = -1, 0.0
        out.places[feature, 0] = -1
        if variance > _SMALLEST_VARIANCE and not math.isnan(x):
            bin = find_bin(model.edges, feature, x)
            out.bins[feature] = feature * BINS + bin
            place_number(model, feature, bin, x, out)
            standard = (x - state.pooled[feature, MEAN]) / math.sqrt(variance)
            out.standard[feature] = min(max(standard, -_FARTHEST_STANDARD), _FARTHEST_STANDARD)
    for column in range(state.first_text):
        code, feature = rows.codes[rows.starts[column, row]], len(state.pooled) + column
        out.places[feature, 0] = -1
        if code >= 0:
            place_category(feature, rows.term_hashes[rows.first_terms[column] + code], out)


@inlined
def _count_term(
    model: Adaptive,
    terms: Terms,
    counts: Floats,
    slot: int,
    smoothing: float,
    feature: int,
    now: int,
    classes: int,
    out: Scratch,
) -> bool:
    """Write the likelihoods of one bin or category. True if a class has never seen the feature."""
    view, zeros, fades = feature * MEMORIES, quad(_ZEROS, (0,)), quad(FADES, (0,))
    put(out.present, (view,), zeros + int(slot >= 0))
    if slot < 0:
        for c in range(classes):
            out.direct[feature, c] = 0
            put(out.evidence, (c, view), zeros + 1)
        return False
    count, total, least = 1e-30, 1e-30, math.inf
    for c in range(classes):
        count += counts[slot, c]
        total += model.mass[c, view]
        least = model.mass[c, view] if model.mass[c, view] < least else least
    # Smoothing toward the term's overall share keeps small classes from winning rare terms.
    smoothing = _bounded(smoothing)
    lent = smoothing * count / total
    fading = quad(FADING, (age_of(terms, slot, now), 0)) * fades
    for c in range(classes):
        lasting = (counts[slot, c] + lent) / (model.mass[c, view] + smoothing)
        out.direct[feature, c] = terms.cells[slot, c, DIRECT]
        # A short memory borrows one record from the lasting one.
        mass = quad(model.mass, (c, view))
        faded = doubles(quad(terms.cells, (slot, c, 0))) * fading
        seen = singles(faded + lasting * (mass * (1 - fades) + 1))
        put(out.evidence, (c, view), seen / singles(mass + 1) + 1e-30)
    return least == 0


@inlined
def _bell_curves(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, out: Scratch
) -> None:
    """Write their variances, and `out.squares`, for `gather` to turn into log-likelihoods.

    Each memory has its own mean. All use the lasting variance: a short one is too noisy.
    Variances are in units of the pooled one, so a feature's scale makes no difference.
    """
    zeros = quad(_ZEROS, (0,))
    for feature in range(len(state.pooled)):
        view = (len(out.direct) + 1 + feature) * MEMORIES
        if out.bins[feature] < 0:
            for c in range(classes):
                put(out.squares, (c, feature * MEMORIES), zeros)
                put(out.evidence, (c, view), zeros + 1)
            continue
        x, precision = rows.numbers[row, feature], 1 / state.pooled[feature, VARIANCE]
        squares, weights = 1.0, 1.0
        for c in range(classes):
            weight = state.moments[feature, c, WEIGHT]
            squares += weight * min(state.moments[feature, c, VARIANCE] * precision, 1e20)
            weights += weight
        typical = squares / weights
        for c in range(classes):
            weight = state.moments[feature, c, WEIGHT]
            variance, means = 1.0, zeros + state.pooled[feature, MEAN]
            if weight > 0:
                # A class keeps its own variance as far as its sample shows that to differ.
                own = min(state.moments[feature, c, VARIANCE] * precision, 1e20)
                shown = weight * (own - typical) ** 2
                variance = typical + (own - typical) * shown / (
                    shown + _VARIANCE_DOUBT * (own + typical) ** 2
                )
                variance = variance * (1 + _MEAN_DOUBT / (weight + 1)) + 1e-9
                means = quad(model.means, (c, feature * MEMORIES))
            squared = min((x - means) * (x - means) * (precision / variance), 1e20)
            put(out.squares, (c, feature * MEMORIES), squared)
            put(out.evidence, (c, view), zeros + variance)


@inlined
def _count_tokens(
    state: State, model: Adaptive, rows: Rows, row: int, column: int, classes: int, out: Scratch
) -> None:
    feature = len(state.pooled) + column
    view, terms = feature * MEMORIES, model.terms
    smoothing, total = token_smoothing(state, model, column, classes)
    for c in range(classes):
        put(out.evidence, (c, view), quad(_ZEROS, (0,)))
    scale = token_scale(rows, row, column)
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        slot = term_slot(rows, column, entry)
        if slot < 0:
            continue
        put(out.present, (view,), quad(_ZEROS, (0,)) + 1)
        lent = lent_to_token(state, column, slot, smoothing, total, classes)
        age, times = age_of(terms, slot, state.tallies[VERSION]), rows.counts[entry]
        for c in range(classes):
            lasting = lasting_share(state, model, slot, c, view, lent, smoothing)
            out.direct[feature, c] += terms.cells[slot, c, DIRECT] * times * scale
            likelihoods = times * token_likelihoods(model, slot, c, view, age, lasting)
            put(out.evidence, (c, view), doubles(quad(out.evidence, (c, view))) + likelihoods)


@inlined
def token_smoothing(
    state: State, model: Adaptive, column: int, classes: int
) -> tuple[float, float]:
    """A text's pseudo-count for each class, and the tokens of all classes."""
    total = 1e-30
    for c in range(classes):
        total += model.mass[c, (len(state.pooled) + column) * MEMORIES]
    return _bounded(state.alpha * state.sizes[column]), total


@inlined
def lent_to_token(
    state: State, column: int, slot: int, smoothing: float, total: float, classes: int
) -> float:
    count = 1e-30
    for c in range(classes):
        count += state.counts[slot, c]
    return smoothing * (count / total + 1 / state.sizes[column]) / 2  # type: ignore[no-any-return]


@inlined
def lasting_share(
    state: State, model: Adaptive, slot: int, c: int, view: int, lent: float, smoothing: float
) -> float:
    seen = model.mass[c, view] + smoothing
    return (state.counts[slot, c] + lent) / seen  # type: ignore[no-any-return]


@inlined
def token_likelihoods(
    model: Adaptive, slot: int, c: int, view: int, age: int, lasting: float
) -> Lanes:
    """Their logarithms, by memory. `view` is the text's first."""
    faded = doubles(quad(model.terms.cells, (slot, c, 0))) * quad(FADING, (age, 0))
    seen, fades = quad(model.mass, (c, view)) + _BORROWED_TOKENS, quad(FADES, (0,))
    shares = (faded + _BORROWED_TOKENS * lasting) / seen * fades + lasting * (1 - fades)
    return doubles(logarithm(singles(shares + 1e-30)))


@inlined
def _bounded(smoothing: float) -> float:
    return min(max(smoothing, 1e-3), 1e30)


@inlined
def token_scale(rows: Rows, row: int, column: int) -> float:
    """What gives a row's token counts a fixed length, so that long texts do not dominate."""
    squares = 1e-30
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        squares += rows.counts[entry] ** 2
    return _TOKEN_LENGTH / math.sqrt(squares)


@inlined
def _soften(classes: int, out: Scratch) -> None:
    """From log-likelihoods to evidence. Also notes the textbook model's unsoftened terms."""
    for view in range(0, len(out.best), OCTET):
        best = octet(out.evidence, (0, view))
        for c in range(1, classes):
            best = max(best, octet(out.evidence, (c, view)))
        put(out.best, (view,), best)
    for c in range(classes):
        plain = octet(_ZEROS, (0,))
        for view in range(0, len(out.best), OCTET):
            behind = min(octet(out.best, (view,)) - octet(out.evidence, (c, view)), FARTHEST)
            behind *= octet(out.present, (view,))
            put(out.evidence, (c, view), 1 + behind * (1 / SOFTNESS))
            terms = 0 - min(behind, TEXTBOOK_FARTHEST) * octet(out.in_textbook, (view,))
            put(out.textbook, (c, view), terms)
            plain += doubles(terms)
        out.plain[c] = summed(plain)
    # Apart from the loop above, since the processor overlaps short chains of steps better.
    for c in range(classes):
        for view in range(0, len(out.best), OCTET):
            put(out.evidence, (c, view), -SOFTNESS * logarithm(octet(out.evidence, (c, view))))
