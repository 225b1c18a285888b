"""Saving a prediction's evidence in bytes, and recalling it when the label comes late.

Each class has a byte for each view, then one for the weighed score and one for the pairs' score.
The scale is a square root, which is finest near 0:

    evidence = -_LEVEL * level ** 2

The level UNKNOWN_CLASS marks a class that the model had not yet met.
"""

import math

import numpy as np

from stream_nb.kernels.jit import inlined, vectorised
from stream_nb.model.adaptive.evidence import FARTHEST, SOFTNESS
from stream_nb.model.adaptive.state import (
    NEGLIGIBLE,
    SUMS,
    TRUST,
    TRUST_ACCUMULATOR,
    UNKNOWN_CLASS,
    EvidenceArrays,
    Levels,
    Scratch,
)
from stream_nb.model.kernel import largest
from stream_nb.records.batch import Floats

WEIGHED_BYTE, PAIRED_BYTE = range(SUMS)  # after the views' bytes
# The highest level stands for the strongest evidence that a view can give.
_LEVEL = SOFTNESS * math.log1p(FARTHEST / SOFTNESS) / (UNKNOWN_CLASS - 1) ** 2
_TRUST_RATE = 0.1
_TRUST_DECAY = 0.999  # of its accumulator


@vectorised
def save_evidence(saved: Levels, classes: int, scratch: Scratch) -> None:
    """Quantise a prediction's evidence into `saved`, for its late label to train on.

    Each class gets a byte for each view, then for the weighed and the pairs' score, both relative
    to the best class. Spare classes are marked UNKNOWN_CLASS.
    """
    saved[classes:] = UNKNOWN_CLASS
    views = saved.shape[1] - SUMS
    best = largest(scratch.weighed[:classes])
    best_paired = largest(scratch.paired[:classes])
    for c in range(classes):
        levels = saved[c]
        evidence = scratch.evidence[c]
        for view in range(views):
            levels[view] = _quantise(evidence[view])
        levels[views + WEIGHED_BYTE] = _quantise(np.float32(scratch.weighed[c] - best))
        levels[views + PAIRED_BYTE] = _quantise(np.float32(scratch.paired[c] - best_paired))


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
def recall_evidence(saved: Levels, classes: int, scratch: Scratch) -> None:
    """Overwrite each view's evidence with what was saved when the row was predicted.

    Fresh evidence would teach the weights to trust short memories that serving never has.
    """
    views = saved.shape[1] - SUMS
    for c in range(classes):
        levels = saved[c]
        evidence = scratch.evidence[c]
        for view in range(views):
            evidence[view] = (
                np.float32(levels[view]) * np.float32(levels[view]) * np.float32(-_LEVEL)
            )


@inlined
def recall_score(saved: EvidenceArrays, row: int, byte: int, classes: int, scores: Floats) -> None:
    """Overwrite `scores` with the sum that this byte of a late row's saved evidence holds."""
    for c in range(classes):
        level = saved.levels[saved.slots[row], c, byte]
        scores[c] = np.float32(level) ** 2 * -_LEVEL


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
