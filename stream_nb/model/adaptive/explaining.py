"""A row's score taken apart: into terms, and a text's term into its words' shares."""

import math

from stream_nb.kernels.jit import compiled
from stream_nb.kernels.lanes import lane
from stream_nb.model.adaptive.blend import PLAIN, WEIGHED
from stream_nb.model.adaptive.evidence import (
    FARTHEST,
    SOFTNESS,
    TEXTBOOK_FARTHEST,
    lasting_share,
    lent_to_token,
    token_likelihoods,
    token_scale,
    token_smoothing,
)
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.pairs import score_pair, weight_of
from stream_nb.model.adaptive.state import BINS, DIRECT, IN_USE, MEMORIES, Adaptive, Scratch
from stream_nb.model.kernel import VERSION, Output, Rows, State, term_slot, words_of
from stream_nb.records.batch import Floats, Indices


@compiled
def explain(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    shifts: Floats,
    out: Scratch,
    output: Output,
) -> None:
    """All but the curve's term. It overwrites `out.errors` and `out.centred`."""
    numeric, classes, terms = len(state.pooled), len(shifts), output.evidence[row]
    _find_terms(model, shifts, out, terms, output.pairs[row])
    for feature in range(numeric):
        if out.bins[feature] >= 0:
            bin = out.bins[feature] % BINS
            output.ranges[row, feature, 0] = model.edges[feature, bin - 1] if bin else -math.inf
            output.ranges[row, feature, 1] = model.edges[feature, bin]
    for column in range(state.first_text, len(state.sizes)):
        if out.present[(numeric + column) * MEMORIES]:
            words = output.words[words_of(rows, row, column, output)]
            for memory in range(MEMORIES):
                _share_view(state, model, rows, row, column, memory, classes, out, words)
            _share_rest(model, rows, row, column, terms[1 + numeric + column, :classes], words)


@compiled
def _find_terms(
    model: Adaptive, shifts: Floats, out: Scratch, terms: Floats, members: Indices
) -> None:
    """A term for the prior, each feature and each pair."""
    features, pairs = len(out.direct), model.pairs
    for pair in range(pairs.counters[IN_USE]):
        share = model.trust[0] * weight_of(pairs, pair)
        if share > 0 and score_pair(pairs, pair, len(shifts), out):
            members[pair, 0], members[pair, 1] = pairs.members[pair, 0], pairs.members[pair, 1]
            for c in range(len(shifts)):
                terms[2 + features + pair, c] = share * out.pair_scores[c]
    for c in range(len(shifts)):
        terms[0, c] = shifts[c]
        for source in range(features + 1):
            weighed, plain = out.direct[source, c] if source < features else 0.0, 0.0
            for first in range(source * MEMORIES, len(model.weights), (features + 1) * MEMORIES):
                for view in range(first, first + MEMORIES):
                    weighed += model.weights[view] * out.evidence[c, view]
                plain += out.textbook[c, first]
            term = model.blend[WEIGHED] * weighed + model.blend[PLAIN] * plain
            terms[(source + 1) % (features + 1), c] += term


@compiled
def _share_view(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    column: int,
    memory: int,
    classes: int,
    out: Scratch,
    words: Floats,
) -> None:
    """How far a class is behind the view's best is a sum over the words.

    Softening shrinks that sum, so each word's part of it is shrunk by the same factor.
    """
    view, first = (len(state.pooled) + column) * MEMORIES, rows.starts[column, row]
    sums, likelihoods = out.errors, out.centred
    sums[:] = 0
    for word in range(len(words)):
        _score_word(state, model, rows, column, first + word, memory, likelihoods[:classes])
        for c in range(classes):
            sums[c] += likelihoods[c]
    best, highest = 0, -math.inf
    for c in range(classes):
        if model.mass[c, view] > 0 and sums[c] > highest:
            best, highest = c, sums[c]
    factors = sums
    for c in range(classes):
        behind = max(highest - sums[c], 1e-30)
        softened = SOFTNESS * math.log1p(min(behind, FARTHEST) / SOFTNESS)
        term = model.blend[WEIGHED] * model.weights[view + memory] * softened
        if memory == 0:
            term += model.blend[PLAIN] * min(behind, TEXTBOOK_FARTHEST)
        factors[c] = term / behind if model.mass[c, view] > 0 else 0.0
    for word in range(len(words)):
        _score_word(state, model, rows, column, first + word, memory, likelihoods[:classes])
        for c in range(classes):
            words[word, c] += factors[c] * (likelihoods[c] - likelihoods[best])


@compiled
def _score_word(
    state: State, model: Adaptive, rows: Rows, column: int, entry: int, memory: int, scores: Floats
) -> None:
    """What it adds to each class's log-likelihood at one memory."""
    scores[:] = 0
    slot, view = term_slot(rows, column, entry), (len(state.pooled) + column) * MEMORIES
    if slot < 0:
        return
    smoothing, total = token_smoothing(state, model, column, len(scores))
    lent = lent_to_token(state, column, slot, smoothing, total, len(scores))
    age = age_of(model.terms, slot, state.tallies[VERSION])
    for c in range(len(scores)):
        lasting = lasting_share(state, model, slot, c, view, lent, smoothing)
        likelihood = lane(token_likelihoods(model, slot, c, view, age, lasting), memory)
        scores[c] = rows.counts[entry] * likelihood


@compiled
def _share_rest(
    model: Adaptive, rows: Rows, row: int, column: int, terms: Floats, words: Floats
) -> None:
    """Add each word's direct score. What is then left of the term goes to the known words by count.

    That is the views' rounding, or the mixture lent to a class that has never seen this text.
    """
    first, scale = rows.starts[column, row], model.blend[WEIGHED] * token_scale(rows, row, column)
    for c in range(len(terms)):
        left, length = terms[c], 0.0
        for word in range(len(words)):
            slot, times = term_slot(rows, column, first + word), rows.counts[first + word]
            if slot >= 0:
                words[word, c] += model.terms.cells[slot, c, DIRECT] * times * scale
                left, length = left - words[word, c], length + times
        for word in range(len(words)):
            if term_slot(rows, column, first + word) >= 0:
                words[word, c] += left * (rows.counts[first + word] / length)
