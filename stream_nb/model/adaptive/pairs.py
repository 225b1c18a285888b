"""Pairs of features, whose joint cells learn what the sum over single features leaves unexplained.

A pair scores its two values on three grids at once: by bin, and by rank at two widths.
"""

import math

import numpy as np

from stream_nb.kernels.jit import inlined, vectorised
from stream_nb.kernels.lanes import QUAD, Lanes, put, quad, singles, summed
from stream_nb.model.adaptive.state import (
    ACCUMULATOR_DECAY,
    GRIDS,
    IN_USE,
    NEGLIGIBLE,
    PAIR_CELLS,
    PAIR_WEIGHT,
    WEIGHT_ACCUMULATOR,
    ZEROS,
    Adaptive,
    Pairs,
    Scratch,
)
from stream_nb.records.batch import Floats

# Cells along the side of each rank grid. The two grids' lines never meet.
_FINER = 9
_COARSER = 4
_HIGHEST_RANK = 0.999  # keeps the largest value inside the last cell
# Each grid hashes with its own salt, so that the grids do not share cells.
_BIN_SALT = 0
_FINER_SALT = 100
_COARSER_SALT = 200
_HALF_HASH = 16  # bits

# AdaGrad's learning rates, and the initial accumulators that damp the first steps.
_CELL_RATE = 0.3
_INITIAL_CELL_ACCUMULATOR = 1.5
_WEIGHT_RATE = 0.15
_INITIAL_WEIGHT_ACCUMULATOR = 8.0
# A weight counts from 0. It may sink lower, so that a useless pair mostly counts for nothing.
_LOWEST_WEIGHT = -0.2
_HIGHEST_WEIGHT = 2.0
_RESTRAINT = 0.4  # how strongly the cells of a pair of low weight are pulled back
_LANES = np.arange(QUAD, dtype=np.float64)


@inlined
def mix(number: int, salt: int) -> int:
    """Return a salted 32-bit hash of a number, by multiplying and shifting as SplitMix64 does.

    Its two halves serve a pair's first and second feature. Model files hold cells by these hashes,
    so the function cannot change.
    """
    mixed = (np.uint64(number) + np.uint64(salt + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed >> np.uint64(32))  # type: ignore[return-value]


@inlined
def locate_number(model: Adaptive, feature: int, bin: int, x: float, scratch: Scratch) -> None:
    """Write a number's hashed coordinate on each of the three grids that pairs use.

    On the first grid it is the bin's lower edge, which outlasts the splits and merges of other
    bins. On the other two it is the value's quantile, interpolated within its bin.
    """
    low = model.edges[feature, bin - 1] if bin else -math.inf
    high = model.edges[feature, bin]
    along = (x - low) / (high - low) if high - low < math.inf else 0.5
    below = model.ranks[feature, bin]
    above = model.ranks[feature, bin + 1]
    rank = min(below + along * (above - below), _HIGHEST_RANK)
    edge_bits = np.float64(low).view(np.int64)
    scratch.coordinates[feature, 0] = mix(edge_bits, _BIN_SALT)  # type: ignore[arg-type]
    scratch.coordinates[feature, 1] = mix(int(rank * _FINER), _FINER_SALT)
    scratch.coordinates[feature, 2] = mix(int(rank * _COARSER), _COARSER_SALT)


@vectorised
def locate_category(feature: int, name_hash: int, scratch: Scratch) -> None:
    """Write a category's hashed coordinate on each grid. Having no rank, it goes by its name."""
    for grid in range(GRIDS):
        scratch.coordinates[feature, grid] = mix(name_hash, grid)


@inlined
def _cells(pairs: Pairs, pair: int, scratch: Scratch) -> tuple[int, int, int]:
    """Return the row's cell in a pair's hash table on each grid, from finest to coarsest."""
    a = pairs.members[pair, 0]
    b = pairs.members[pair, 1]
    coordinates = scratch.coordinates
    return (
        (coordinates[a, 0] ^ (coordinates[b, 0] >> _HALF_HASH)) & (PAIR_CELLS - 1),
        (coordinates[a, 1] ^ (coordinates[b, 1] >> _HALF_HASH)) & (PAIR_CELLS - 1),
        (coordinates[a, 2] ^ (coordinates[b, 2] >> _HALF_HASH)) & (PAIR_CELLS - 1),
    )


@inlined
def loss_gradient(probabilities: Lanes, first: int, actual: int) -> Lanes:
    """Return the log loss's gradient by the scores of the four classes from `first` on.

    That is each class's probability, less 1 for the actual class.
    """
    return probabilities - (quad(_LANES, (0,)) == actual - first)


@inlined
def weight_of(pairs: Pairs, pair: int) -> float:
    """Return the weight with which a pair counts in the score. A negative one counts as 0."""
    return max(pairs.stats[pair, PAIR_WEIGHT], 0.0)


@inlined
def score_pair(pairs: Pairs, pair: int, classes: int, scratch: Scratch) -> bool:
    """Write a pair's unweighted score, the sum of its three cells, to `scratch.pair_scores`.

    Return False, and write nothing, if one of its two values is missing.
    """
    if (
        scratch.coordinates[pairs.members[pair, 0], 0] < 0
        or scratch.coordinates[pairs.members[pair, 1], 0] < 0
    ):
        return False
    (fine, middle, coarse) = _cells(pairs, pair, scratch)
    cells = pairs.cells
    for c in range(0, classes, QUAD):
        scores = quad(cells, (pair, fine, c)) + quad(cells, (pair, middle, c))
        put(scratch.pair_scores, (c,), scores + quad(cells, (pair, coarse, c)))
    return True


@inlined
def score_pairs(pairs: Pairs, classes: int, scratch: Scratch) -> None:
    """Write the weighted sum of the scores of the pairs in use to `scratch.paired`."""
    for c in range(0, classes, QUAD):
        put(scratch.paired, (c,), quad(ZEROS, (0,)))
    for pair in range(pairs.counters[IN_USE]):
        weight = pairs.stats[pair, PAIR_WEIGHT]
        if weight > 0 and score_pair(pairs, pair, classes, scratch):
            for c in range(0, classes, QUAD):
                put(
                    scratch.paired,
                    (c,),
                    quad(scratch.paired, (c,)) + weight * quad(scratch.pair_scores, (c,)),
                )


@inlined
def train_pairs(pairs: Pairs, actual: int, weight: float, classes: int, scratch: Scratch) -> None:
    """Take an AdaGrad step down the log loss, on each pair's weight and on its three cells.

    `scratch.errors` holds the probabilities p that the single features and the pairs give together.
    With s a pair's scores, and mean = sum(p * s), the gradients are:

        its weight: weight * (mean - s[actual])
        its cells:  weight * (p * (1 + restraint * (s - mean)) - (1 for the actual class))
    """
    probabilities = scratch.errors
    scores = scratch.pair_scores
    # The more pairs there are, the more their steps add up to.
    cell_rate = np.float32(_CELL_RATE / np.sqrt(np.sqrt(np.float32(2 * len(pairs.members) - 1))))
    for pair in range(pairs.counters[IN_USE]):
        if not score_pair(pairs, pair, classes, scratch):
            continue
        mean = 0.0
        share = weight_of(pairs, pair)
        for c in range(0, classes, QUAD):
            mean += summed(quad(probabilities, (c,)) * quad(scores, (c,)))
        _train_weight(pairs.stats, pair, weight * (mean - scores[actual]))
        # A pair of low weight hardly lessens the error, so its cells would grow without end.
        squared_error = 0.0
        restraint = _RESTRAINT * max(1 - share, 0.0)
        for c in range(0, classes, QUAD):
            restrained = quad(probabilities, (c,)) * (1 + restraint * (quad(scores, (c,)) - mean))
            errors = weight * loss_gradient(restrained, c, actual)
            put(scratch.centred, (c,), errors)
            squared_error += summed(errors * errors)
        fine, middle, coarse = _cells(pairs, pair, scratch)
        _train_cell(pairs, pair, fine, squared_error, cell_rate, classes, scratch)
        _train_cell(pairs, pair, middle, squared_error, cell_rate, classes, scratch)
        _train_cell(pairs, pair, coarse, squared_error, cell_rate, classes, scratch)


@inlined
def _train_cell(
    pairs: Pairs,
    pair: int,
    cell: int,
    squared_error: float,
    rate: np.float32,
    classes: int,
    scratch: Scratch,
) -> None:
    """Take an AdaGrad step on one cell's scores, down the gradient in `scratch.centred`.

    `squared_error` is that gradient's summed squares. The classes share one accumulator.
    """
    accumulator = np.float32(
        ACCUMULATOR_DECAY * pairs.accumulator[pair, cell] + squared_error + NEGLIGIBLE
    )
    pairs.accumulator[pair, cell] = accumulator
    rate /= np.sqrt(accumulator + np.float32(_INITIAL_CELL_ACCUMULATOR))
    for c in range(0, classes, QUAD):
        steps = rate * singles(quad(scratch.centred, (c,)))
        put(pairs.cells, (pair, cell, c), quad(pairs.cells, (pair, cell, c)) - steps)


@inlined
def _train_weight(stats: Floats, pair: int, slope: float) -> None:
    """Take an AdaGrad step on a pair's weight, and keep the weight within its limits."""
    accumulator = ACCUMULATOR_DECAY * stats[pair, WEIGHT_ACCUMULATOR] + slope * slope + NEGLIGIBLE
    stats[pair, WEIGHT_ACCUMULATOR] = accumulator
    moved = stats[pair, PAIR_WEIGHT] - _WEIGHT_RATE * slope / math.sqrt(
        accumulator + _INITIAL_WEIGHT_ACCUMULATOR
    )
    stats[pair, PAIR_WEIGHT] = min(max(moved, _LOWEST_WEIGHT), _HIGHEST_WEIGHT)
