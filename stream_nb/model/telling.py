"""Each class's most telling words, categories and ranges, from the counts that never fade."""

from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from stream_nb.model.ranges import named_edge, range_name
from stream_nb.model.statistics import Statistics
from stream_nb.model.term_table import dense, term_counts
from stream_nb.records.batch import Codes, Floats, Indices
from stream_nb.records.schema import LETTERS

MOST_VALUES = 10  # of one class
_FEWEST = 10  # sightings in the class
_DOUBT = 3.0  # standard errors
_NEGLIGIBLE = 0.01  # standard deviations: an edge that near 0 only parts what has faded away
_SMALLEST_DECIMAL = 1e-4  # that is written without an exponent; no larger edge is negligible
_NEXT_TO_ZERO = 1e-299  # the edge that sets 0 apart from the negative numbers lies within this


class TellingValue(TypedDict):
    """A word, category or range that raises the odds of one class."""

    feature: str
    value: str
    count: float  # its weight in the class
    share: float  # of its weight in all classes
    log_odds: float  # by how much it raises the class's odds, at the least
    estimated: bool  # whether the count is a guess, which can be far off


class CountedRows(NamedTuple):
    """Labelled rows in which ranges are counted, since a model only estimates a split bin."""

    numbers: dict[str, Floats]  # by feature
    labels: Codes  # into the model's classes
    weights: Floats
    complete: bool  # False for a sample


class _Values(NamedTuple):
    """One feature's values, with their weight in each class."""

    feature: str
    names: list[str]
    counts: Floats  # (values, classes)
    totals: Floats  # (classes,), also of values too rare to be listed
    estimated: bool


def telling_values(
    learned: Statistics, rows: CountedRows | None = None
) -> dict[str, list[TellingValue]]:
    """Return each class's most telling values, the best first. Classic mode has no ranges."""
    found: dict[str, list[TellingValue]] = {name: [] for name in learned.classes}
    if len(found) < 2:
        return found
    # Doubt depends on the number of records, whatever the scale of their weights.
    unit = learned.class_weights.sum() / learned.version
    for feature, names, counts, totals, estimated in _counted_values(learned, rows, unit):
        seen = counts.sum(axis=1)
        for c, values in enumerate(found.values()):
            if not 0 < totals[c] < totals.sum():
                continue
            usual = totals[c] / totals.sum()
            terms, gains = _surest_gains(counts[:, c] / unit, seen / unit, usual)
            values += (
                TellingValue(
                    feature=feature,
                    value=names[term],
                    count=counts.item(term, c),
                    share=counts.item(term, c) / seen.item(term),
                    log_odds=gain,
                    estimated=estimated,
                )
                for term, gain in zip(terms.tolist(), gains.tolist(), strict=True)
            )
    return {
        name: sorted(values, key=lambda value: -value["log_odds"])[:MOST_VALUES]
        for name, values in found.items()
    }


def _surest_gains(inside: Floats, seen: Floats, usual: float) -> tuple[Indices, Floats]:
    """Return the values whose share in a class is surely above `usual`, and their log odds.

    "Surely" is by Wilson's lower bound, so that a value that was seldom seen ranks low.
    """
    terms = np.flatnonzero(inside.round(6) >= _FEWEST)
    inside = inside[terms]
    outside = seen[terms] - inside
    margin = _DOUBT * np.sqrt(inside * outside / seen[terms] + _DOUBT**2 / 4)
    odds = (inside + _DOUBT**2 / 2 - margin) / (outside + _DOUBT**2 / 2 + margin)
    gains = np.log(odds) - np.log(usual) + np.log1p(-usual)
    order = np.argsort(-gains, kind="stable")[: min(MOST_VALUES, int((gains > 0).sum()))]
    return terms[order], gains[order]


def _counted_values(
    learned: Statistics, rows: CountedRows | None, unit: float
) -> Iterator[_Values]:
    """Yield each feature's words, categories or ranges with counts. A record weighs `unit`."""
    for feature, counted in learned.counted.items():
        is_runs = feature.endswith(LETTERS) and feature.removesuffix(LETTERS) in learned.counted
        if not is_runs:  # they mean nothing to a reader
            table = counted.table
            classes = len(learned.classes)
            seen = term_counts(table, np.arange(len(counted.terms)))
            common = np.flatnonzero(seen / unit > _FEWEST - 1)
            names = [counted.terms[slot] for slot in common.tolist()]
            counts = dense(table, table.counts, common, classes)
            yield _Values(feature, names, counts, counted.totals, estimated=False)
    for feature in learned.gaussian if learned.adaptive else ():
        edges, counts = _ranges(learned, feature)
        if not edges:
            continue
        names = list(map(range_name, [-np.inf, *edges], [*edges, np.inf]))
        if rows:
            counts = _recounted(rows, feature, edges, len(learned.classes))
        yield _Values(
            feature, names, counts, counts.sum(axis=0), estimated=not (rows and rows.complete)
        )


def _ranges(learned: Statistics, feature: str) -> tuple[list[float], Floats]:
    """Return a number's inner edges as their names have them, and the model's counts between.

    Bins that a reader could not tell apart are merged: those that round alike, or are nearly 0.
    """
    arrays = learned.adaptive[feature]
    stored = np.frombuffer(arrays["edges"], "<f8")
    counts = np.frombuffer(arrays["bin_counts"], "<f8").reshape(len(stored), -1)
    inner = stored[: np.isinf(stored).argmax()].tolist()
    _, _, variance = learned.gaussian[feature].pooled
    negligible = min(_NEGLIGIBLE * variance**0.5, _SMALLEST_DECIMAL)
    edges: list[float] = []
    first_bins = [0]
    for at, edge in enumerate(inner):
        named = named_edge(edge)
        if named not in edges and not _NEXT_TO_ZERO < abs(edge) < negligible:
            edges.append(named)
            first_bins.append(at + 1)
    return edges, np.add.reduceat(counts[: len(inner) + 1], first_bins)


def _recounted(rows: CountedRows, feature: str, edges: list[float], classes: int) -> Floats:
    """Return the weight of the rows in each range of a number, by class."""
    values = rows.numbers[feature]
    present = ~np.isnan(values)
    counts = np.zeros((len(edges) + 1, classes))
    bins = np.searchsorted(edges, values[present])
    np.add.at(counts, (bins, rows.labels[present]), rows.weights[present])
    return counts
