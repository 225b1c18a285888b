"""What each view says about a row: how far each class falls behind the view's best."""

import math

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import (
    WIDE,
    Lanes,
    doubles,
    logarithm,
    put,
    quad,
    singles,
    summed,
    wide,
)
from stream_nb.model.adaptive.bins import find_bin
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.pairs import locate_category, locate_number
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    FADES,
    FADING,
    MEMORIES,
    TINY_SINGLE,
    ZEROS,
    Adaptive,
    Scratch,
)
from stream_nb.model.adaptive.text import bounded_smoothing, text_likelihoods
from stream_nb.model.adaptive.unseen import fill_unseen
from stream_nb.model.kernel import MEAN, VARIANCE, VERSION, WEIGHT, Rows, State, term_slot
from stream_nb.model.term_cells import block_of, total_count

SOFTNESS = 1.5  # the gap in log-likelihood beyond which evidence grows only logarithmically
FARTHEST = 1e6  # the largest gap that counts in a view's evidence
TEXTBOOK_FARTHEST = 10.0  # the largest gap that counts in the plain score
_FARTHEST_STANDARD = 4.0  # z-scores are clipped to this

# Pseudo-counts, in records.
_BIN_SMOOTHING = 8.0
_PRIOR_SMOOTHING = 0.1
_VARIANCE_DOUBT = 2.0  # how strongly a class's variance is shrunk toward the typical one
_MEAN_DOUBT = 4.0  # widens the variance of a class whose mean rests on few records

_SMALLEST_VARIANCE = 1e-290  # a feature with no more counts as constant
_VARIANCE_FLOOR = 1e-9  # of a class, in pooled variances
_LARGEST_SQUARE = 1e20  # in variances; keeps the results within a float32


@inlined
def gather_evidence(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, scratch: Scratch
) -> bool:
    """Compute each view's evidence on each class for one row, with its direct and plain scores.

    The results go to `scratch.evidence`, `.direct`, `.textbook` and `.plain`. Return False if every
    class has surely seen each of the row's features, which lets training take a shortcut.
    """
    numeric = len(state.pooled)
    features = len(scratch.direct)
    now = state.tallies[VERSION]
    _locate(state, model, rows, row, scratch)
    unseen = state.first_text < len(state.sizes)  # texts are not checked, so assume it of them
    # Likelihoods of the bins, the categories and the prior. A text counts as missing for now.
    for feature in range(numeric):
        unseen |= _bin_likelihoods(model, feature, now, classes, scratch)
        for c in range(classes):
            scratch.direct[feature, c] += model.slopes[feature, c] * scratch.standard[feature]
    for column in range(len(state.sizes)):
        slot = -1
        if column < state.first_text:
            slot = term_slot(rows, column, rows.starts[column, row])
        unseen |= _category_likelihoods(state, model, slot, column, classes, scratch)
    prior = features * MEMORIES
    for c in range(classes):
        put(scratch.evidence, (c, prior), quad(model.mass, (c, prior)) + _PRIOR_SMOOTHING)
    _bell_curves(state, model, rows, row, classes, scratch)
    # Take the logarithms of all views at once.
    for c in range(classes):
        for view in range(0, len(model.weights), WIDE):
            put(scratch.evidence, (c, view), logarithm(wide(scratch.evidence, (c, view))))
    # A bell curve's log-likelihood is -(log(variance) + squared distance) / 2, up to a constant.
    for c in range(classes):
        for bell in range(0, numeric * MEMORIES, MEMORIES):
            views = c, prior + MEMORIES + bell
            log_variance = doubles(quad(scratch.evidence, views))
            put(scratch.evidence, views, -0.5 * (log_variance + quad(scratch.squares, (c, bell))))
    for column in range(state.first_text, len(state.sizes)):
        text_likelihoods(state, model, rows, row, column, classes, scratch)
    if unseen:
        fill_unseen(model.mass, scratch.evidence[:, : len(model.weights)], features, classes)
    _soften(classes, scratch)
    return unseen


@inlined
def _locate(state: State, model: Adaptive, rows: Rows, row: int, scratch: Scratch) -> None:
    """Find each number's bin and z-score, and each number's and category's grid coordinates.

    A feature that is missing, or a number that is constant so far, is marked -1 and gives no
    evidence.
    """
    for feature in range(len(state.pooled)):
        x = rows.numbers[row, feature]
        variance = state.pooled[feature, VARIANCE]
        scratch.bins[feature] = -1
        scratch.standard[feature] = 0.0
        scratch.coordinates[feature, 0] = -1
        if variance > _SMALLEST_VARIANCE and not math.isnan(x):
            bin = find_bin(model.edges, feature, x)
            scratch.bins[feature] = feature * BINS + bin
            locate_number(model, feature, bin, x, scratch)
            standard = (x - state.pooled[feature, MEAN]) / math.sqrt(variance)
            scratch.standard[feature] = min(max(standard, -_FARTHEST_STANDARD), _FARTHEST_STANDARD)
    for column in range(state.first_text):
        code = rows.codes[rows.starts[column, row]]
        feature = len(state.pooled) + column
        scratch.coordinates[feature, 0] = -1
        if code >= 0:
            locate_category(feature, rows.term_hashes[rows.first_terms[column] + code], scratch)


@inlined
def _bin_likelihoods(
    model: Adaptive, feature: int, now: int, classes: int, scratch: Scratch
) -> bool:
    """Write each class's likelihoods of a number's bin, and its direct score.

    Return True if some class has never seen the feature.
    """
    slot = scratch.bins[feature]
    if _mark_if_missing(slot, feature, classes, scratch):
        return False
    view = feature * MEMORIES
    count = TINY_SINGLE
    for c in range(classes):
        count += model.bin_counts[slot, c]
    total, unseen = _total_mass(model, view, classes)
    pseudo_count = _BIN_SMOOTHING * count / total
    fading = quad(FADING, (age_of(model.bins.touched, slot, now), 0)) * quad(FADES, (0,))
    for c in range(classes):
        lasting = (model.bin_counts[slot, c] + pseudo_count) / (
            model.mass[c, view] + _BIN_SMOOTHING
        )
        scratch.direct[feature, c] = model.bins.cells[slot, c, DIRECT]
        faded = doubles(quad(model.bins.cells, (slot, c, 0))) * fading
        put(scratch.evidence, (c, view), _likelihoods(lasting, faded, quad(model.mass, (c, view))))
    return unseen


@inlined
def _category_likelihoods(
    state: State, model: Adaptive, slot: int, column: int, classes: int, scratch: Scratch
) -> bool:
    """Do as `_bin_likelihoods` for a category, of which only some classes have a cell."""
    feature = len(state.pooled) + column
    if _mark_if_missing(slot, feature, classes, scratch):
        return False
    view = feature * MEMORIES
    terms = state.terms
    total, unseen = _total_mass(model, view, classes)
    smoothing = bounded_smoothing(state.alpha * state.sizes[column])
    pseudo_count = smoothing * total_count(terms, slot, TINY_SINGLE) / total
    age = age_of(terms.touched, slot, state.tallies[VERSION])
    fading = quad(FADING, (age, 0)) * quad(FADES, (0,))
    cell, end = block_of(terms, slot)
    for c in range(classes):
        count = 0.0
        direct = 0.0
        faded = quad(ZEROS, (0,))
        if cell < end and terms.owners[cell] == c:
            count = terms.counts[cell]
            direct = terms.memories[cell, DIRECT]
            faded = doubles(quad(terms.memories, (cell, 0))) * fading
            cell += 1
        lasting = (count + pseudo_count) / (model.mass[c, view] + smoothing)
        scratch.direct[feature, c] = direct
        put(scratch.evidence, (c, view), _likelihoods(lasting, faded, quad(model.mass, (c, view))))
    return unseen


@inlined
def _mark_if_missing(slot: int, feature: int, classes: int, scratch: Scratch) -> bool:
    """Return whether a value is missing or unknown, and if so let its feature give no evidence."""
    view = feature * MEMORIES
    zeros = quad(ZEROS, (0,))
    put(scratch.present, (view,), zeros + int(slot >= 0))
    if slot < 0:
        for c in range(classes):
            scratch.direct[feature, c] = 0
            put(scratch.evidence, (c, view), zeros + 1)
    return slot < 0


@inlined
def _total_mass(model: Adaptive, view: int, classes: int) -> tuple[float, bool]:
    """Return the weight for which all classes saw a feature, and whether one never saw it."""
    total = TINY_SINGLE
    unseen = False
    for c in range(classes):
        total += model.mass[c, view]
        unseen |= model.mass[c, view] == 0
    return total, unseen


@inlined
def _likelihoods(lasting: float, faded: Lanes, mass: Lanes) -> Lanes:
    """Return a class's likelihoods of a bin or category, at each memory.

    With `mass` the weight for which the class saw the feature:

        lasting = (count + smoothing * the term's share over all classes) / (mass + smoothing)
        fading  = (faded count + lasting) / (faded mass + 1)

    Smoothing toward the term's overall share keeps small classes from winning rare terms.
    """
    seen = singles(faded + lasting * (mass * (1 - quad(FADES, (0,))) + 1))
    return seen / singles(mass + 1) + TINY_SINGLE


@inlined
def _bell_curves(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, scratch: Scratch
) -> None:
    """Write each class's variance of each number, and the value's squared distances from its means.

    `gather_evidence` turns them into normal log-likelihoods. Each memory has its own mean, but all
    use the lasting variance, since a short one is too noisy. A class's own variance is shrunk
    toward the typical one, the classes' weighted mean:

        shown    = weight * (own - typical) ** 2
        variance = typical + (own - typical) * shown / (shown + 2 * (own + typical) ** 2)

    Variances are in units of the pooled one, so a feature's scale makes no difference.
    """
    zeros = quad(ZEROS, (0,))
    for feature in range(len(state.pooled)):
        view = (len(scratch.direct) + 1 + feature) * MEMORIES
        if scratch.bins[feature] < 0:
            for c in range(classes):
                put(scratch.squares, (c, feature * MEMORIES), zeros)
                put(scratch.evidence, (c, view), zeros + 1)
            continue
        x = rows.numbers[row, feature]
        precision = 1 / state.pooled[feature, VARIANCE]
        squares = 1.0
        weights = 1.0
        for c in range(classes):
            weight = state.moments[feature, c, WEIGHT]
            squares += weight * min(
                state.moments[feature, c, VARIANCE] * precision, _LARGEST_SQUARE
            )
            weights += weight
        typical = squares / weights
        for c in range(classes):
            weight = state.moments[feature, c, WEIGHT]
            variance = 1.0
            means = zeros + state.pooled[feature, MEAN]
            if weight > 0:
                # A class keeps its own variance as far as its sample shows that to differ.
                own = min(state.moments[feature, c, VARIANCE] * precision, _LARGEST_SQUARE)
                shown = weight * (own - typical) ** 2
                variance = typical + (own - typical) * shown / (
                    shown + _VARIANCE_DOUBT * (own + typical) ** 2
                )
                variance = variance * (1 + _MEAN_DOUBT / (weight + 1)) + _VARIANCE_FLOOR
                means = quad(model.means, (c, feature * MEMORIES))
            squared = min((x - means) * (x - means) * (precision / variance), _LARGEST_SQUARE)
            put(scratch.squares, (c, feature * MEMORIES), squared)
            put(scratch.evidence, (c, view), zeros + variance)


@inlined
def _soften(classes: int, scratch: Scratch) -> None:
    """Turn each view's log-likelihoods into evidence, and sum the plain score.

    With `behind` the gap between a class's log-likelihood and the view's best:

        evidence = -SOFTNESS * log(1 + behind / SOFTNESS)
        plain    = -sum(min(behind, TEXTBOOK_FARTHEST)) over the textbook model's views

    Small gaps pass almost unchanged, and no one view can overrule the rest.
    """
    for view in range(0, len(scratch.best), WIDE):
        best = wide(scratch.evidence, (0, view))
        for c in range(1, classes):
            best = max(best, wide(scratch.evidence, (c, view)))
        put(scratch.best, (view,), best)
    for c in range(classes):
        plain = wide(ZEROS, (0,))
        for view in range(0, len(scratch.best), WIDE):
            behind = min(wide(scratch.best, (view,)) - wide(scratch.evidence, (c, view)), FARTHEST)
            behind *= wide(scratch.present, (view,))
            put(scratch.evidence, (c, view), 1 + behind * (1 / SOFTNESS))
            terms = 0 - min(behind, TEXTBOOK_FARTHEST) * wide(scratch.in_textbook, (view,))
            put(scratch.textbook, (c, view), terms)
            plain += doubles(terms)
        scratch.plain[c] = summed(plain)
    # Apart from the loop above, since the processor overlaps short chains of steps better.
    for c in range(classes):
        for view in range(0, len(scratch.best), WIDE):
            put(
                scratch.evidence,
                (c, view),
                -SOFTNESS * logarithm(wide(scratch.evidence, (c, view))),
            )
