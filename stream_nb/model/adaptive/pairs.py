"""Pairs of features, whose joint cells learn what the sum over single features leaves unexplained.

A pair scores its two values on three grids at once: by bin, and by rank at two widths.
"""

import math

import numpy as np

from stream_nb.kernels.jit import inlined, vectorised
from stream_nb.kernels.lanes import QUAD, Lanes, put, quad, singles, summed
from stream_nb.model.adaptive.state import (
    GRIDS,
    IN_USE,
    NEGLIGIBLE,
    PAIR_CELLS,
    WEIGHT,
    WEIGHT_ENERGY,
    Adaptive,
    Pairs,
    Scratch,
)
from stream_nb.records.batch import Floats

_FINER, _COARSER = 9, 4  # cells along a rank grid's side; their lines never meet
_CELL_RATE, _FIRST_CELL_ENERGY = 0.3, 1.5
_WEIGHT_RATE, _FIRST_WEIGHT_ENERGY = 0.15, 8.0
# A weight counts from 0. It may sink lower, so that a useless pair mostly counts for nothing.
_LOWEST_WEIGHT, _HIGHEST_WEIGHT = -0.2, 2.0
_RESTRAINT = 0.4
_ENERGY_KEPT = 0.9999
_LANES = np.arange(QUAD, dtype=np.float64)


@inlined
def mix(number: int, salt: int) -> int:
    """A hash of 32 bits. Its two halves serve a pair's first and second feature."""
    mixed = (np.uint64(number) + np.uint64(salt + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return np.int64(mixed >> np.uint64(32))  # type: ignore[return-value]


@inlined
def place_number(model: Adaptive, feature: int, bin: int, x: float, out: Scratch) -> None:
    """A bin goes by its lower edge, which outlasts the splits and merges of other bins."""
    low, high = model.edges[feature, bin - 1] if bin else -math.inf, model.edges[feature, bin]
    along = (x - low) / (high - low) if high - low < math.inf else 0.5
    below, above = model.ranks[feature, bin], model.ranks[feature, bin + 1]
    rank = min(below + along * (above - below), 0.999)
    out.places[feature, 0] = mix(np.float64(low).view(np.int64), 0)  # type: ignore[arg-type]
    out.places[feature, 1] = mix(int(rank * _FINER), 100)
    out.places[feature, 2] = mix(int(rank * _COARSER), 200)


@vectorised
def place_category(feature: int, name_hash: int, out: Scratch) -> None:
    for grid in range(GRIDS):
        out.places[feature, grid] = mix(name_hash, grid)


@inlined
def _cells(pairs: Pairs, pair: int, out: Scratch) -> tuple[int, int, int]:
    a, b, places = pairs.members[pair, 0], pairs.members[pair, 1], out.places
    return (
        (places[a, 0] ^ places[b, 0] >> 16) & (PAIR_CELLS - 1),
        (places[a, 1] ^ places[b, 1] >> 16) & (PAIR_CELLS - 1),
        (places[a, 2] ^ places[b, 2] >> 16) & (PAIR_CELLS - 1),
    )


@inlined
def misses(chances: Lanes, first: int, actual: int) -> Lanes:
    """The probabilities of four classes from `first` on, less 1 for the actual one."""
    return chances - (quad(_LANES, (0,)) == actual - first)


@inlined
def weight_of(pairs: Pairs, pair: int) -> float:
    return max(pairs.standing[pair, WEIGHT], 0.0)


@inlined
def score_pair(pairs: Pairs, pair: int, classes: int, out: Scratch) -> bool:
    """Into `out.pair_scores`, before its weight. False if one of its values is missing."""
    if out.places[pairs.members[pair, 0], 0] < 0 or out.places[pairs.members[pair, 1], 0] < 0:
        return False
    (fine, middle, coarse), cells = _cells(pairs, pair, out), pairs.cells
    for c in range(0, classes, QUAD):
        scores = quad(cells, (pair, fine, c)) + quad(cells, (pair, middle, c))
        put(out.pair_scores, (c,), scores + quad(cells, (pair, coarse, c)))
    return True


@inlined
def score_pairs(pairs: Pairs, classes: int, out: Scratch) -> None:
    """Their weighted sum, into `out.paired`."""
    for c in range(0, classes, QUAD):
        put(out.paired, (c,), quad(_LANES, (0,)) * 0)
    for pair in range(pairs.counters[IN_USE]):
        weight = pairs.standing[pair, WEIGHT]
        if weight > 0 and score_pair(pairs, pair, classes, out):
            for c in range(0, classes, QUAD):
                put(out.paired, (c,), quad(out.paired, (c,)) + weight * quad(out.pair_scores, (c,)))


@inlined
def train_pairs(pairs: Pairs, actual: int, weight: float, classes: int, out: Scratch) -> None:
    """`out.errors` holds the probabilities that the single features and the pairs give together."""
    chances, scores = out.errors, out.pair_scores
    # The more pairs there are, the more their steps add up to.
    cell_rate = np.float32(_CELL_RATE / np.sqrt(np.sqrt(np.float32(2 * len(pairs.members) - 1))))
    for pair in range(pairs.counters[IN_USE]):
        if not score_pair(pairs, pair, classes, out):
            continue
        mean, share = 0.0, weight_of(pairs, pair)
        for c in range(0, classes, QUAD):
            mean += summed(quad(chances, (c,)) * quad(scores, (c,)))
        _train_weight(pairs.standing, pair, weight * (mean - scores[actual]))
        # A pair of low weight hardly lessens the error, so its cells would grow without end.
        size, restraint = 0.0, _RESTRAINT * max(1 - share, 0.0)
        for c in range(0, classes, QUAD):
            restrained = quad(chances, (c,)) * (1 + restraint * (quad(scores, (c,)) - mean))
            errors = weight * misses(restrained, c, actual)
            put(out.centred, (c,), errors)
            size += summed(errors * errors)
        fine, middle, coarse = _cells(pairs, pair, out)
        _train_cell(pairs, pair, fine, size, cell_rate, classes, out)
        _train_cell(pairs, pair, middle, size, cell_rate, classes, out)
        _train_cell(pairs, pair, coarse, size, cell_rate, classes, out)


@inlined
def _train_cell(
    pairs: Pairs, pair: int, cell: int, size: float, rate: np.float32, classes: int, out: Scratch
) -> None:
    energy = np.float32(_ENERGY_KEPT * pairs.energy[pair, cell] + size + NEGLIGIBLE)
    pairs.energy[pair, cell] = energy
    rate /= np.sqrt(energy + np.float32(_FIRST_CELL_ENERGY))
    for c in range(0, classes, QUAD):
        steps = rate * singles(quad(out.centred, (c,)))
        put(pairs.cells, (pair, cell, c), quad(pairs.cells, (pair, cell, c)) - steps)


@inlined
def _train_weight(standing: Floats, pair: int, slope: float) -> None:
    energy = _ENERGY_KEPT * standing[pair, WEIGHT_ENERGY] + slope * slope + NEGLIGIBLE
    standing[pair, WEIGHT_ENERGY] = energy
    moved = standing[pair, WEIGHT] - _WEIGHT_RATE * slope / math.sqrt(energy + _FIRST_WEIGHT_ENERGY)
    standing[pair, WEIGHT] = min(max(moved, _LOWEST_WEIGHT), _HIGHEST_WEIGHT)
