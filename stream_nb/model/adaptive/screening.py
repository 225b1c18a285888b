"""The search for pairs. All come up in turn, as many in a round as there are features.

One whose coarse cells keep erring in the same direction replaces a pair that hardly helps.
"""

import math

from stream_nb.kernels.jit import compiled, inlined
from stream_nb.kernels.lanes import QUAD, doubles, put, quad, summed
from stream_nb.model.adaptive.pairs import misses, mix
from stream_nb.model.adaptive.state import (
    AGE,
    IN_ROUND,
    IN_USE,
    ROUNDS,
    SCREENING_CELLS,
    WEIGHT,
    Pairs,
    Scratch,
)

_ROUND = 128  # labels that the pairs learn from
_WORTH_A_TRY, _SURE = 0.5, 3.0  # in standard deviations
_USELESS, _PROMISE = -0.05, 0.02  # weights: of a pair in use; of a newcomer, for each deviation


@inlined
def screen(pairs: Pairs, actual: int, weight: float, classes: int, out: Scratch) -> None:
    """Sum how far each error agrees with the earlier ones of its cell. By chance, that is 0."""
    if not len(pairs.candidates):
        return
    for c in range(0, classes, QUAD):
        put(out.centred, (c,), weight * misses(quad(out.errors, (c,)), c, actual))
    for candidate in range(len(pairs.candidates)):
        a, b = pairs.candidates[candidate, 0], pairs.candidates[candidate, 1]
        if a == b or out.places[a, 0] < 0 or out.places[b, 0] < 0:
            continue
        # Hashed anew each round, so that no two cells always collide.
        mixed = mix((out.places[a, 2] << 31) + out.places[b, 2], pairs.counters[ROUNDS])
        cell, agreement = mixed & (SCREENING_CELLS - 1), 0.0
        for c in range(0, classes, QUAD):
            errors, earlier = quad(out.centred, (c,)), quad(pairs.errors, (candidate, cell, c))
            agreement += summed(errors * doubles(earlier))
            put(pairs.errors, (candidate, cell, c), doubles(earlier) + errors)
        pairs.agreement[candidate, 0] += agreement
        pairs.agreement[candidate, 1] += agreement * agreement
    pairs.counters[IN_ROUND] += 1
    if pairs.counters[IN_ROUND] >= _ROUND:
        _end_round(pairs, len(out.places))


@compiled
def _end_round(pairs: Pairs, features: int) -> None:
    for pair in range(pairs.counters[IN_USE]):
        pairs.standing[pair, AGE] += _ROUND
    while True:
        best, surest = -1, -math.inf
        for candidate in range(len(pairs.candidates)):
            total, squares = pairs.agreement[candidate, 0], pairs.agreement[candidate, 1]
            if squares > 0 and total / math.sqrt(squares) > surest:
                best, surest = candidate, total / math.sqrt(squares)
        place = _place_for(pairs, surest)
        if place < 0:
            break
        pairs.counters[IN_USE] = max(pairs.counters[IN_USE], place + 1)
        for side in range(2):
            pairs.members[place, side] = pairs.candidates[best, side]
        pairs.cells[place], pairs.energy[place], pairs.standing[place] = 0, 0, 0
        pairs.agreement[best, 1] = 0
    pairs.errors[:], pairs.agreement[:], pairs.counters[IN_ROUND] = 0, 0, 0
    pairs.counters[ROUNDS] += 1
    _next_candidates(pairs, features)


@compiled
def _place_for(pairs: Pairs, sureness: float) -> int:
    """A free place, or that of a pair which has had its time and helps least. Else -1."""
    used, place = pairs.counters[IN_USE], -1
    if sureness <= _WORTH_A_TRY:
        return place
    if used < len(pairs.members):
        return used  # type: ignore[no-any-return]
    # A round is too short to show a pair of many categories, so a useless pair yields to a hint.
    least, probation = (_PROMISE * sureness, 1000) if sureness > _SURE else (_USELESS, 3000)
    for pair in range(used):
        if pairs.standing[pair, AGE] >= probation and pairs.standing[pair, WEIGHT] < least:
            place, least = pair, pairs.standing[pair, WEIGHT]
    return place


@compiled
def _next_candidates(pairs: Pairs, features: int) -> None:
    """In the order of `pair_tables.all_pairs`. One that is in use leaves a blank: (a, a)."""
    count, total = len(pairs.candidates), features * (features - 1) // 2
    for candidate in range(count):
        turn = (pairs.counters[ROUNDS] * count + candidate) % total
        first, second = turn % features, (turn + 1 + turn // features) % features
        a, b = min(first, second), max(first, second)
        for pair in range(pairs.counters[IN_USE]):
            first, second = pairs.members[pair, 0], pairs.members[pair, 1]
            b = a if min(first, second) == a and max(first, second) == b else b
        pairs.candidates[candidate, 0], pairs.candidates[candidate, 1] = a, b
