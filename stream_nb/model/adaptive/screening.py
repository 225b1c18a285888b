"""The search for pairs. All come up in turn, as many in a round as there are features.

One whose coarse cells keep erring in the same direction replaces a pair that hardly helps.
"""

import math

from stream_nb.kernels.jit import compiled, inlined
from stream_nb.kernels.lanes import QUAD, doubles, put, quad, summed
from stream_nb.model.adaptive.pairs import loss_gradient, mix
from stream_nb.model.adaptive.state import (
    AGE,
    IN_ROUND,
    IN_USE,
    PAIR_WEIGHT,
    ROUNDS,
    SCREENING_CELLS,
    Pairs,
    Scratch,
)

_ROUND = 128  # labels that the pairs learn from
# A candidate's z-score from which it may take a slot, and from which it is significant.
_WORTH_A_TRY = 0.5
_SURE = 3.0
_USELESS = -0.05  # a pair of a lower weight yields to any candidate that is worth a try
_PROMISE = 0.02  # the weight expected of a significant candidate, for each standard deviation
# The labels before a pair can be displaced: by a significant candidate, and by any other.
_SHORT_PROBATION = 1000
_LONG_PROBATION = 3000
_COARSEST = 2  # the grid on which candidates are screened


@inlined
def screen(pairs: Pairs, actual: int, weight: float, classes: int, scratch: Scratch) -> None:
    """Add a labelled row to each candidate pair's test for an interaction.

    The test sums the dot product of each row's errors with the earlier errors of its cell. Without
    an interaction that sum is 0 on average, and sum / sqrt(summed squares) is a z-score.
    `scratch.errors` holds the model's probabilities.
    """
    if not len(pairs.candidates):
        return
    for c in range(0, classes, QUAD):
        put(scratch.centred, (c,), weight * loss_gradient(quad(scratch.errors, (c,)), c, actual))
    for candidate in range(len(pairs.candidates)):
        a = pairs.candidates[candidate, 0]
        b = pairs.candidates[candidate, 1]
        if a == b or scratch.coordinates[a, 0] < 0 or scratch.coordinates[b, 0] < 0:
            continue
        # Hashed anew each round, so that no two cells always collide.
        both = (scratch.coordinates[a, _COARSEST] << 31) + scratch.coordinates[b, _COARSEST]
        mixed = mix(both, pairs.counters[ROUNDS])
        cell = mixed & (SCREENING_CELLS - 1)
        agreement = 0.0
        for c in range(0, classes, QUAD):
            errors = quad(scratch.centred, (c,))
            earlier = quad(pairs.errors, (candidate, cell, c))
            agreement += summed(errors * doubles(earlier))
            put(pairs.errors, (candidate, cell, c), doubles(earlier) + errors)
        pairs.agreement[candidate, 0] += agreement
        pairs.agreement[candidate, 1] += agreement * agreement
    pairs.counters[IN_ROUND] += 1
    if pairs.counters[IN_ROUND] >= _ROUND:
        _end_round(pairs, len(scratch.coordinates))


@compiled
def _end_round(pairs: Pairs, features: int) -> None:
    """Put the candidates with the best z-scores into use, and begin the next round of screening."""
    for pair in range(pairs.counters[IN_USE]):
        pairs.stats[pair, AGE] += _ROUND
    while True:
        best = -1
        best_z_score = -math.inf
        for candidate in range(len(pairs.candidates)):
            total = pairs.agreement[candidate, 0]
            squares = pairs.agreement[candidate, 1]
            if squares > 0 and total / math.sqrt(squares) > best_z_score:
                best = candidate
                best_z_score = total / math.sqrt(squares)
        slot = _slot_for(pairs, best_z_score)
        if slot < 0:
            break
        pairs.counters[IN_USE] = max(pairs.counters[IN_USE], slot + 1)
        for side in range(2):
            pairs.members[slot, side] = pairs.candidates[best, side]
        pairs.cells[slot] = 0
        pairs.accumulator[slot] = 0
        pairs.stats[slot] = 0
        pairs.agreement[best, 1] = 0  # so that it is not picked again
    pairs.errors[:] = 0
    pairs.agreement[:] = 0
    pairs.counters[IN_ROUND] = 0
    pairs.counters[ROUNDS] += 1
    _next_candidates(pairs, features)


@compiled
def _slot_for(pairs: Pairs, z_score: float) -> int:
    """Return the slot that a candidate with this z-score may take, or -1 if there is none.

    That is a free slot, or else the slot of the weakest pair that is past its probation, if the
    candidate promises more.
    """
    used = pairs.counters[IN_USE]
    slot = -1
    if z_score <= _WORTH_A_TRY:
        return slot
    if used < len(pairs.members):
        return used  # type: ignore[no-any-return]
    # A round is too short to show a pair of many categories, so a useless pair yields to a hint.
    significant = z_score > _SURE
    least = _PROMISE * z_score if significant else _USELESS
    probation = _SHORT_PROBATION if significant else _LONG_PROBATION
    for pair in range(used):
        if pairs.stats[pair, AGE] >= probation and pairs.stats[pair, PAIR_WEIGHT] < least:
            slot = pair
            least = pairs.stats[pair, PAIR_WEIGHT]
    return slot


@compiled
def _next_candidates(pairs: Pairs, features: int) -> None:
    """Choose the next round's candidates, in the order of `pair_tables.all_pairs`.

    A pair that is already in use leaves a blank, written (a, a).
    """
    count = len(pairs.candidates)
    total = features * (features - 1) // 2
    for candidate in range(count):
        turn = (pairs.counters[ROUNDS] * count + candidate) % total
        first = turn % features
        second = (turn + 1 + turn // features) % features
        a = min(first, second)
        b = max(first, second)
        for pair in range(pairs.counters[IN_USE]):
            first = pairs.members[pair, 0]
            second = pairs.members[pair, 1]
            if min(first, second) == a and max(first, second) == b:
                b = a
        pairs.candidates[candidate, 0] = a
        pairs.candidates[candidate, 1] = b
