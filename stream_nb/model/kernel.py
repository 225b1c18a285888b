"""Classic mode's compiled kernel, and the counting that both modes share.

Nothing here checks bounds: `Tables` makes room first. A *term* of a discrete feature is one of its
categories or tokens, and a *slot* is a term's number in the table of counts.
"""

import math
from typing import NamedTuple

from stream_nb.kernels.jit import compiled, entry_point, inlined
from stream_nb.model.term_cells import (
    MOST_TAKEN,
    USED,
    TermTable,
    block_of,
    claim_cell,
    find_cell,
    total_count,
)
from stream_nb.records.batch import Codes, Floats, Indices

WEIGHT, MEAN, VARIANCE = range(3)  # the last axis of moments
# The items of `State.tallies`: classes and term slots in use, labelled rows learned, and the
# values ignored at each cap.
CLASSES, SLOTS, VERSION, CAPPED_CLASSES, CAPPED_CATEGORIES, CAPPED_TOKENS = range(6)
NO_ROOM = -2  # what a walk returns when the table of terms must grow before it goes on

_RELATIVE_FLOOR = 1e-9  # of a class's variance, as a share of the feature's pooled variance
_SMALLEST_VARIANCE = 1e-300
_FARTHEST = 1e300  # a squared distance that stays finite when summed over every feature


class State(NamedTuple):
    """The counts and moments that a model has learned, with the settings that the kernel needs.

    The class and slot axes have spare room beyond their tallies.
    """

    tallies: Indices
    class_weights: Floats  # (classes,)
    given_priors: Floats  # (classes,), NaN where the prior is empirical
    moments: Floats  # (numeric features, classes, 3)
    pooled: Floats  # (numeric features, 3), all classes together
    terms: TermTable  # each term of each discrete feature has a slot
    totals: Floats  # (discrete features, classes)
    sizes: Indices  # (discrete features,) terms in each vocabulary
    caps: Indices  # (discrete features,)
    first_text: int  # discrete features from here on are multinomial
    max_classes: int
    alpha: float


class Rows(NamedTuple):
    """A batch as the kernel reads it: each discrete feature is a bag of terms, in CSR layout.

    Row r of feature f has the entries from `starts[f, r]` to `starts[f, r + 1]`. A category is a
    bag of one.
    """

    numbers: Floats  # (rows, numeric features)
    starts: Indices  # (discrete features, rows + 1), into codes and counts
    codes: Codes  # negative where missing
    counts: Floats
    first_terms: Indices  # (discrete features,) where each feature begins in term_slots
    term_slots: Indices  # the model's slot for each of the batch's terms; -1 until it has one
    term_hashes: Indices  # of the names of the batch's categories, which come first
    labels: Codes
    class_slots: Indices  # likewise for the batch's classes
    given_priors: Floats  # for the batch's classes
    weights: Floats
    resume: Indices  # (1,) the row at which a walk starts


class Output(NamedTuple):
    """Zeroed arrays for the kernel's results. With no rows in `known`, nothing is scored."""

    evidence: Floats  # (rows if explaining, else 1; prior + numeric + discrete features; classes)
    probabilities: Floats  # (rows, classes)
    known: Codes  # (rows,) how many classes the model had at each
    versions: Indices  # (rows,) the model's version at each
    explaining: bool
    pairs: Indices  # (rows if explaining, pairs' budget, 2) the features of each pair, or -1
    lasting: Codes  # the class that the statistics which never fade would pick
    words: Floats  # (the texts' entries if explaining, classes) each one's share of its text's term
    ranges: Floats  # (rows if explaining, numeric features, 2) the edges of its bin, or NaN


@entry_point
def walk(state: State, rows: Rows, output: Output) -> int:
    """Predict each row of a batch and then learn its label, in classic mode.

    A class's score is log P(class) + sum(log P(value | class)) over the features. The rows are
    taken one by one, so that where a batch ends makes no difference. Return -1, which in adaptive
    mode's walk too means that all rows were processed, or NO_ROOM.
    """
    numeric = len(state.pooled)
    for row in range(rows.resume[0], len(rows.labels)):
        if lacks_room(state, rows, row):
            return NO_ROOM
        if len(output.known):
            classes = state.tallies[CLASSES]
            output.known[row] = classes
            output.versions[row] = state.tallies[VERSION]
            if classes:
                evidence = output.evidence[row if output.explaining else 0]
                priors = evidence[0, :classes]
                score_priors(state, priors)
                for feature in range(numeric):
                    scores = evidence[1 + feature, :classes]
                    _score_gaussian(state, feature, rows.numbers[row, feature], priors, scores)
                for feature in range(len(state.sizes)):
                    scores = evidence[1 + numeric + feature, :classes]
                    _score_counted(state, rows, row, feature, scores)
                if output.explaining:
                    _score_words(state, rows, row, classes, output)
                _posterior(evidence, output.probabilities[row, :classes])
        if rows.labels[row] >= 0 and rows.weights[row] > 0:
            learn_row(state, rows, row)
    return -1


@inlined
def lacks_room(state: State, rows: Rows, row: int) -> bool:
    """Return whether learning a row could overfill the table of terms, and if so note the row."""
    if rows.labels[row] < 0:
        return False
    entries = state.first_text
    for feature in range(state.first_text, len(state.sizes)):
        entries += rows.starts[feature, row + 1] - rows.starts[feature, row]
    free = len(state.terms.owners) - state.terms.usage[USED]
    if entries * MOST_TAKEN * len(state.class_weights) <= free:
        return False
    rows.resume[0] = row
    return True


@compiled
def score_priors(state: State, scores: Floats) -> None:
    """Write each class's log prior: the given one, or else its share of the learned weight.

    The priors are scaled to add up to 1. If all are 0, the classes are equally likely.
    """
    learned = 0.0
    for c in range(len(scores)):
        learned += state.class_weights[c]
    total = 0.0
    for c in range(len(scores)):
        given = state.given_priors[c]
        scores[c] = state.class_weights[c] / learned if math.isnan(given) else given
        total += scores[c]
    for c in range(len(scores)):
        scores[c] = math.log(scores[c] / total if total > 0 else 1 / len(scores))


@compiled
def _score_gaussian(state: State, feature: int, x: float, priors: Floats, scores: Floats) -> None:
    """Write each class's normal log-likelihood of the number `x`.

    That is -(log(2 pi variance) + (x - mean) ** 2 / variance) / 2. A missing value, or a feature
    that is constant so far, gives 0 for every class. `priors` are logarithms.
    """
    scores[:] = 0.0
    pooled_variance = state.pooled[feature, VARIANCE]
    if math.isnan(x) or pooled_variance == 0:
        return
    floor = max(_RELATIVE_FLOOR * pooled_variance, _SMALLEST_VARIANCE)
    moments = state.moments[feature]
    all_seen = True
    for c in range(len(scores)):
        all_seen &= moments[c, WEIGHT] > 0
        variance = max(moments[c, VARIANCE], floor)
        distance = x - moments[c, MEAN]
        squared = min(distance * distance / variance, _FARTHEST)
        scores[c] = -0.5 * (math.log(math.tau * variance) + squared)
    if not all_seen:
        _fill_with_mixture(moments, priors, scores)


@compiled
def _fill_with_mixture(moments: Floats, priors: Floats, scores: Floats) -> None:
    """Give each class that never saw a feature the other classes' mixture as its log-likelihood.

    The mixture is log(sum(prior * likelihood) / sum(prior)) over those classes. It leaves the
    class's probability at its prior, so the feature neither helps nor hurts it.
    """
    best = -math.inf
    for c in range(len(scores)):
        if moments[c, WEIGHT] > 0 and priors[c] > -math.inf:
            best = max(best, scores[c])
    likelihood = mass = 0.0
    for c in range(len(scores)):
        if moments[c, WEIGHT] > 0 and priors[c] > -math.inf:
            prior = math.exp(priors[c])
            likelihood += prior * math.exp(scores[c] - best)
            mass += prior
    mixture = best + math.log(likelihood / mass) if likelihood > 0 else 0.0
    for c in range(len(scores)):
        if moments[c, WEIGHT] == 0:
            scores[c] = mixture


@inlined
def term_slot(rows: Rows, feature: int, entry: int) -> int:
    """Return the slot of an entry's term, or -1 if the value is missing or the term is unknown."""
    code = rows.codes[entry]
    return rows.term_slots[rows.first_terms[feature] + code] if code >= 0 else -1


@inlined
def words_of(rows: Rows, row: int, feature: int, output: Output) -> slice:
    """Return the slice of `output.words` that belongs to one row's text feature.

    That array leaves out the categories' entries, which come first in `rows.codes`.
    """
    skipped = len(rows.codes) - len(output.words)
    first = rows.starts[feature, row]
    end = rows.starts[feature, row + 1]
    return slice(first - skipped, end - skipped)


@inlined
def _gives_evidence(state: State, slot: int) -> bool:
    """Return whether a term can be scored: it is known, and some class gives it a likelihood.

    With alpha 0, a term without counts would make every class impossible.
    """
    return slot >= 0 and (state.alpha != 0 or total_count(state.terms, slot, 0.0) != 0)


@compiled
def _score_counted(state: State, rows: Rows, row: int, feature: int, scores: Floats) -> None:
    """Write each class's log-likelihood of one row's category, flag or text.

    Each known term adds, as many times as it occurs:

        log((count + alpha) / (class's total + alpha * vocabulary size))
    """
    scores[:] = 0.0
    length = 0.0
    terms = state.terms
    log_alpha = math.log(state.alpha)
    for entry in range(rows.starts[feature, row], rows.starts[feature, row + 1]):
        slot = term_slot(rows, feature, entry)
        if not _gives_evidence(state, slot):
            continue
        length += rows.counts[entry]
        cell, end = block_of(terms, slot)
        for c in range(len(scores)):
            log_count = log_alpha
            if cell < end and terms.owners[cell] == c:
                log_count = math.log(terms.counts[cell] + state.alpha)
                cell += 1
            scores[c] += rows.counts[entry] * log_count
    if length == 0:
        return
    size = state.sizes[feature]
    for c in range(len(scores)):
        total = state.totals[feature, c] + state.alpha * size
        if total > 0:
            scores[c] -= length * math.log(total)
        else:  # 0 / 0, whose limit as alpha shrinks is uniform
            scores[c] = -length * math.log(size)


@compiled
def _score_words(state: State, rows: Rows, row: int, classes: int, output: Output) -> None:
    """Write each word's part of its text's log-likelihood to `output.words`, for explanations.

    A text's words add up to what `_score_counted` gives it.
    """
    for feature in range(state.first_text, len(state.sizes)):
        words = output.words[words_of(rows, row, feature, output)]
        size = state.sizes[feature]
        for word in range(len(words)):
            entry = rows.starts[feature, row] + word
            slot = term_slot(rows, feature, entry)
            if not _gives_evidence(state, slot):
                continue
            for c in range(classes):
                cell = find_cell(state.terms, slot, c)
                count = (state.terms.counts[cell] if cell >= 0 else 0.0) + state.alpha
                total = state.totals[feature, c] + state.alpha * size
                likelihood = math.log(count) - math.log(total) if total > 0 else -math.log(size)
                words[word, c] = rows.counts[entry] * likelihood


@compiled
def _posterior(evidence: Floats, scores: Floats) -> None:
    """Write the class probabilities to zeroed `scores`: the softmax of the summed `evidence`.

    `evidence` has a row of log priors, then a row of log-likelihoods for each feature. If every
    class is impossible, the priors stand.
    """
    classes = len(scores)
    for source in range(len(evidence)):
        # Relative to the best class, so that a vast term which all share swamps no other.
        best = largest(evidence[source, :classes])
        for c in range(classes):
            scores[c] += evidence[source, c] - best if best > -math.inf else best
    if largest(scores) == -math.inf:  # every class is impossible
        for c in range(classes):
            scores[c] = evidence[0, c]
    softmax(scores, classes)


@inlined
def softmax(scores: Floats, classes: int) -> None:
    """Turn the first `classes` scores into probabilities in place: exp(score) / sum(exp(score)).

    At least one score must be finite.
    """
    best = largest(scores[:classes])
    total = 0.0
    for c in range(classes):
        scores[c] = math.exp(scores[c] - best)
        total += scores[c]
    for c in range(classes):
        scores[c] /= total


@inlined
def largest(values: Floats) -> float:
    """Return the largest value, or minus infinity if there is none."""
    best = -math.inf
    for index in range(len(values)):
        best = max(best, values[index])
    return best


@inlined
def learn_row(state: State, rows: Rows, row: int) -> int:
    """Add a labelled row to the counts and moments, and return the index of its class.

    A new class or term gets the next free slot, unless its cap is reached. Such a term is skipped.
    For such a class nothing is learned, and -1 is returned.
    """
    tallies = state.tallies
    label = rows.labels[row]
    weight = rows.weights[row]
    if rows.class_slots[label] < 0:
        if tallies[CLASSES] >= state.max_classes:
            tallies[CAPPED_CLASSES] += 1
            return -1
        rows.class_slots[label] = tallies[CLASSES]
        state.given_priors[tallies[CLASSES]] = rows.given_priors[label]
        tallies[CLASSES] += 1
    c = rows.class_slots[label]
    tallies[VERSION] += 1
    state.class_weights[c] += weight
    for feature in range(len(state.pooled)):
        x = rows.numbers[row, feature]
        if not math.isnan(x):
            _observe(state.moments[feature, c], x, weight)
            _observe(state.pooled[feature], x, weight)
    for feature in range(len(state.sizes)):
        for entry in range(rows.starts[feature, row], rows.starts[feature, row + 1]):
            if rows.codes[entry] < 0:
                continue
            term = rows.first_terms[feature] + rows.codes[entry]
            if rows.term_slots[term] < 0:
                if state.sizes[feature] >= state.caps[feature]:
                    tallies[CAPPED_CATEGORIES if feature < state.first_text else CAPPED_TOKENS] += 1
                    continue
                rows.term_slots[term] = tallies[SLOTS]
                tallies[SLOTS] += 1
                state.sizes[feature] += 1
            count = weight * rows.counts[entry]
            cell = claim_cell(state.terms, rows.term_slots[term], c, len(state.class_weights))
            state.terms.counts[cell] += count
            state.totals[feature, c] += count
    return c  # type: ignore[no-any-return]


@inlined
def _observe(moments: Floats, x: float, weight: float) -> None:
    """Add a weighted value to a running weight, mean and variance, by Welford's method.

    With `old` and `new` the shares of the total weight, so that its scale does not matter:

        variance = old * (variance + new * (x - mean) ** 2)
        mean    += new * (x - mean)
    """
    total = moments[WEIGHT] + weight
    old = moments[WEIGHT] / total
    new = weight / total
    distance = x - moments[MEAN]
    moments[WEIGHT] = total
    # Step from the heavier side, where rounding loses least.
    moments[MEAN] = moments[MEAN] + new * distance if old >= new else x - old * distance
    moments[VARIANCE] = old * (moments[VARIANCE] + new * distance * distance)
