"""The multinomial likelihoods of a text, which scoring, training and explaining share.

With a pseudo-count for each token, and `smoothing` their sum, P(token | class) is:

    lasting = (count + pseudo-count) / (mass + smoothing)
    fading  = (faded count + 100 * lasting) / (faded mass + 100)

A fading memory has seen few tokens, which is why it is smoothed toward the lasting one. Each of
these is the product of three factors. One is the same for all classes, and so is left out. One is
the same for all tokens: `log_floor`. And one is 1 unless the class has seen the token: `lift`.
So a text costs what its tokens' cells cost, and not its tokens times the classes. A few classes
take the whole product instead, whose rounding their stored models were made with.
"""

import math

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import Lanes, doubles, logarithm, put, quad, singles, summed
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.state import (
    DIRECT,
    FADES,
    FADING,
    FEW_CLASSES,
    MEMORIES,
    TINY_SINGLE,
    ZEROS,
    Adaptive,
    Scratch,
)
from stream_nb.model.kernel import VERSION, Rows, State, term_slot
from stream_nb.model.term_cells import TermTable, block_of, find_cell, total_count

_TOKEN_LENGTH = 3.0  # the Euclidean length to which a text's counts are scaled for direct scores
_BORROWED_TOKENS = 100.0  # the pseudo-count that a fading memory takes from the lasting one
_LEAST_SMOOTHING = 1e-3
_MOST_SMOOTHING = 1e30
_MOST_LIFT = 1e30  # fits a float32


@inlined
def text_likelihoods(
    state: State, model: Adaptive, rows: Rows, row: int, column: int, classes: int, scratch: Scratch
) -> None:
    """Write each class's multinomial log-likelihoods of one text, and its direct score.

    Both are sums over the text's known tokens, each times its count. Unknown tokens are skipped.
    """
    feature = len(state.pooled) + column
    view = feature * MEMORIES
    terms = state.terms
    smoothing, total = token_smoothing(state, model, column, classes)
    scale = token_scale(rows, row, column)
    factored = classes > FEW_CLASSES
    length = 0.0
    for c in range(classes):
        put(scratch.evidence, (c, view), quad(ZEROS, (0,)))
        put(scratch.lifts, (c, 0), quad(ZEROS, (0,)) + 1)
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        slot = term_slot(rows, column, entry)
        if slot < 0:
            continue
        pseudo_count = token_pseudo_count(state, column, slot, smoothing, total)
        age = age_of(terms.touched, slot, state.tallies[VERSION])
        times = rows.counts[entry]
        length += times
        start, end = block_of(terms, slot)
        owners = terms.owners
        memories = terms.memories
        direct = scratch.direct[feature]
        for cell in range(start, end):
            direct[owners[cell]] += memories[cell, DIRECT] * times * scale
        if factored:
            _add_lifts(terms, model, slot, view, age, times, pseudo_count, smoothing, scratch)
        else:
            for c in range(classes):
                whole = _log_likelihoods(state, model, slot, c, view, age, pseudo_count, smoothing)
                _add_to_view(scratch, c, view, times * whole)
    put(scratch.present, (view,), quad(ZEROS, (0,)) + int(length > 0))
    if factored:
        for c in range(classes):
            floor = length * log_floor(model, c, view, smoothing)
            _add_to_view(scratch, c, view, floor + _log(quad(scratch.lifts, (c, 0))))


@inlined
def _add_lifts(
    terms: TermTable,
    model: Adaptive,
    slot: int,
    view: int,
    age: int,
    times: float,
    pseudo_count: float,
    smoothing: float,
    scratch: Scratch,
) -> None:
    """Raise the likelihoods of the classes that have a cell of this token.

    Logarithms are slow, so lifts are multiplied into `scratch.lifts` for as long as they fit.
    """
    # Locals, so that the loop need not look them up again after each store.
    owners = terms.owners
    counts = terms.counts
    memories = terms.memories
    mass = model.mass
    lifts = scratch.lifts
    fading = faded_shares(age)
    start, end = block_of(terms, slot)
    for cell in range(start, end):
        c = owners[cell]
        faded = doubles(quad(memories, (cell, 0))) * fading
        own = lift(counts[cell], faded, pseudo_count, mass[c, view] + smoothing)
        product = quad(lifts, (c, 0)) * own
        if times == 1 and summed(product) < _MOST_LIFT:
            put(lifts, (c, 0), product)
        else:
            _add_to_view(scratch, c, view, times * _log(own))


@inlined
def _add_to_view(scratch: Scratch, c: int, view: int, amounts: Lanes) -> None:
    """Add to a class's log-likelihoods at the four memories from `view` on."""
    put(scratch.evidence, (c, view), doubles(quad(scratch.evidence, (c, view))) + amounts)


@inlined
def _log_likelihoods(
    state: State,
    model: Adaptive,
    slot: int,
    c: int,
    view: int,
    age: int,
    pseudo_count: float,
    smoothing: float,
) -> Lanes:
    """Return log P(token | class) at each of the memories, without leaving out any factor."""
    count = 0.0
    faded = quad(ZEROS, (0,))
    cell = find_cell(state.terms, slot, c)
    if cell >= 0:
        count = state.terms.counts[cell]
        faded = doubles(quad(state.terms.memories, (cell, 0))) * quad(FADING, (age, 0))
    lasting = (count + pseudo_count) / (model.mass[c, view] + smoothing)
    seen = quad(model.mass, (c, view)) + _BORROWED_TOKENS
    fades = quad(FADES, (0,))
    shares = (faded + _BORROWED_TOKENS * lasting) / seen * fades + lasting * (1 - fades)
    return _log(shares + TINY_SINGLE)


@inlined
def token_smoothing(
    state: State, model: Adaptive, column: int, classes: int
) -> tuple[float, float]:
    """Return a text feature's total pseudo-count, and its count of tokens over all classes.

    The pseudo-count is alpha times the size of the vocabulary, as in Laplace smoothing.
    """
    total = TINY_SINGLE
    for c in range(classes):
        total += model.mass[c, (len(state.pooled) + column) * MEMORIES]
    return bounded_smoothing(state.alpha * state.sizes[column]), total


@inlined
def token_pseudo_count(
    state: State, column: int, slot: int, smoothing: float, total: float
) -> float:
    """Return one token's part of the total pseudo-count `smoothing`.

    Half is spread evenly over the vocabulary, and half by each token's share of `total`, the tokens
    of all classes. The second half keeps small classes from winning rare tokens.
    """
    count = total_count(state.terms, slot, TINY_SINGLE)
    return smoothing * (count / total + 1 / state.sizes[column]) / 2  # type: ignore[no-any-return]


@inlined
def log_floor(model: Adaptive, c: int, view: int, smoothing: float) -> Lanes:
    """Return a class's log-likelihood of any token that it never saw, at each of the memories.

    `view` is the text's first view.
    """
    faded_mass = quad(model.mass, (c, view)) * quad(FADES, (0,))
    seen = (model.mass[c, view] + smoothing) * (faded_mass + _BORROWED_TOKENS)
    return _log(smoothing * _BORROWED_TOKENS / seen + TINY_SINGLE)


@inlined
def lift(count: float, faded: Lanes, pseudo_count: float, seen: float) -> Lanes:
    """Return the factor by which a cell's counts raise its class's likelihood above the floor.

    `seen` is the class's mass plus the smoothing.
    """
    counts = count + faded * (seen * (1 / _BORROWED_TOKENS))
    return min(1 + counts * (1 / pseudo_count), _MOST_LIFT)


@inlined
def faded_shares(age: int) -> Lanes:
    """Return what is left of a cell's memories after `age` labels, with 0 for its direct score."""
    return quad(FADING, (age, 0)) * quad(FADES, (0,))


@inlined
def _log(lanes: Lanes) -> Lanes:
    """Return the logarithm of doubles that fit a float32, to that type's precision."""
    return doubles(logarithm(singles(lanes)))


@inlined
def bounded_smoothing(smoothing: float) -> float:
    """Clip a pseudo-count, so that no alpha gives a likelihood of 0 or an overflow."""
    return min(max(smoothing, _LEAST_SMOOTHING), _MOST_SMOOTHING)


@inlined
def token_scale(rows: Rows, row: int, column: int) -> float:
    """Return the factor that gives a text's vector of token counts a fixed Euclidean length.

    Direct scores use the scaled counts, so that long texts do not dominate.
    """
    squares = TINY_SINGLE
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        squares += rows.counts[entry] ** 2
    return _TOKEN_LENGTH / math.sqrt(squares)
