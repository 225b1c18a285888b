"""The calibration curve: a shift of the likeliest class's log odds, linear between knots."""

import math

import numpy as np

from stream_nb.kernels.jit import compiled_sum, inlined, vectorised
from stream_nb.model.adaptive.state import KNOTS
from stream_nb.records.batch import Floats

SHIFT, _CURVATURE = range(2)
_ODDS = np.array([-4, -2, -1, 0, 0.5, 1, 1.5, 2, 3, 4, 6, 8, 12, 20, 40], np.float64)
_LEAD_KEPT = 0.05  # the share of its lead that the likeliest class keeps at least
_LEAST_CURVATURE, _MEMORY = 4.0, 300  # both in summed p(1 - p)
_BY_CHANCE = 12.0
_STEEPEST = 0.99 * np.diff(_ODDS)  # the most that the shift may fall from one knot to the next


@inlined
def likeliest(scores: Floats, classes: int) -> tuple[int, float]:
    """The class, and its lead over the next."""
    top, second = 0, -math.inf
    for c in range(1, classes):
        second = max(second, min(scores[c], scores[top]))
        top = c if scores[c] > scores[top] else top
    return top, scores[top] - second


@inlined
def _log_odds(scores: Floats, classes: int, top: int, lead: float) -> float:
    if classes == 2 or lead > _ODDS[-1] + 10:
        return lead
    others = 0.0
    for c in range(classes):
        others += math.exp(scores[c] - scores[top]) if c != top else 0.0
    return -math.log(others)


@vectorised
def _between_knots(odds: float) -> tuple[int, float]:
    knot = 0
    for inner in range(1, KNOTS - 1):
        knot += odds >= _ODDS[inner]
    return knot, min(max((odds - _ODDS[knot]) / (_ODDS[knot + 1] - _ODDS[knot]), 0.0), 1.0)


@compiled_sum
def _credit(curve: Floats) -> float:
    """The share of the curve to apply: none while it is no further from 0 than by chance."""
    squares = 1e-9
    for knot in range(KNOTS):
        squares += curve[SHIFT, knot] ** 2 * curve[_CURVATURE, knot]
    return max(1 - _BY_CHANCE / squares, 0.0)


@inlined
def calibration(curve: Floats, scores: Floats, classes: int) -> tuple[int, float]:
    """The likeliest class, and what to add to its score. It stays the likeliest."""
    top, lead = likeliest(scores, classes)
    if not 0 < lead < math.inf:
        return top, 0.0
    knot, along = _between_knots(_log_odds(scores, classes, top, lead))
    shift = (1 - along) * curve[SHIFT, knot] + along * curve[SHIFT, knot + 1]
    shift *= _credit(curve)
    return top, max(shift, (_LEAD_KEPT - 1) * lead)


@inlined
def train_calibration(
    curve: Floats, scores: Floats, classes: int, actual: int, weight: float
) -> None:
    """An online Newton step on whether the likeliest class was right."""
    top, lead = likeliest(scores, classes)
    if not 0 < lead < math.inf:
        return
    odds = _log_odds(scores, classes, top, lead)
    knot, along = _between_knots(odds)
    shift = (1 - along) * curve[SHIFT, knot] + along * curve[SHIFT, knot + 1]
    chance = 1 / (1 + math.exp(-odds - shift))
    for side, part in ((knot, weight * (1 - along)), (knot + 1, weight * along)):
        added = min(part * chance * (1 - chance), _MEMORY)
        curve[_CURVATURE, side] += added * (1 - curve[_CURVATURE, side] / _MEMORY)
        step = part * ((top == actual) - chance) / (curve[_CURVATURE, side] + _LEAST_CURVATURE)
        curve[SHIFT, side] += min(max(step, -1.0), 1.0)
    # The curve must rise, or it would spoil the order of the probabilities.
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
