"""A row's score taken apart: into terms, and a text's term into its words' shares."""

import math

from stream_nb.kernels.jit import compiled
from stream_nb.kernels.lanes import doubles, lane, quad
from stream_nb.model.adaptive.blend import PLAIN, WEIGHED
from stream_nb.model.adaptive.evidence import FARTHEST, SOFTNESS, TEXTBOOK_FARTHEST
from stream_nb.model.adaptive.fading import age_of
from stream_nb.model.adaptive.pairs import score_pair, weight_of
from stream_nb.model.adaptive.state import (
    BINS,
    DIRECT,
    IN_USE,
    MEMORIES,
    TINY_SINGLE,
    TRUST,
    Adaptive,
    Scratch,
)
from stream_nb.model.adaptive.text import (
    faded_shares,
    lift,
    log_floor,
    token_pseudo_count,
    token_scale,
    token_smoothing,
)
from stream_nb.model.kernel import VERSION, Output, Rows, State, term_slot, words_of
from stream_nb.model.term_cells import block_of, find_cell
from stream_nb.records.batch import Floats, Indices


@compiled
def explain(
    state: State,
    model: Adaptive,
    rows: Rows,
    row: int,
    shifts: Floats,
    scratch: Scratch,
    output: Output,
) -> None:
    """Write a row's explanation: its score's terms, its numbers' bins, and its words' shares.

    `shifts` is what given priors add to each class. The caller adds the calibration's term. This
    overwrites `scratch.errors` and `scratch.centred`.
    """
    numeric = len(state.pooled)
    classes = len(shifts)
    terms = output.evidence[row]
    _find_terms(model, shifts, scratch, terms, output.pairs[row])
    for feature in range(numeric):
        if scratch.bins[feature] >= 0:
            bin = scratch.bins[feature] % BINS
            output.ranges[row, feature, 0] = model.edges[feature, bin - 1] if bin else -math.inf
            output.ranges[row, feature, 1] = model.edges[feature, bin]
    for column in range(state.first_text, len(state.sizes)):
        if scratch.present[(numeric + column) * MEMORIES]:
            words = output.words[words_of(rows, row, column, output)]
            for memory in range(MEMORIES):
                _share_view(state, model, rows, row, column, memory, classes, scratch, words)
            _share_rest(
                state, model, rows, row, column, terms[1 + numeric + column, :classes], words
            )


@compiled
def _find_terms(
    model: Adaptive, shifts: Floats, scratch: Scratch, terms: Floats, members: Indices
) -> None:
    """Write what the prior, each feature and each pair add to each class's score.

    `terms` is (terms, classes), in the order: prior, features, calibration, pairs. `members` gets
    the two features of each pair that counts for this row.
    """
    features = len(scratch.direct)
    pairs = model.pairs
    for pair in range(pairs.counters[IN_USE]):
        share = model.trust[TRUST] * weight_of(pairs, pair)
        if share > 0 and score_pair(pairs, pair, len(shifts), scratch):
            members[pair, 0] = pairs.members[pair, 0]
            members[pair, 1] = pairs.members[pair, 1]
            for c in range(len(shifts)):
                terms[2 + features + pair, c] = share * scratch.pair_scores[c]
    for c in range(len(shifts)):
        terms[0, c] = shifts[c]
        for source in range(features + 1):
            weighed = scratch.direct[source, c] if source < features else 0.0
            plain = 0.0
            # The source's counted views, and those of its bell curve if it is a number.
            for first in range(source * MEMORIES, len(model.weights), (features + 1) * MEMORIES):
                for view in range(first, first + MEMORIES):
                    weighed += model.weights[view] * scratch.evidence[c, view]
                plain += scratch.textbook[c, first]
            term = model.blend[WEIGHED] * weighed + model.blend[PLAIN] * plain
            # The prior is the last counted source, but the first term.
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
    scratch: Scratch,
    words: Floats,
) -> None:
    """Divide one view's part of a text's term among the text's words, and add it to `words`.

    The gap between a class and the view's best class is a sum over the words. Softening shrinks
    that sum, so each word's part of it is shrunk by the same factor.
    """
    view = (len(state.pooled) + column) * MEMORIES
    first = rows.starts[column, row]
    sums = scratch.errors
    likelihoods = scratch.centred
    sums[:] = 0
    for word in range(len(words)):
        _score_word(state, model, rows, column, first + word, memory, likelihoods[:classes])
        for c in range(classes):
            sums[c] += likelihoods[c]
    best = 0
    highest = -math.inf
    for c in range(classes):
        if model.mass[c, view] > 0 and sums[c] > highest:
            best = c
            highest = sums[c]
    factors = sums
    for c in range(classes):
        behind = max(highest - sums[c], TINY_SINGLE)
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
    """Write what one word, with its repeats, adds to each class's log-likelihood at one memory."""
    scores[:] = 0
    slot = term_slot(rows, column, entry)
    view = (len(state.pooled) + column) * MEMORIES
    if slot < 0:
        return
    smoothing, total = token_smoothing(state, model, column, len(scores))
    pseudo_count = token_pseudo_count(state, column, slot, smoothing, total)
    age = age_of(state.terms.touched, slot, state.tallies[VERSION])
    for c in range(len(scores)):
        scores[c] = rows.counts[entry] * lane(log_floor(model, c, view, smoothing), memory)
    start, end = block_of(state.terms, slot)
    for cell in range(start, end):
        c = state.terms.owners[cell]
        faded = doubles(quad(state.terms.memories, (cell, 0))) * faded_shares(age)
        own = lift(state.terms.counts[cell], faded, pseudo_count, model.mass[c, view] + smoothing)
        scores[c] += rows.counts[entry] * math.log(lane(own, memory))


@compiled
def _share_rest(
    state: State, model: Adaptive, rows: Rows, row: int, column: int, terms: Floats, words: Floats
) -> None:
    """Add each word's direct score to `words`, and make the words add up to the text's `terms`.

    What is left of a term goes to the known words by their counts. That is the views' rounding, or
    the mixture given to a class that has never seen this text feature.
    """
    first = rows.starts[column, row]
    scale = model.blend[WEIGHED] * token_scale(rows, row, column)
    for c in range(len(terms)):
        left = terms[c]
        length = 0.0
        for word in range(len(words)):
            slot = term_slot(rows, column, first + word)
            times = rows.counts[first + word]
            if slot >= 0:
                cell = find_cell(state.terms, slot, c)
                if cell >= 0:
                    words[word, c] += state.terms.memories[cell, DIRECT] * times * scale
                left -= words[word, c]
                length += times
        for word in range(len(words)):
            if term_slot(rows, column, first + word) >= 0:
                words[word, c] += left * (rows.counts[first + word] / length)
