"""The compiled walk over a batch in adaptive mode. Nothing here checks bounds."""

import math

import numpy as np

from stream_nb.kernels.jit import compiled, compiled_sum, entry_point, inlined, vectorised
from stream_nb.kernels.lanes import QUAD, put, quad
from stream_nb.model.adaptive.blend import PLAIN, WEIGHED, train_blend
from stream_nb.model.adaptive.calibration import calibration, likeliest, train_calibration
from stream_nb.model.adaptive.evidence import FARTHEST, SOFTNESS, gather
from stream_nb.model.adaptive.explaining import explain
from stream_nb.model.adaptive.learning import remember, train
from stream_nb.model.adaptive.pairs import score_pairs, train_pairs
from stream_nb.model.adaptive.review import limited_weight, review, rows_held, total_weight
from stream_nb.model.adaptive.screening import screen
from stream_nb.model.adaptive.state import (
    SKIPPED,
    SUMS,
    UNKNOWN_CLASS,
    Adaptive,
    EvidenceArrays,
    Levels,
    Scratch,
    Singles,
)
from stream_nb.model.kernel import (
    CLASSES,
    VERSION,
    Output,
    Rows,
    State,
    largest,
    learn_row,
    score_priors,
    softmax,
)
from stream_nb.records.batch import Floats

# Saved evidence takes a byte a view, on a square-root scale that is finest near 0.
_LEVEL = SOFTNESS * math.log1p(FARTHEST / SOFTNESS) / (UNKNOWN_CLASS - 1) ** 2
_WEIGHED_BYTE, _PAIRED_BYTE = range(SUMS)  # after the views'
_EASY, _RAREST_TURN, _YOUNG = 0.1, 1 / 8, 3000  # see `_stands_for`
_TRUST_RATE = 0.1
_HEAVIEST = 100.0  # in average weights


@entry_point
def walk(
    state: State,
    model: Adaptive,
    rows: Rows,
    saved: EvidenceArrays,
    out: Scratch,
    output: Output,
) -> int:
    """Take the rows in order, so that where a batch ends makes no difference.

    It stops early where the model needs pruning, and returns how many rows it took; else -1.
    """
    for row in range(len(rows.labels)):
        classes, late, slot = state.tallies[CLASSES], saved.late[row], saved.slots[row]
        teaches = rows.labels[row] >= 0 and rows.weights[row] > 0
        actual = rows.class_slots[rows.labels[row]] if teaches else -1
        if teaches:
            rows.weights[row] = limited_weight(state, model, rows.weights[row])
        scoring = len(output.known) > 0 and not late
        training = actual >= 0 and classes > 1
        unserved = late and training and slot >= 0 and _knew_no_class(saved.levels[slot], classes)
        if late and not unserved:
            training = training and slot >= 0 and saved.levels[slot, actual, 0] != UNKNOWN_CLASS
        unseen = False
        if classes and (scoring or training):
            unseen = gather(state, model, rows, row, classes, out)
            if unserved:
                _serve_now(model, saved.levels[slot], classes, out)
            if late:
                _recall(saved.levels[slot], classes, out)
            _weigh(model, classes, out)
            score_pairs(model.pairs, classes, out)
        if scoring:
            output.known[row], output.versions[row] = classes, state.tallies[VERSION]
            if classes:
                _report(state, model, rows, row, classes, out, output)
            if slot >= 0:
                _save(saved.levels[slot], classes, out)
        if training:
            _correct(state, model, rows, row, actual, unseen, saved, out)
        if unserved:  # as it was, since peers learn from these same bytes
            saved.levels[slot] = UNKNOWN_CLASS
        learned = learn_row(state, rows, row) if teaches else -1
        if learned >= 0:
            remember(state, model, rows, row, learned)
        if teaches and review(state, model):
            return row + 1
    return -1


@inlined
def _correct(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    actual: int,
    unseen: bool,
    saved: EvidenceArrays,
    out: Scratch,
) -> None:
    """Train each layer on the score up to it: the weights, the blend, the pairs, the curve."""
    classes, age = state.tallies[CLASSES], state.tallies[VERSION]
    weight = min(rows.weights[row] / total_weight(state) * rows_held(state, model), _HEAVIEST)
    _sum_up(1.0, 0.0, 0.0, saved, row, classes, out)
    softmax(out.errors, classes)
    weight *= _stands_for(model, 1 - out.errors[actual]) if age > _YOUNG else 1.0
    if weight == 0:
        return
    for c in range(classes):
        out.errors[c] = weight * (out.errors[c] - (c == actual))
    train(state, model, rows, row, classes, unseen, out)
    if saved.late[row]:
        for c in range(classes):
            level = saved.levels[saved.slots[row], c, len(model.weights) + _WEIGHED_BYTE]
            out.weighed[c] = np.float32(level) ** 2 * -_LEVEL
    weighed, plain = model.blend[WEIGHED], model.blend[PLAIN]
    _sum_up(weighed, plain, 0.0, saved, row, classes, out)
    softmax(out.errors, classes)
    train_blend(model.blend, out.errors[:classes], actual, weight, age, out)
    _sum_up(weighed, plain, 1.0, saved, row, classes, out)
    softmax(out.errors, classes)
    train_pairs(model.pairs, actual, weight, classes, out)
    screen(model.pairs, actual, weight, classes, out)
    if saved.late[row]:
        for c in range(classes):
            level = saved.levels[saved.slots[row], c, len(model.weights) + _PAIRED_BYTE]
            out.paired[c] = np.float32(level) ** 2 * -_LEVEL
    _sum_up(weighed, plain, model.trust[0], saved, row, classes, out)
    train_calibration(model.curve, out.errors, classes, actual, weight)
    if saved.late[row]:
        softmax(out.errors, classes)
        _train_trust(model.trust, actual, weight, classes, out)


@inlined
def _stands_for(model: Adaptive, error: float) -> float:
    """How many records this one counts for in training, or 0. The statistics count them all.

    To save time, a few of the records that were easily right stand for the rest.
    """
    share = min(max(error / _EASY, _RAREST_TURN), 1.0)
    model.upkeep[SKIPPED] += share
    if model.upkeep[SKIPPED] < 1:
        return 0.0
    model.upkeep[SKIPPED] -= 1
    return 1 / share


@inlined
def _train_trust(trust: Floats, actual: int, weight: float, classes: int, out: Scratch) -> None:
    """On the pairs' score as served. Since then they have learned labels, which flatters them."""
    slope = -weight * out.paired[actual]
    for c in range(classes):
        slope += weight * out.errors[c] * out.paired[c]
    trust[1] = 0.999 * trust[1] + slope * slope + 1e-20
    trust[0] = min(max(trust[0] - _TRUST_RATE * slope / math.sqrt(trust[1] + 1), 0.0), 1.0)


@inlined
def _sum_up(
    weighed: float,
    plain: float,
    paired: float,
    saved: EvidenceArrays,
    row: int,
    classes: int,
    out: Scratch,
) -> None:
    """Put so much of each part in `out.errors`, for the classes known at prediction time."""
    for c in range(classes):
        unknown = saved.late[row] and saved.levels[saved.slots[row], c, 0] == UNKNOWN_CLASS
        score = weighed * out.weighed[c] + plain * out.plain[c] + paired * out.paired[c]
        out.errors[c] = -math.inf if unknown else score


@inlined
def _weigh(model: Adaptive, classes: int, out: Scratch) -> None:
    for c in range(0, classes, QUAD):
        direct = quad(out.direct, (0, c))
        for feature in range(1, len(out.direct)):
            direct += quad(out.direct, (feature, c))
        put(out.weighed, (c,), direct)
    for c in range(classes):
        out.weighed[c] += _dot(model.weights, out.evidence[c])


@compiled_sum
def _dot(weights: Floats, values: Singles) -> float:
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total


@inlined
def _report(
    state: State, model: Adaptive, rows: Rows, row: int, classes: int, out: Scratch, output: Output
) -> None:
    scores, blend, trust = output.probabilities[row, :classes], model.blend, model.trust[0]
    given = _shift_priors(state, scores)
    if output.explaining:
        explain(state, model, rows, row, scores, out, output)
    for c in range(classes):
        out.errors[c] = blend[WEIGHED] * out.weighed[c] + blend[PLAIN] * out.plain[c]
        out.errors[c] += trust * out.paired[c]
        scores[c] += out.errors[c]
    top, shift = calibration(model.curve, out.errors, classes)
    if given:  # the curve knows nothing of given priors, and must not change their winner either
        winner, lead = likeliest(scores, classes)
        room = 0.95 * (lead if winner == top else scores[winner] - scores[top])
        shift = max(shift, -room) if winner == top else min(shift, room)
    scores[top] += shift
    if output.explaining:
        output.evidence[row, 1 + len(out.direct), top] = shift
    output.lasting[row] = likeliest(out.plain, classes)[0]
    softmax(scores, classes)


@inlined
def _shift_priors(state: State, scores: Floats) -> bool:
    """Swap the learned priors for the given ones. Training never sees this, so cannot undo it."""
    learned, given = 0.0, False
    for c in range(len(scores)):
        learned += state.class_weights[c]
        given |= not math.isnan(state.given_priors[c])
    if given:
        score_priors(state, scores)
        for c in range(len(scores)):
            scores[c] -= math.log(state.class_weights[c]) - math.log(learned)
    return given


@vectorised
def _save(saved: Levels, classes: int, out: Scratch) -> None:
    """Each view's evidence, then the weighed score, then the pairs' score."""
    saved[classes:], views = UNKNOWN_CLASS, saved.shape[1] - SUMS
    best, best_paired = largest(out.weighed[:classes]), largest(out.paired[:classes])
    for c in range(classes):
        levels, evidence = saved[c], out.evidence[c]
        for view in range(views):
            levels[view] = _level(evidence[view])
        levels[views + _WEIGHED_BYTE] = _level(np.float32(out.weighed[c] - best))
        levels[views + _PAIRED_BYTE] = _level(np.float32(out.paired[c] - best_paired))


@inlined
def _level(evidence: np.float32) -> np.float32:
    """Without `min` and `max`, which mind NaN and so do not vectorise."""
    square, highest = evidence * np.float32(-1 / _LEVEL), np.float32(UNKNOWN_CLASS - 1)
    level = np.sqrt(square if square > 0 else np.float32(0)) + np.float32(0.5)
    return level if level < highest else highest


@inlined
def _knew_no_class(saved: Levels, classes: int) -> bool:
    known = 0
    for c in range(classes):
        known += saved[c, 0] != UNKNOWN_CLASS
    return known == 0


@compiled
def _serve_now(model: Adaptive, saved: Levels, classes: int, out: Scratch) -> None:
    """An empty model said nothing. Without this, nothing would train for a second label delay."""
    _weigh(model, classes, out)
    score_pairs(model.pairs, classes, out)
    _save(saved, classes, out)


@vectorised
def _recall(saved: Levels, classes: int, out: Scratch) -> None:
    """Fresh evidence would teach the weights to trust short memories that serving never has."""
    views = saved.shape[1] - SUMS
    for c in range(classes):
        levels, evidence = saved[c], out.evidence[c]
        for view in range(views):
            evidence[view] = (
                np.float32(levels[view]) * np.float32(levels[view]) * np.float32(-_LEVEL)
            )
