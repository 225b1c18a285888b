"""What each view says about a row: how far each class falls behind the view's best."""

import math

import numpy as np

from stream_nb.jit import compiled, inlined
from stream_nb.model.adaptive.bins import find_bin
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.pairs import place_category, place_number
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    FADING,
    MEMORIES,
    Adaptive,
    Scratch,
    Terms,
)
from stream_nb.model.adaptive.unseen import lend_to_unseen
from stream_nb.model.adaptive.vector_math import larger, log_single, single, smaller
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


@inlined
def gather(state: State, model: Adaptive, rows: Rows, row: int, classes: int, out: Scratch) -> None:
    """Fill `out.evidence`, `out.direct` and `out.textbook`."""
    numeric, features = len(state.pooled), len(out.direct)
    counted = (features + 1) * MEMORIES
    _locate(state, model, rows, row, out)
    now = state.tallies[VERSION]
    for feature in range(features):
        if feature < numeric:
            slot = out.bins[feature]
            _count_term(
                model,
                model.bins,
                model.bin_counts,
                slot,
                _BIN_SMOOTHING,
                feature,
                now,
                classes,
                out,
            )
            for c in range(classes):
                out.direct[feature, c] += model.slopes[feature, c] * out.standard[feature]
        else:
            column, slot = feature - numeric, -1
            if column < state.first_text:
                slot = term_slot(rows, column, rows.starts[column, row])
            smoothing = state.alpha * state.sizes[column]
            _count_term(
                model, model.terms, state.counts, slot, smoothing, feature, now, classes, out
            )
    for c in range(classes):
        evidence, mass = out.evidence[c], model.mass[c]
        for view in range(counted - MEMORIES):
            evidence[view] = evidence[view] / single(mass[view] + 1) + single(1e-30)
        for view in range(counted - MEMORIES, counted):
            evidence[view] = mass[view] + _PRIOR_SMOOTHING
    # Apart from the loop above, whose doubles would halve the width of these vectors.
    for c in range(classes):
        evidence = out.evidence[c]
        for view in range(counted):
            evidence[view] = log_single(evidence[view])
    _bell_curves(state, model, rows, row, classes, out)
    for column in range(state.first_text, len(state.sizes)):
        _count_tokens(state, model, rows, row, column, classes, out)
    lend_to_unseen(model.mass, out.evidence, features, classes)
    _soften(numeric, classes, out)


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
) -> None:
    """Write the smoothed counts of one bin or category, for `gather` to turn into logarithms."""
    view = feature * MEMORIES
    for memory in range(MEMORIES):
        out.present[view + memory] = slot >= 0
    if slot < 0:
        for c in range(classes):
            out.direct[feature, c] = 0
            for memory in range(MEMORIES):
                out.evidence[c, view + memory] = 1
        return
    count = total = 1e-30
    for c in range(classes):
        count += counts[slot, c]
        total += model.mass[c, view]
    # Smoothing toward the term's overall share keeps small classes from winning rare terms.
    smoothing = _bounded(smoothing)
    lent = smoothing * count / total
    age = age_of(terms, slot, now)
    for c in range(classes):
        # A short memory borrows one record from the lasting one.
        lasting = (counts[slot, c] + lent) / (model.mass[c, view] + smoothing)
        out.direct[feature, c] = terms.cells[slot, c, DIRECT]
        out.evidence[c, view] = lasting * (model.mass[c, view] + 1)
        for memory in range(1, MEMORIES):
            faded = terms.cells[slot, c, memory] * FADING[age, memory]
            out.evidence[c, view + memory] = faded + lasting


@inlined
def _bell_curves(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, out: Scratch
) -> None:
    """Each memory has its own mean. All use the lasting variance: a short one is too noisy.

    Variances are in units of the pooled one, so a feature's scale makes no difference.
    """
    for feature in range(len(state.pooled)):
        view = (len(out.textbook) + feature) * MEMORIES
        if out.bins[feature] < 0:
            for c in range(classes):
                for memory in range(MEMORIES):
                    out.evidence[c, view + memory] = 0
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
            variance = 1.0
            if weight > 0:
                # A class keeps its own variance as far as its sample shows that to differ.
                own = min(state.moments[feature, c, VARIANCE] * precision, 1e20)
                shown = weight * (own - typical) ** 2
                variance = typical + (own - typical) * shown / (
                    shown + _VARIANCE_DOUBT * (own + typical) ** 2
                )
                variance = variance * (1 + _MEAN_DOUBT / (weight + 1)) + 1e-9
            spread, scale = log_single(single(variance)), precision / variance
            for memory in range(MEMORIES):
                mean = model.means[c, feature * MEMORIES + memory]
                distance = x - (mean if weight > 0 else state.pooled[feature, MEAN])
                squared = min(distance * distance * scale, 1e20)
                out.evidence[c, view + memory] = -0.5 * (spread + squared)


@compiled
def _count_tokens(
    state: State, model: Adaptive, rows: Rows, row: int, column: int, classes: int, out: Scratch
) -> None:
    feature = len(state.pooled) + column
    view, terms = feature * MEMORIES, model.terms
    smoothing, total = token_smoothing(state, model, column, classes)
    for c in range(classes):
        for memory in range(MEMORIES):
            out.evidence[c, view + memory] = 0
    scale = token_scale(rows, row, column)
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        slot = term_slot(rows, column, entry)
        if slot < 0:
            continue
        for memory in range(MEMORIES):
            out.present[view + memory] = 1
        lent = lent_to_token(state, column, slot, smoothing, total, classes)
        age, times = age_of(terms, slot, state.tallies[VERSION]), rows.counts[entry]
        for c in range(classes):
            lasting = lasting_share(state, model, slot, c, view, lent, smoothing)
            out.direct[feature, c] += terms.cells[slot, c, DIRECT] * times * scale
            for memory in range(MEMORIES):
                likelihood = token_likelihood(model, slot, c, view, memory, age, lasting)
                out.evidence[c, view + memory] += times * likelihood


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
def token_likelihood(
    model: Adaptive, slot: int, c: int, view: int, memory: int, age: int, lasting: float
) -> np.float32:
    """Its logarithm, at one memory. `view` is the text's first."""
    faded = model.terms.cells[slot, c, memory] * FADING[age, memory]
    share = (faded + _BORROWED_TOKENS * lasting) / (model.mass[c, view + memory] + _BORROWED_TOKENS)
    share = share if memory else lasting
    return log_single(single(share + 1e-30))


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
def _soften(numeric: int, classes: int, out: Scratch) -> None:
    """From log-likelihoods to evidence. Also notes the textbook model's unsoftened terms."""
    best, sources = out.best, len(out.textbook)
    for view in range(len(best)):
        best[view] = out.evidence[0, view]
    for c in range(1, classes):
        evidence = out.evidence[c]
        for view in range(len(best)):
            best[view] = larger(best[view], evidence[view])
    for c in range(classes):
        evidence = out.evidence[c]
        for source in range(sources):
            view = (source + sources if source < numeric else source) * MEMORIES
            out.textbook[source, c] = (
                max(evidence[view] - best[view], -TEXTBOOK_FARTHEST) * out.present[view]
            )
        for view in range(len(best)):
            behind = smaller(best[view] - evidence[view], single(FARTHEST)) * out.present[view]
            evidence[view] = single(-SOFTNESS) * log_single(
                single(1) + behind * single(1 / SOFTNESS)
            )
