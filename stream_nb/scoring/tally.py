"""The confusion tally: all the counts that a verdict needs, in a form that adds up.

    whole = sum(tallies_of_each_worker, Tally())
    whole.labelled, whole.accuracy, whole.answered, whole.ranks("fraud")

A `Scorekeeper` (scorekeeper.py) makes tallies from outcomes, and a `Judge` (judge.py) reads them.
A tally is a msgspec struct of plain dicts, so it can be sent as JSON or MessagePack.
"""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from stream_nb.scoring.names import NO_PREDICTION
from stream_nb.scoring.ranking import Histogram, Ranks

_Key = TypeVar("_Key")


class BaselineCounts(Struct, frozen=True, array_like=True):
    """How a baseline did beside the model, on the same labels."""

    right: int = 0
    only_model_right: int = 0


class Tally(Struct, frozen=True):
    """Counts of labelled predictions. Classes go by `class_key`, and empty cells are left out.

    Nothing changes a tally once it is made, so any thread may read one.
    """

    # By the actual class, then the predicted one, which may be NO_PREDICTION.
    confusion: dict[str, dict[str, int]] = {}
    # Right predictions by class. The diagonal would not do, since classes may share OTHER_CLASSES.
    hits: dict[str, int] = {}
    informed: dict[str, int] = {}  # by class: the labels whose predictions had probabilities
    baselines: dict[str, BaselineCounts] = {}  # "majority", and where it is fair, "no_change"
    histograms: dict[str, Histogram] = {}  # of the probabilities of each class that is ranked

    def __add__(self, other: "Tally") -> "Tally":
        confusion = dict(self.confusion)
        for actual, row in other.confusion.items():
            confusion[actual] = _added(confusion.get(actual, {}), row)
        baselines = dict(self.baselines)
        for name, theirs in other.baselines.items():
            ours = baselines.get(name, BaselineCounts())
            baselines[name] = BaselineCounts(
                ours.right + theirs.right, ours.only_model_right + theirs.only_model_right
            )
        histograms = dict(self.histograms)
        for name, added in other.histograms.items():
            old = histograms.get(name, Histogram({}, {}))
            histograms[name] = Histogram(_added(old.own, added.own), _added(old.rest, added.rest))
        hits = _added(self.hits, other.hits)
        return Tally(confusion, hits, _added(self.informed, other.informed), baselines, histograms)

    def renamed(self, keys: Mapping[str, str]) -> "Tally":
        """Return the tally with these classes under new keys. No two may get the same."""

        def rekeyed(table: Mapping[str, Any]) -> dict[str, Any]:
            return {keys.get(key, key): value for key, value in table.items()}

        confusion = rekeyed({actual: rekeyed(row) for actual, row in self.confusion.items()})
        hits = rekeyed(self.hits)
        return Tally(
            confusion, hits, rekeyed(self.informed), self.baselines, rekeyed(self.histograms)
        )

    def cells(self) -> Iterator[tuple[str, str, int]]:
        """Yield each actual class, predicted class and count."""
        for actual, row in self.confusion.items():
            for predicted, count in row.items():
                yield actual, predicted, count

    @property
    def supports(self) -> Counter[str]:
        """The number of labels of each class."""
        return Counter({actual: sum(row.values()) for actual, row in self.confusion.items()})

    @property
    def answered_supports(self) -> Counter[str]:
        """The number of labels of each class whose record got a prediction."""
        unanswered = {actual: row.get(NO_PREDICTION, 0) for actual, row in self.confusion.items()}
        return self.supports - Counter(unanswered)

    @property
    def predictions(self) -> Counter[str]:
        """How often each class was predicted, and NO_PREDICTION."""
        predictions = Counter[str]()
        for row in self.confusion.values():
            predictions.update(row)
        return predictions

    @property
    def labelled(self) -> int:
        return self.supports.total()

    @property
    def answered(self) -> int:
        """The number of labels whose record got a prediction."""
        return self.answered_supports.total()

    @property
    def right(self) -> int:
        return sum(self.hits.values())

    @property
    def accuracy(self) -> float | None:
        """The share of labels that were predicted. No prediction counts as wrong."""
        return self.right / self.labelled if self.confusion else None

    @property
    def answered_accuracy(self) -> float | None:
        answered = self.answered
        return self.right / answered if answered else None

    def ranks(self, name: str) -> Ranks | None:
        """Return how a class's probability ranked its records, or None if it was not ranked."""
        if name not in self.histograms:
            return None
        own, rest = self.histograms[name]
        bins = sorted({*own, *rest})
        return Ranks.of_bins(
            np.array([own.get(at, 0) for at in bins], np.int64),
            np.array([rest.get(at, 0) for at in bins], np.int64),
            self.informed.get(name, 0),
            sum(self.informed.values()),
        )


def _added(first: Mapping[_Key, int], second: Mapping[_Key, int]) -> dict[_Key, int]:
    total = dict(first)
    for key, count in second.items():
        total[key] = total.get(key, 0) + count
    return total
