"""The calibration curve: a shift of the likeliest class's log odds, linear between knots."""

import math

import numpy as np

from stream_nb.kernels.jit import compiled_sum, inlined, vectorised
from stream_nb.model.adaptive.state import KNOTS
from stream_nb.records.batch import Floats

SHIFT, _CURVATURE = range(2)  # the rows of the curve, which has a column for each knot
# The log odds at which the knots lie.
_ODDS = np.array([-4, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20, 40], np.float64)
_FAR_PAST_LAST_KNOT = 10  # in log odds: from there on, the exact odds make no difference
LEAD_KEPT = 0.05  # the share of its lead that the likeliest class keeps at least
_LEAST_CURVATURE = 4.0  # damps the first steps; in summed p(1 - p)
_MOST_CURVATURE = 300  # the most curvature that a knot gathers, so that it keeps learning
_BY_CHANCE = 12.0  # the chi-squared statistic that noise alone gives the curve
_TINY_STATISTIC = 1e-9  # avoids dividing by 0
_STEEPEST = 0.99 * np.diff(_ODDS)  # the most that the shift may fall from one knot to the next


@inlined
def likeliest(scores: Floats, classes: int) -> tuple[int, float]:
    """Return the class with the highest score, and its lead over the runner-up."""
    top = 0
    second = -math.inf
    for c in range(1, classes):
        second = max(second, min(scores[c], scores[top]))
        top = c if scores[c] > scores[top] else top
    return top, scores[top] - second


@inlined
def _log_odds(scores: Floats, classes: int, top: int, lead: float) -> float:
    """Return log(p / (1 - p)), where p is the softmax probability of the class `top`.

    That is -log(sum of exp(score - top's score) over the other classes). With two classes it equals
    `lead`, which saves the exponentials.
    """
    if classes == 2 or lead > _ODDS[-1] + _FAR_PAST_LAST_KNOT:
        return lead
    others = 0.0
    for c in range(classes):
        others += math.exp(scores[c] - scores[top]) if c != top else 0.0
    return -math.log(others)


@vectorised
def _between_knots(odds: float) -> tuple[int, float]:
    """Return the knot below these log odds, and how far they lie toward the next, from 0 to 1."""
    knot = 0
    for inner in range(1, KNOTS - 1):
        knot += odds >= _ODDS[inner]
    along = (odds - _ODDS[knot]) / (_ODDS[knot + 1] - _ODDS[knot])
    return knot, min(max(along, 0.0), 1.0)


@compiled_sum
def _shrinkage(curve: Floats) -> float:
    """Return the share of the curve to apply: none while it is no further from 0 than by chance.

    This is James-Stein shrinkage: max(1 - 12 / sum(shift ** 2 * curvature), 0). It keeps the
    curve's noise from spoiling probabilities that are already calibrated.
    """
    squares = _TINY_STATISTIC
    for knot in range(KNOTS):
        squares += curve[SHIFT, knot] ** 2 * curve[_CURVATURE, knot]
    return max(1 - _BY_CHANCE / squares, 0.0)


@inlined
def calibration(curve: Floats, scores: Floats, classes: int) -> tuple[int, float]:
    """Return the likeliest class, and the shift of its score that calibrates its probability.

    The shift is read off the curve at that class's log odds. It is limited so that the class stays
    the likeliest.
    """
    top, lead = likeliest(scores, classes)
    if not 0 < lead < math.inf:
        return top, 0.0
    knot, along = _between_knots(_log_odds(scores, classes, top, lead))
    shift = (1 - along) * curve[SHIFT, knot] + along * curve[SHIFT, knot + 1]
    shift *= _shrinkage(curve)
    return top, max(shift, (LEAD_KEPT - 1) * lead)


@inlined
def train_calibration(
    curve: Floats, scores: Floats, classes: int, actual: int, weight: float
) -> None:
    """Take an online Newton step on the curve, by whether the likeliest class was right.

    With p that class's calibrated probability, each of the two knots around its log odds learns its
    `part` of the record:

        curvature += part * p * (1 - p), levelling off at _MOST_CURVATURE
        shift     += part * (right - p) / (curvature + _LEAST_CURVATURE), at most 1 either way
    """
    top, lead = likeliest(scores, classes)
    if not 0 < lead < math.inf:
        return
    odds = _log_odds(scores, classes, top, lead)
    knot, along = _between_knots(odds)
    shift = (1 - along) * curve[SHIFT, knot] + along * curve[SHIFT, knot + 1]
    probability = 1 / (1 + math.exp(-odds - shift))
    for side, part in ((knot, weight * (1 - along)), (knot + 1, weight * along)):
        added = min(part * probability * (1 - probability), _MOST_CURVATURE)
        curve[_CURVATURE, side] += added * (1 - curve[_CURVATURE, side] / _MOST_CURVATURE)
        step = part * ((top == actual) - probability) / (curve[_CURVATURE, side] + _LEAST_CURVATURE)
        curve[SHIFT, side] += min(max(step, -1.0), 1.0)
    _keep_rising(curve, knot)


@inlined
def _keep_rising(curve: Floats, knot: int) -> None:
    """Move the neighbours of `knot` and `knot + 1` so that the calibrated odds still rise.

    A curve that fell would spoil the order of the probabilities.
    """
    for side in range(knot + 1, KNOTS - 1):
        lowest = curve[SHIFT, side] - _STEEPEST[side]
        if curve[SHIFT, side + 1] >= lowest:
            break
        curve[SHIFT, side + 1] = lowest
    for side in range(knot, -1, -1):
        highest = curve[SHIFT, side + 1] + _STEEPEST[side]
        if side < knot and curve[SHIFT, side] <= highest:
            break
        curve[SHIFT, side] = min(curve[SHIFT, side], highest)
