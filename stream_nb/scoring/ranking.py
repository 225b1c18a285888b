"""How well a class's probability ranks its records above the others, whatever the threshold."""

from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Floats, Indices, Mask
from stream_nb.scoring.class_codes import RARE, TRACKED_CLASSES
from stream_nb.scoring.outcomes import Outcomes

# Bins are even in the asinh of the log odds: fine where probabilities usually lie, and still
# telling apart the extreme ones of classic mode. These bounds hold every float between 0 and 1.
BINS = 4096
_LOWEST = -7.4
_HIGHEST = 4.4
_SPARE_ROWS = 7  # so that not every new class copies all the histograms


class Ranks(NamedTuple):
    """For each level of a class's probability, lowest first: its records, and all records."""

    hits: Indices
    records: Indices

    @classmethod
    def of_bins(cls, own: Indices, rest: Indices, support: int, informed: int) -> "Ranks":
        """Complete a histogram of `informed` records, `support` of them the class's.

        Those in no bin had the probability 0, as when the model had not met the class.
        """
        own_zeros = max(support - int(own.sum()), 0)
        zeros = max(informed - int(own.sum() + rest.sum()), own_zeros)
        return cls(np.append(own_zeros, own), np.append(zeros, own + rest))

    @property
    def average_precision(self) -> float | None:
        """The mean, over the class's records, of the precision at each one's own probability."""
        hits = self.hits[::-1]
        flagged = np.maximum(self.records[::-1].cumsum(), 1)
        return float(hits @ (hits.cumsum() / flagged) / hits.sum()) if hits.any() else None

    @property
    def roc_auc(self) -> float | None:
        """The chance that one of the class's records ranks above another record. A tie is half."""
        others = self.records - self.hits
        pairs = float(self.hits.sum()) * float(others.sum())
        return float(self.hits @ (others.cumsum() - others / 2) / pairs) if pairs else None


def average_precision(chances: Floats, is_class: Mask) -> float:
    """Return the exact average precision, without bins, of a class that has some record."""
    own = np.sort(chances[is_class])
    hits = len(own) - own.searchsorted(own)
    flagged = len(chances) - np.sort(chances).searchsorted(own)
    return float((hits / flagged).mean())


class Histogram(NamedTuple):
    """Records by the bin of one class's probability. Empty bins and zeros are left out."""

    own: dict[int, int]  # the class's records
    rest: dict[int, int]

    @classmethod
    def of(cls, chances: Floats, is_class: Mask) -> "Histogram":
        counted = chances > 0
        cells = is_class[counted] * BINS + bins_of(chances[counted])
        rest, own = np.bincount(cells, minlength=2 * BINS).reshape(2, BINS)
        return cls(_filled(own), _filled(rest))


def _filled(counts: Indices) -> dict[int, int]:
    bins = np.flatnonzero(counts)
    return dict(zip(bins.tolist(), counts[bins].tolist(), strict=True))


class Ranking:
    """A histogram for each of the first classes that the model has had."""

    def __init__(self) -> None:
        self._rows: dict[str, int] = {}
        self._counts = np.zeros((0, 2, BINS), np.int64)  # other records, then the class's own

    def add(self, outcomes: Outcomes) -> None:
        """Count each outcome in the histograms of every class that had a probability."""
        names = outcomes.classes[: outcomes.chances.shape[1]]
        if len(self._rows.keys() | names) > len(self._counts):
            self._drop_retired(set(names))
        for name in names:
            if len(self._rows) < TRACKED_CLASSES:
                self._rows.setdefault(name, len(self._rows))
        lacking = len(self._rows) - len(self._counts)
        if lacking > 0:
            self._counts = np.pad(self._counts, [(0, lacking + _SPARE_ROWS), (0, 0), (0, 0)])
        rows = np.array([self._rows.get(name, -1) for name in names], np.int64)
        own = outcomes.actual[:, None] == np.arange(len(names))
        counted = (outcomes.chances > 0) & (rows >= 0)
        cells = (2 * rows + own)[counted] * BINS + bins_of(outcomes.chances[counted])
        np.add.at(self._counts.reshape(-1), cells, 1)

    def _drop_retired(self, known: set[str]) -> None:
        """Free the histograms of the junk classes that the model has retired."""
        kept = {
            name: row
            for name, row in self._rows.items()
            if name in known or self._counts[row, 1].sum() > RARE
        }
        if len(kept) < len(self._rows):
            self._counts = self._counts[list(kept.values())]
            self._rows = {name: row for row, name in enumerate(kept)}

    def counts(self, name: str) -> Indices | None:
        """Return a class's two histograms: of the other records, and of its own."""
        return self._counts[self._rows[name]] if name in self._rows else None

    def histogram(self, name: str) -> Histogram | None:
        counts = self.counts(name)
        return None if counts is None else Histogram(_filled(counts[1]), _filled(counts[0]))


def bins_of(chances: Floats) -> Indices:
    """Return the bin of each probability."""
    with np.errstate(divide="ignore"):
        spread = np.arcsinh(np.log(chances / np.maximum(1 - chances, 0)))
    places = (spread - _LOWEST) * (BINS / (_HIGHEST - _LOWEST))
    return np.asarray(np.clip(places, 0, BINS - 1), np.int64)
