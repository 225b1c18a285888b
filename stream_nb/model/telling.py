"""Each class's most telling words, categories and ranges, from the counts that never fade."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np

from stream_nb.model.ranges import range_name
from stream_nb.model.statistics import Statistics
from stream_nb.records.batch import Floats, Indices

MOST_VALUES = 10  # of one class
_FEWEST = 5  # sightings in the class
_DOUBT = 3.0  # standard errors


class TellingValue(TypedDict):
    feature: str
    value: str
    count: float  # its weight in the class
    share: float  # of its weight in all classes
    log_odds: float  # by how much it raises the class's odds, at the least


def telling_values(learned: Statistics) -> dict[str, list[TellingValue]]:
    """By class, the most telling first. Classic mode has no ranges."""
    found: dict[str, list[TellingValue]] = {name: [] for name in learned.classes}
    if len(found) < 2:
        return found
    # Doubt depends on the number of records, whatever the scale of their weights.
    unit = learned.class_weights.sum() / learned.version
    for feature, names, counts in _counted_values(learned):
        seen, totals = counts.sum(axis=1), counts.sum(axis=0)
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
                )
                for term, gain in zip(terms.tolist(), gains.tolist(), strict=True)
            )
    return {
        name: sorted(values, key=lambda value: -value["log_odds"])[:MOST_VALUES]
        for name, values in found.items()
    }


def _surest_gains(inside: Floats, seen: Floats, usual: float) -> tuple[Indices, Floats]:
    """The values whose share in a class is surely above `usual`, by Wilson's lower bound."""
    terms = np.flatnonzero(inside.round(6) >= _FEWEST)
    inside, outside = inside[terms], seen[terms] - inside[terms]
    margin = _DOUBT * np.sqrt(inside * outside / seen[terms] + _DOUBT**2 / 4)
    odds = (inside + _DOUBT**2 / 2 - margin) / (outside + _DOUBT**2 / 2 + margin)
    gains = np.log(odds) - np.log(usual) + np.log1p(-usual)
    order = np.argsort(-gains, kind="stable")[: min(MOST_VALUES, int((gains > 0).sum()))]
    return terms[order], gains[order]


def _counted_values(learned: Statistics) -> Iterator[tuple[str, list[str], Floats]]:
    """Each feature's name, its values' names, and their counts by class."""
    for feature, counted in learned.counted.items():
        yield feature, counted.terms, counted.counts
    for feature in learned.gaussian if learned.adaptive else ():
        arrays = learned.adaptive[feature]
        edges = np.frombuffer(arrays["edges"], "<f8")
        counts = np.frombuffer(arrays["bin_counts"], "<f8").reshape(len(edges), -1)
        if inner := edges[: np.isinf(edges).argmax()].tolist():
            names = list(map(range_name, [-np.inf, *inner], [*inner, np.inf]))
            yield feature, names, counts[: len(names)]
