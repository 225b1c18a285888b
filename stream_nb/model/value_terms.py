"""A feature's term by value: the words of a text, a category, or a number's range."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.ranges import range_name
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, Codes, Floats, Indices

MOST_WORDS = 10  # of one text, in a prediction
_FOR_INFINITY = 1e300  # since JSON has none

ByFeature = dict[str, dict[str, float]]


def value_terms(batch: Batch, scores: Scores, row: int) -> dict[str, ByFeature]:
    """Return {class: {feature: {value: term}}} for one row of explained scores.

    A value is a word, a category or a number's range, and its term is what it adds to the class's
    score. A missing feature has no values.
    """
    assert scores.contributions is not None
    schema = batch.schema
    features: list[tuple[list[str], Floats]] = []
    for feature in range(len(schema.numeric) + len(schema.categorical)):
        (name,) = _value_names(batch, scores, feature, np.array([row]))
        names = [] if name is None else [name]
        features.append((names, scores.contributions[row, 1 + feature :][: len(names)]))
    vocabularies = batch.terms[len(schema.categorical) :]
    for bag, vocabulary, words in zip(batch.bags, vocabularies, scores.words, strict=True):
        entries = np.arange(bag.starts[row], bag.starts[row + 1])
        _, firsts = np.unique(bag.codes[entries], return_index=True)  # which have repeats' terms
        entries = entries[np.sort(firsts)]
        features.append(([vocabulary[code] for code in bag.codes[entries]], words.terms[entries]))
    return {
        label: {
            feature: dict(zip(names, terms[:, c].tolist(), strict=True))
            for feature, (names, terms) in zip(schema.term_names[1:], features, strict=True)
        }
        for c, label in enumerate(scores.classes)
    }


def leading_values(
    batch: Batch, scores: Scores, rivals: Codes, sources: Indices, leads: Floats
) -> NDArray[np.object_]:
    """Return, for each row, {feature: {value: log odds}} for the predicted class over its rival.

    `sources` holds the numbers of each row's chosen terms, and `leads` their log odds. Only
    features have values. They keep the order of `sources`, words run from the largest lead, and
    values with a lead of 0 are left out.
    """
    schema = batch.schema
    first_text = len(schema.features) - len(schema.text)
    is_feature = (rivals[:, None] >= 0) & (sources > 0) & (sources <= len(schema.features))
    found: NDArray[np.object_] = np.full(sources.shape, None)
    for feature in (np.unique(sources[is_feature]) - 1).tolist():
        rows, places = np.nonzero(is_feature & (sources == 1 + feature))
        if feature >= first_text:
            found[rows, places] = list(
                _leading_words(batch, scores, feature - first_text, rows, rivals)
            )
        else:
            pairs = zip(
                _value_names(batch, scores, feature, rows),
                leads[rows, places].tolist(),
                strict=True,
            )
            found[rows, places] = [{name: lead} if name and lead else None for name, lead in pairs]
    by_row = [
        {schema.term_names[n]: values for n, values in zip(*row, strict=True) if values}
        for row in zip(sources.tolist(), found.tolist(), strict=True)
    ]
    return np.array(by_row, object)


def leads_between(terms: Floats, rival_terms: Floats) -> Floats:
    """Return `terms - rival_terms`, the log odds of one class over another, as finite numbers."""
    with np.errstate(invalid="ignore"):  # a source may rule out both classes
        leads = terms - rival_terms
    return np.nan_to_num(leads, posinf=_FOR_INFINITY, neginf=-_FOR_INFINITY)


def _value_names(batch: Batch, scores: Scores, feature: int, rows: Indices) -> list[str | None]:
    """Return a feature's category, or its number's range, in these rows; None where missing."""
    column = feature - len(batch.schema.numeric)
    if column >= 0:
        codes = batch.categories[rows, column].tolist()
        return [None if code < 0 else batch.terms[column][code] for code in codes]
    assert scores.ranges is not None
    bins = scores.ranges[rows, feature].tolist()
    numbers = batch.numbers[rows, feature].tolist()
    return [
        None if math.isnan(x) else range_name(low, high, x)
        for (low, high), x in zip(bins, numbers, strict=True)
    ]


def _leading_words(
    batch: Batch, scores: Scores, text: int, rows: Indices, rivals: Codes
) -> Iterator[dict[str, Any]]:
    """Yield, for each row, the words of a text that most move the prediction against its rival.

    Each is a dict of up to MOST_WORDS words and their log odds, the largest in size first.
    """
    bag = batch.bags[text].take(rows)
    terms = scores.words[text].take(rows).terms
    vocabulary = batch.terms[len(batch.schema.categorical) + text]
    owners = np.repeat(rows, np.diff(bag.starts))
    entries = np.arange(len(terms))
    leads = leads_between(terms[entries, scores.predicted[owners]], terms[entries, rivals[owners]])
    order = np.lexsort((-np.abs(leads), owners))
    ranked = list(zip(bag.codes[order].tolist(), leads[order].tolist(), strict=True))
    ends = np.minimum(bag.starts[1:], bag.starts[:-1] + MOST_WORDS)
    for start, end in zip(bag.starts[:-1].tolist(), ends.tolist(), strict=True):
        yield {vocabulary[code]: lead for code, lead in ranked[start:end] if lead}
