"""The multinomial likelihoods of a text, which scoring, training and explaining share."""

import math

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import Lanes, doubles, logarithm, put, quad, singles
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.state import (
    DIRECT,
    FADES,
    FADING,
    MEMORIES,
    TINY_SINGLE,
    ZEROS,
    Adaptive,
    Scratch,
)
from stream_nb.model.kernel import VERSION, Rows, State, term_slot

_TOKEN_LENGTH = 3.0  # the Euclidean length to which a text's counts are scaled for direct scores
_BORROWED_TOKENS = 100.0  # the pseudo-count that a fading memory takes from the lasting one
_LEAST_SMOOTHING = 1e-3
_MOST_SMOOTHING = 1e30


@inlined
def text_likelihoods(
    state: State, model: Adaptive, rows: Rows, row: int, column: int, classes: int, scratch: Scratch
) -> None:
    """Write each class's multinomial log-likelihoods of one text, and its direct score.

    Both are sums over the text's known tokens, each times its count. Unknown tokens are skipped.
    """
    feature = len(state.pooled) + column
    view = feature * MEMORIES
    terms = model.terms
    smoothing, total = token_smoothing(state, model, column, classes)
    for c in range(classes):
        put(scratch.evidence, (c, view), quad(ZEROS, (0,)))
    scale = token_scale(rows, row, column)
    for entry in range(rows.starts[column, row], rows.starts[column, row + 1]):
        slot = term_slot(rows, column, entry)
        if slot < 0:
            continue
        put(scratch.present, (view,), quad(ZEROS, (0,)) + 1)
        pseudo_count = token_pseudo_count(state, column, slot, smoothing, total, classes)
        age = age_of(terms, slot, state.tallies[VERSION])
        times = rows.counts[entry]
        for c in range(classes):
            lasting = lasting_share(state, model, slot, c, view, pseudo_count, smoothing)
            scratch.direct[feature, c] += terms.cells[slot, c, DIRECT] * times * scale
            likelihoods = times * token_likelihoods(model, slot, c, view, age, lasting)
            put(
                scratch.evidence,
                (c, view),
                doubles(quad(scratch.evidence, (c, view))) + likelihoods,
            )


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
    state: State, column: int, slot: int, smoothing: float, total: float, classes: int
) -> float:
    """Return one token's part of the total pseudo-count `smoothing`.

    Half is spread evenly over the vocabulary, and half by each token's share of `total`, the tokens
    of all classes. The second half keeps small classes from winning rare tokens.
    """
    count = TINY_SINGLE
    for c in range(classes):
        count += state.counts[slot, c]
    return smoothing * (count / total + 1 / state.sizes[column]) / 2  # type: ignore[no-any-return]


@inlined
def lasting_share(
    state: State,
    model: Adaptive,
    slot: int,
    c: int,
    view: int,
    pseudo_count: float,
    smoothing: float,
) -> float:
    """Return the lasting P(token | class): (count + pseudo-count) / (mass + smoothing)."""
    seen = model.mass[c, view] + smoothing
    return (state.counts[slot, c] + pseudo_count) / seen  # type: ignore[no-any-return]


@inlined
def token_likelihoods(
    model: Adaptive, slot: int, c: int, view: int, age: int, lasting: float
) -> Lanes:
    """Return log P(token | class) at each of the four memories, as lanes.

    A fading memory has seen few tokens, so it is smoothed toward the `lasting` probability:

        (faded count + 100 * lasting) / (faded mass + 100)

    `view` is the text's first view, and `age` the labels since the token's counts were faded.
    """
    faded = doubles(quad(model.terms.cells, (slot, c, 0))) * quad(FADING, (age, 0))
    seen = quad(model.mass, (c, view)) + _BORROWED_TOKENS
    fades = quad(FADES, (0,))
    shares = (faded + _BORROWED_TOKENS * lasting) / seen * fades + lasting * (1 - fades)
    return doubles(logarithm(singles(shares + TINY_SINGLE)))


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
