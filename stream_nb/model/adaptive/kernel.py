"""The compiled walk over a batch in adaptive mode. Nothing here checks bounds."""

import math

from stream_nb.kernels.jit import compiled, compiled_sum, entry_point, inlined
from stream_nb.kernels.lanes import QUAD, put, quad
from stream_nb.model.adaptive.blend import PLAIN, WEIGHED, train_blend
from stream_nb.model.adaptive.calibration import (
    LEAD_KEPT,
    calibration,
    likeliest,
    train_calibration,
)
from stream_nb.model.adaptive.evidence import gather_evidence
from stream_nb.model.adaptive.explaining import explain
from stream_nb.model.adaptive.late_labels import (
    PAIRED_BYTE,
    WEIGHED_BYTE,
    knew_no_class,
    outgrown_share,
    recall_evidence,
    recall_score,
    save_evidence,
    train_trust,
)
from stream_nb.model.adaptive.learning import train, update_memories
from stream_nb.model.adaptive.pairs import score_pairs, train_pairs
from stream_nb.model.adaptive.review import limited_weight, review, rows_held, total_weight
from stream_nb.model.adaptive.screening import screen
from stream_nb.model.adaptive.state import (
    SAMPLING_CREDIT,
    TRUST,
    UNKNOWN_CLASS,
    Adaptive,
    EvidenceArrays,
    Levels,
    Scratch,
    Singles,
)
from stream_nb.model.kernel import (
    CLASSES,
    NO_ROOM,
    VERSION,
    Output,
    Rows,
    State,
    lacks_room,
    learn_row,
    score_priors,
    softmax,
)
from stream_nb.records.batch import Floats

# See `_sampling_weight`.
_EASY_ERROR = 0.1  # a record is easy if the right class got all but this much probability
_LOWEST_SAMPLING_RATE = 1 / 8
_SAMPLING_FROM = 3000  # labels

_MAX_TRAINING_WEIGHT = 100.0  # in mean weights
# A late label takes smaller steps. Large ones follow whatever the latest labels share by chance,
# which tells nothing of the records that are served a whole delay later.
_LATE_PACE = 0.55


@entry_point
def walk(
    state: State,
    model: Adaptive,
    rows: Rows,
    saved: EvidenceArrays,
    scratch: Scratch,
    output: Output,
) -> int:
    """Predict each row of a batch and then learn its label, in adaptive mode.

    The rows are taken one by one, so that where a batch ends makes no difference. A late row is not
    predicted, and trains on the evidence saved when it was. Return -1 after the last row, or
    NO_ROOM, or else the number of rows processed, if the model must be pruned before the rest.
    """
    for row in range(rows.resume[0], len(rows.labels)):
        if lacks_room(state, rows, row):
            return NO_ROOM
        classes = state.tallies[CLASSES]
        age = state.tallies[VERSION]
        late = saved.late[row]
        slot = saved.slots[row]
        learnable = rows.labels[row] >= 0 and rows.weights[row] > 0
        actual = rows.class_slots[rows.labels[row]] if learnable else -1
        if learnable:
            rows.weights[row] = limited_weight(state, model, rows.weights[row])
        scoring = len(output.known) > 0 and not late
        training = actual >= 0 and classes > 1
        # A late label for a record that an empty model served counts as an immediate one.
        unserved = late and training and slot >= 0 and knew_no_class(saved.levels[slot], classes)
        if late and not unserved:
            training = training and slot >= 0 and saved.levels[slot, actual, 0] != UNKNOWN_CLASS
        unseen = False
        scratch.bins[:] = -1  # until the row's bins are found
        outgrown = 0.0
        if classes and (scoring or training):
            unseen = gather_evidence(state, model, rows, row, classes, scratch)
            if unserved:
                _serve_now(model, saved.levels[slot], classes, age, scratch)
            if late:
                outgrown = outgrown_share(saved.levels[slot, actual], age)
                recall_evidence(saved.levels[slot], classes, outgrown, scratch)
            _weigh(model, classes, scratch)
            score_pairs(model.pairs, classes, scratch)
        if scoring:
            output.known[row] = classes
            output.versions[row] = age
            if classes:
                _report(state, model, rows, row, classes, scratch, output)
            if slot >= 0:
                save_evidence(saved.levels[slot], classes, age, scratch)
        if training:
            _train_layers(state, model, rows, row, actual, unseen, outgrown, saved, scratch)
        if unserved:  # undo `_serve_now`, since peers learn from these same bytes
            saved.levels[slot] = UNKNOWN_CLASS
        learned = learn_row(state, rows, row) if learnable else -1
        if learned >= 0:
            update_memories(state, model, rows, row, learned, scratch)
        if learnable and review(state, model):
            return row + 1
    return -1


@inlined
def _train_layers(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    actual: int,
    unseen: bool,
    outgrown: float,
    saved: EvidenceArrays,
    scratch: Scratch,
) -> None:
    """Train each layer on the score up to it: the weights, the blend, the pairs, the curve.

    `actual` is the row's class. For a late label, the later layers see the weighed and the pairs'
    score as they were served, but for the `outgrown` share, and the trust in the pairs trains too.
    """
    classes = state.tallies[CLASSES]
    age = state.tallies[VERSION]
    relative_weight = rows.weights[row] / total_weight(state) * rows_held(state, model)
    weight = min(relative_weight, _MAX_TRAINING_WEIGHT)
    pace = _LATE_PACE if saved.late[row] else 1.0

    # The views' weights and the direct scores train on the weighed score alone.
    _sum_up(1.0, 0.0, 0.0, saved, row, classes, scratch)
    softmax(scratch.errors, classes)
    if age > _SAMPLING_FROM:
        weight *= _sampling_weight(model, 1 - scratch.errors[actual])
    if weight == 0:
        return
    for c in range(classes):
        scratch.errors[c] = weight * (scratch.errors[c] - (c == actual))
    train(state, model, rows, row, classes, unseen, pace, scratch)

    # The blend trains on its sum of the weighed and the plain score.
    if saved.late[row]:
        served = saved.levels[saved.slots[row]]
        recall_score(served, WEIGHED_BYTE, classes, outgrown, scratch.weighed)
    weighed = model.blend[WEIGHED]
    plain = model.blend[PLAIN]
    _sum_up(weighed, plain, 0.0, saved, row, classes, scratch)
    softmax(scratch.errors, classes)
    train_blend(model.blend, scratch.errors[:classes], actual, weight, age, scratch)

    # The pairs train on that sum plus their own score.
    _sum_up(weighed, plain, 1.0, saved, row, classes, scratch)
    softmax(scratch.errors, classes)
    train_pairs(model.pairs, actual, weight, classes, scratch)
    screen(model.pairs, actual, weight, classes, scratch)

    # The calibration curve and the trust in the pairs train on the whole score.
    if saved.late[row]:
        served = saved.levels[saved.slots[row]]
        recall_score(served, PAIRED_BYTE, classes, outgrown, scratch.paired)
    _sum_up(weighed, plain, model.trust[TRUST], saved, row, classes, scratch)
    # What a far younger model served says little of today's calibration.
    train_calibration(model.curve, scratch.errors, classes, actual, (1 - outgrown) * weight)
    if saved.late[row]:
        softmax(scratch.errors, classes)
        train_trust(model.trust, actual, weight, classes, scratch)


@inlined
def _sampling_weight(model: Adaptive, error: float) -> float:
    """Return the importance weight with which a record trains, or 0 to skip it.

    To save time, records with a small `error` are sampled at a rate proportional to it, and weigh
    the inverse of that rate. The sampling is systematic, not random, so results can be repeated.
    """
    rate = min(max(error / _EASY_ERROR, _LOWEST_SAMPLING_RATE), 1.0)
    model.bookkeeping[SAMPLING_CREDIT] += rate
    if model.bookkeeping[SAMPLING_CREDIT] < 1:
        return 0.0
    model.bookkeeping[SAMPLING_CREDIT] -= 1
    return 1 / rate


@inlined
def _sum_up(
    weighed: float,
    plain: float,
    paired: float,
    saved: EvidenceArrays,
    row: int,
    classes: int,
    scratch: Scratch,
) -> None:
    """Write the sum of the three scores, each times its given share, to `scratch.errors`.

    For a late label, a class that was unknown at prediction time gets minus infinity, so that it
    takes no part in training.
    """
    for c in range(classes):
        unknown = saved.late[row] and saved.levels[saved.slots[row], c, 0] == UNKNOWN_CLASS
        score = weighed * scratch.weighed[c] + plain * scratch.plain[c] + paired * scratch.paired[c]
        scratch.errors[c] = -math.inf if unknown else score


@inlined
def _weigh(model: Adaptive, classes: int, scratch: Scratch) -> None:
    """Write each class's weighed score: its direct scores, plus sum(view's weight * evidence)."""
    for c in range(0, classes, QUAD):
        direct = quad(scratch.direct, (0, c))
        for feature in range(1, len(scratch.direct)):
            direct += quad(scratch.direct, (feature, c))
        put(scratch.weighed, (c,), direct)
    for c in range(classes):
        scratch.weighed[c] += _dot(model.weights, scratch.evidence[c])


@compiled_sum
def _dot(weights: Floats, values: Singles) -> float:
    """Return the dot product, over the length of `weights`, since `values` may be padded."""
    total = 0.0
    for index in range(len(weights)):
        total += weights[index] * values[index]
    return total


@inlined
def _report(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    classes: int,
    scratch: Scratch,
    output: Output,
) -> None:
    """Write a row's probabilities to `output`, with its explanation if one is wanted.

    They are the softmax of:

        a * weighed + b * plain + trust * pairs + calibration + shift for given priors
    """
    scores = output.probabilities[row, :classes]
    blend = model.blend
    trust = model.trust[TRUST]
    given = _shift_priors(state, scores)
    if output.explaining:
        explain(state, model, rows, row, scores, scratch, output)
    for c in range(classes):
        scratch.errors[c] = blend[WEIGHED] * scratch.weighed[c] + blend[PLAIN] * scratch.plain[c]
        scratch.errors[c] += trust * scratch.paired[c]
        scores[c] += scratch.errors[c]
    top, shift = calibration(model.curve, scratch.errors, classes)
    if given:  # the curve knows nothing of given priors, and must not change their winner either
        winner, lead = likeliest(scores, classes)
        room = (1 - LEAD_KEPT) * (lead if winner == top else scores[winner] - scores[top])
        shift = max(shift, -room) if winner == top else min(shift, room)
    scores[top] += shift
    if output.explaining:
        output.evidence[row, 1 + len(scratch.direct), top] = shift
    output.lasting[row] = likeliest(scratch.plain, classes)[0]
    softmax(scores, classes)


@inlined
def _shift_priors(state: State, scores: Floats) -> bool:
    """Write log(given prior / learned share) to zeroed `scores`; return whether any is given.

    This swaps the learned priors for the given ones. Training never sees the shift, so cannot undo
    it.
    """
    learned = 0.0
    given = False
    for c in range(len(scores)):
        learned += state.class_weights[c]
        given |= not math.isnan(state.given_priors[c])
    if given:
        score_priors(state, scores)
        for c in range(len(scores)):
            scores[c] -= math.log(state.class_weights[c]) - math.log(learned)
    return given


@compiled
def _serve_now(model: Adaptive, saved: Levels, classes: int, age: int, scratch: Scratch) -> None:
    """Save the row's present evidence in place of the none that an empty model saved.

    Without this, nothing would train until a second label delay had passed.
    """
    _weigh(model, classes, scratch)
    score_pairs(model.pairs, classes, scratch)
    save_evidence(saved, classes, age, scratch)
