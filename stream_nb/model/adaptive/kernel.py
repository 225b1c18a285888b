"""The compiled walk over a batch in adaptive mode. Nothing here checks bounds."""

import math

import numpy as np

from stream_nb.model.adaptive.blend import PLAIN, WEIGHED, train_blend
from stream_nb.model.adaptive.evidence import FARTHEST, SOFTNESS, gather
from stream_nb.model.adaptive.learning import remember, train
from stream_nb.model.adaptive.review import limited_weight, review, rows_held, total_weight
from stream_nb.model.adaptive.state import (
    MEMORIES,
    UNKNOWN_CLASS,
    Adaptive,
    EvidenceArrays,
    Levels,
    Scratch,
)
from stream_nb.model.adaptive.vector_math import dot, larger, single, smaller
from stream_nb.model.jit import compiled, entry_point, inlined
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
        if late:
            training = training and slot >= 0 and saved.levels[slot, actual, 0] != UNKNOWN_CLASS
        if classes and (scoring or training):
            gather(state, model, rows, row, classes, out)
            if late:
                _recall(saved.levels[slot], classes, out)
            _weigh(model, classes, out)
        if scoring:
            output.known[row], output.versions[row] = classes, state.tallies[VERSION]
            if classes:
                _report(state, model, row, classes, out, output)
            if slot >= 0:
                _save(saved.levels[slot], classes, out)
        if training:
            _correct(state, model, rows, row, actual, saved, out)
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
    saved: EvidenceArrays,
    out: Scratch,
) -> None:
    """Train the weights on their own score, then the blend on the final one."""
    classes, age = state.tallies[CLASSES], state.tallies[VERSION]
    weight = min(rows.weights[row] / total_weight(state) * rows_held(state, model), _HEAVIEST)
    _chances(1.0, 0.0, saved, row, classes, out)
    for c in range(classes):
        out.errors[c] = weight * (out.errors[c] - (c == actual))
    train(state, model, rows, row, classes, out)
    if saved.late[row]:
        for c in range(classes):
            out.weighed[c] = single(saved.levels[saved.slots[row], c, -1]) ** 2 * -_LEVEL
    _chances(model.blend[WEIGHED], model.blend[PLAIN], saved, row, classes, out)
    train_blend(model.blend, out.errors[:classes], actual, weight, age, out)


@inlined
def _chances(
    weighed: float, plain: float, saved: EvidenceArrays, row: int, classes: int, out: Scratch
) -> None:
    """Put a blend's probabilities in `out.errors`, over the classes known at prediction time."""
    for c in range(classes):
        unknown = saved.late[row] and saved.levels[saved.slots[row], c, 0] == UNKNOWN_CLASS
        out.errors[c] = -math.inf if unknown else weighed * out.weighed[c] + plain * out.plain[c]
    softmax(out.errors, classes)


@inlined
def _weigh(model: Adaptive, classes: int, out: Scratch) -> None:
    for c in range(classes):
        weighed, plain = dot(model.weights, out.evidence[c]), 0.0
        for feature in range(len(out.direct)):
            weighed += out.direct[feature, c]
        for source in range(len(out.textbook)):
            plain += out.textbook[source, c]
        out.weighed[c], out.plain[c] = weighed, plain


@inlined
def _report(
    state: State, model: Adaptive, row: int, classes: int, out: Scratch, output: Output
) -> None:
    scores = output.probabilities[row, :classes]
    _shift_priors(state, scores)
    if output.explaining:
        _explain(model, scores, out, output.evidence[row])
    for c in range(classes):
        scores[c] += model.blend[WEIGHED] * out.weighed[c] + model.blend[PLAIN] * out.plain[c]
    softmax(scores, classes)


@inlined
def _shift_priors(state: State, scores: Floats) -> None:
    """Swap the learned priors for the given ones. Training never sees this, so cannot undo it."""
    learned, given = 0.0, False
    for c in range(len(scores)):
        learned += state.class_weights[c]
        given |= not math.isnan(state.given_priors[c])
    if given:
        score_priors(state, scores)
        for c in range(len(scores)):
            scores[c] -= math.log(state.class_weights[c]) - math.log(learned)


@compiled
def _explain(model: Adaptive, shifts: Floats, out: Scratch, terms: Floats) -> None:
    """The score as one term for the prior, then one for each feature."""
    features = len(out.direct)
    for c in range(len(shifts)):
        terms[0, c] = shifts[c]
        for source in range(features + 1):
            weighed = out.direct[source, c] if source < features else 0.0
            for first in range(source * MEMORIES, len(model.weights), (features + 1) * MEMORIES):
                for view in range(first, first + MEMORIES):
                    weighed += model.weights[view] * out.evidence[c, view]
            plain = out.textbook[source, c]
            term = model.blend[WEIGHED] * weighed + model.blend[PLAIN] * plain
            terms[(source + 1) % (features + 1), c] += term


@inlined
def _save(saved: Levels, classes: int, out: Scratch) -> None:
    """Each view's evidence, then the weighed score."""
    saved[classes:] = UNKNOWN_CLASS
    best = largest(out.weighed[:classes])
    for c in range(classes):
        levels, evidence = saved[c], out.evidence[c]
        for view in range(len(evidence)):
            levels[view] = _level(evidence[view])
        levels[-1] = _level(single(out.weighed[c] - best))


@inlined
def _level(evidence: np.float32) -> np.float32:
    level = np.sqrt(larger(evidence * single(-1 / _LEVEL), single(0)))
    return smaller(level + single(0.5), single(UNKNOWN_CLASS - 1))


@inlined
def _recall(saved: Levels, classes: int, out: Scratch) -> None:
    """Fresh evidence would teach the weights to trust short memories that serving never has."""
    for c in range(classes):
        levels, evidence = saved[c], out.evidence[c]
        for view in range(len(evidence)):
            evidence[view] = single(levels[view]) * single(levels[view]) * single(-_LEVEL)
