"""Trying word pairs and runs of letters for a text.

Textbook Naive Bayes stands in for the model. It scores each text with the counts of all the others.
"""

from typing import Any

import numpy as np

from stream_nb.model.word_pieces import ExpandedBatch
from stream_nb.offline.autoconfig.screening import saving
from stream_nb.records.batch import Bag, Codes, Floats, Indices
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema
from stream_nb.records.tokens import tokenize
from stream_nb.records.values import MAX_TOKENS

OPTIONS: dict[str, Any] = {"word_pairs": True, "letters": 4}  # in the order of a feature's pieces
_MAX_CHARACTERS = 1_000_000
_MAX_CLASSES = 256
_MIN_TEXTS = 100
_MAX_SCORED = 500_000  # texts times classes
_MAX_CELLS = 20_000_000  # terms, or their entries, times classes
_ALPHA = 0.1
# The model learns how far to trust each kind of piece. Here the best of these weights is taken.
_WEIGHTS = (0.25, 0.5, 1, 2, 4)
# An option must save this share of the loss, and so many standard errors beyond that.
_MIN_SAVING = 0.005
_ERRORS = 1.5


def text_options(values: list[Any], labels: Codes) -> dict[str, Any]:
    """Return the options that help a field of texts. `labels` has each one's class, or -1."""
    common = np.argsort(-np.bincount(labels + 1)[1:], kind="stable")[:_MAX_CLASSES]
    lengths = np.array([len(value) if isinstance(value, str) else 0 for value in values])
    rows = np.flatnonzero((lengths > 0) & np.isin(labels, common))
    rows = rows[:: lengths[rows].sum() // _MAX_CHARACTERS + 1]
    classes = np.unique(labels[rows], return_inverse=True)[1]
    if len(rows) < _MIN_TEXTS or not classes.any():
        return {}
    schema = Schema.parse({"text": {"kind": "multinomial", **OPTIONS}})
    # As lists of words, since the kernel that splits texts is slow to load.
    words = [tokenize(values[row])[:MAX_TOKENS] for row in rows]
    batch, _ = build_batch(schema, len(rows), {"text": words})
    own, *pieces = ExpandedBatch(batch).batch.bags
    sizes = np.bincount(classes)
    entries = max(len(bag.codes) for bag in (own, *pieces))
    step = max(len(rows) * len(sizes) // _MAX_SCORED, entries * len(sizes) // _MAX_CELLS) + 1
    scored = np.arange(0, len(rows), step)
    prior = np.log(sizes).astype(np.float32)

    def best(scores: list[Floats]) -> tuple[Floats, Floats]:
        losses = [_losses(prior + each, classes[scored]) for each in scores]
        at = np.argmin([each.sum() for each in losses])
        return scores[at], losses[at]

    evidence = _evidence(own, classes, scored)
    evidence, losses = best([weight * evidence for weight in (0, *_WEIGHTS)])
    chosen = {}
    for option, bag in zip(OPTIONS, pieces, strict=True):
        more = _evidence(bag, classes, scored)
        mixed = [kept * evidence + weight / 2 * more for kept in (0.5, 1) for weight in _WEIGHTS]
        richer, lower = best(mixed)
        if saving(losses, lower, _ERRORS) > _MIN_SAVING * losses.sum():
            chosen[option] = OPTIONS[option]
            evidence = richer
            losses = lower
    return chosen


def _evidence(bag: Bag, classes: Indices, scored: Indices) -> Floats:
    """Return the scored texts' log-likelihoods as (texts, classes), each left out of the counts.

    They are divided by the root of the text's length, since its terms are far from independent.
    """
    width = classes.max() + 1
    of_entry = np.repeat(classes, np.diff(bag.starts))
    # Only a term that is in another text too can tell anything.
    recurs = np.bincount(bag.codes, minlength=1) > 1
    terms = np.where(recurs, recurs.cumsum(), 0)
    counts = np.zeros((terms.max() + 1, width), np.float32)
    np.add.at(counts, (terms[bag.codes], of_entry), 1)
    totals = counts.sum(axis=0) + 1
    # Counts are smoothed toward the term's share over all classes, as the model's are.
    shares = totals / totals.mean()
    some = bag.take(scored)
    texts = np.repeat(np.arange(len(scored)), np.diff(some.starts))
    known = recurs[some.codes]
    texts = texts[known]
    seen = counts[terms[some.codes[known]]]
    own = np.arange(len(texts)), classes[scored][texts]
    remaining = 1 - np.diff(some.starts)[texts] / totals[own[1]]  # of its class, without the text
    seen[own] = (seen[own] - 1) / remaining
    likelihoods = np.log(seen / shares + np.float32(_ALPHA))
    present, starts, lengths = np.unique(texts, return_index=True, return_counts=True)
    evidence = np.zeros((len(scored), width), np.float32)
    evidence[present] = np.add.reduceat(likelihoods, starts) / np.sqrt(lengths)[:, None]
    return np.asarray(evidence)


def _losses(scores: Floats, classes: Indices) -> Floats:
    """Return each text's log loss, from its scores as (texts, classes)."""
    scores = scores - scores.max(axis=1, keepdims=True)
    return np.asarray(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(scores)), classes])
