"""Saving a prediction's evidence in bytes, and recalling it when the label comes late.

Each class has a byte for each view, then one each for the weighed score, the pairs' score and the
model's age in labels. The evidence's scale is a square root, which is finest near 0:

    evidence = -_LEVEL * level ** 2
    age      = 2 ** (level / _LEVELS_PER_DOUBLING)

The level UNKNOWN_CLASS marks a class that the model had not yet met.
"""

import math

import numpy as np

from stream_nb.kernels.jit import inlined, vectorised
from stream_nb.model.adaptive.evidence import FARTHEST, SOFTNESS
from stream_nb.model.adaptive.state import (
    MEMORIES,
    NEGLIGIBLE,
    SUMS,
    TRUST,
    TRUST_ACCUMULATOR,
    UNKNOWN_CLASS,
    Levels,
    Scratch,
)
from stream_nb.model.kernel import largest
from stream_nb.records.batch import Floats

WEIGHED_BYTE, PAIRED_BYTE, _AGE_BYTE = range(SUMS)  # after the views' bytes
# The highest level stands for the strongest evidence that a view can give.
_LEVEL = SOFTNESS * math.log1p(FARTHEST / SOFTNESS) / (UNKNOWN_CLASS - 1) ** 2
_LEVELS_PER_DOUBLING = 8
_TRUST_RATE = 0.1
_TRUST_DECAY = 0.999  # of its accumulator


@vectorised
def save_evidence(saved: Levels, classes: int, age: int, scratch: Scratch) -> None:
    """Quantise a prediction's evidence into `saved`, for its late label to train on.

    The weighed and the pairs' score are relative to the best class. Spare classes are marked
    UNKNOWN_CLASS.
    """
    saved[classes:] = UNKNOWN_CLASS
    views = saved.shape[1] - SUMS
    best = largest(scratch.weighed[:classes])
    best_paired = largest(scratch.paired[:classes])
    age_level = _age_level(age)
    for c in range(classes):
        levels = saved[c]
        evidence = scratch.evidence[c]
        for view in range(views):
            levels[view] = _quantise(evidence[view])
        levels[views + WEIGHED_BYTE] = _quantise(np.float32(scratch.weighed[c] - best))
        levels[views + PAIRED_BYTE] = _quantise(np.float32(scratch.paired[c] - best_paired))
        levels[views + _AGE_BYTE] = age_level


@inlined
def _age_level(age: int) -> int:
    """Return the level, from 1 to 254, of a model that has learned `age` labels."""
    return min(int(_LEVELS_PER_DOUBLING * math.log2(age + 2)), UNKNOWN_CLASS - 1)


@inlined
def outgrown_share(levels: Levels, age: int) -> float:
    """Return the share of the model's labels that it has learned since it saved a class's levels.

    What was served counts for the rest. A mature model so judges its parts by what they said then,
    which no later label can flatter. A young one goes by what they say now, since the model that
    served knew too little to tell good parts from bad. Evidence without an age has the level 0.
    """
    then = levels[len(levels) - SUMS + _AGE_BYTE]
    if then == 0:
        return 0.0
    return max(1 - math.exp2((then - _age_level(age)) / _LEVELS_PER_DOUBLING), 0.0)


@inlined
def _quantise(evidence: np.float32) -> np.float32:
    """Quantise evidence, which is at most 0, to a level from 0 to 254.

    The level is sqrt(-evidence / _LEVEL), plus a half so that storing it as a byte rounds it.
    """
    # No `min` or `max` here: they mind NaN, and so do not vectorise.
    square = evidence * np.float32(-1 / _LEVEL)
    highest = np.float32(UNKNOWN_CLASS - 1)
    level = np.sqrt(square if square > 0 else np.float32(0)) + np.float32(0.5)
    return level if level < highest else highest


@inlined
def knew_no_class(saved: Levels, classes: int) -> bool:
    """Return whether this evidence was saved by an empty model, which knew none of the classes."""
    known = 0
    for c in range(classes):
        known += saved[c, 0] != UNKNOWN_CLASS
    return known == 0


@vectorised
def recall_evidence(saved: Levels, classes: int, outgrown: float, scratch: Scratch) -> None:
    """Overwrite each view's evidence with what was saved when the row was predicted.

    Fresh evidence would teach the weights to trust short memories that serving never has. The
    lasting views keep the `outgrown` share of theirs.
    """
    views = saved.shape[1] - SUMS
    for c in range(classes):
        levels = saved[c]
        evidence = scratch.evidence[c]
        for view in range(views):
            served = np.float32(levels[view]) * np.float32(levels[view]) * np.float32(-_LEVEL)
            kept = np.float32(0 if view % MEMORIES else outgrown)
            evidence[view] = served + kept * (evidence[view] - served)


@inlined
def recall_score(saved: Levels, byte: int, classes: int, outgrown: float, scores: Floats) -> None:
    """Overwrite `scores` with the sum that this byte holds, but for their `outgrown` share."""
    for c in range(classes):
        levels = saved[c]
        served = np.float32(levels[len(levels) - SUMS + byte]) ** 2 * -_LEVEL
        scores[c] = served + outgrown * (scores[c] - served)


@inlined
def train_trust(trust: Floats, actual: int, weight: float, classes: int, scratch: Scratch) -> None:
    """Take an AdaGrad step on the factor, from 0 to 1, that scales the pairs' score.

    It learns from that score as served. The pairs have learned more labels since then, which
    flatters them. `scratch.errors` holds the probabilities.
    """
    slope = -weight * scratch.paired[actual]
    for c in range(classes):
        slope += weight * scratch.errors[c] * scratch.paired[c]
    accumulator = _TRUST_DECAY * trust[TRUST_ACCUMULATOR] + slope * slope + NEGLIGIBLE
    trust[TRUST_ACCUMULATOR] = accumulator
    moved = trust[TRUST] - _TRUST_RATE * slope / math.sqrt(accumulator + 1)
    trust[TRUST] = min(max(moved, 0.0), 1.0)
