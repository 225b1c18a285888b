"""How well a class's probability ranks its records above the others, whatever the threshold."""

from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import Floats, Indices, Mask
from stream_nb.scoring.class_codes import TRACKED_CLASSES
from stream_nb.scoring.outcomes import Outcomes

# Bins are even in the asinh of the log odds: fine where probabilities usually lie, and still
# telling apart the extreme ones of classic mode. These bounds hold every float between 0 and 1.
BINS = 4096
_LOWEST = -7.4
_HIGHEST = 4.4


class Ranks(NamedTuple):
    """For each level of a class's probability, lowest first: its records, and all records."""

    hits: Indices
    records: Indices

    @classmethod
    def exact(cls, chances: Floats, is_class: Mask) -> "Ranks":
        _, levels, records = np.unique(chances, return_inverse=True, return_counts=True)
        return cls(np.bincount(levels[is_class], minlength=len(records)), records)

    @property
    def average_precision(self) -> float | None:
        hits, said = self.hits[::-1], np.maximum(self.records[::-1].cumsum(), 1)
        return float(hits @ (hits.cumsum() / said) / hits.sum()) if hits.any() else None

    @property
    def roc_auc(self) -> float | None:
        others = self.records - self.hits
        pairs = float(self.hits.sum()) * float(others.sum())
        return float(self.hits @ (others.cumsum() - others / 2) / pairs) if pairs else None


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
        self._records = 0

    def add(self, outcomes: Outcomes) -> None:
        """Records without probabilities are left out."""
        self._records += int(np.count_nonzero(outcomes.marks.confidence))
        names = outcomes.classes[: outcomes.chances.shape[1]]
        for name in names:
            if len(self._rows) < TRACKED_CLASSES:
                self._rows.setdefault(name, len(self._rows))
        if (lacking := len(self._rows) - len(self._counts)) > 0:
            self._counts = np.pad(self._counts, [(0, lacking + 7), (0, 0), (0, 0)])
        rows = np.array([self._rows.get(name, -1) for name in names], np.int64)
        own = outcomes.actual[:, None] == np.arange(len(names))
        counted = (outcomes.chances > 0) & (rows >= 0)
        cells = (2 * rows + own)[counted] * BINS + bins_of(outcomes.chances[counted])
        np.add.at(self._counts.reshape(-1), cells, 1)

    def ranks(self, name: str, support: int) -> Ranks | None:
        """`support` counts the class's records that had probabilities."""
        if name not in self._rows:
            return None
        others, hits = self._counts[self._rows[name]]
        # The rest had the probability 0, as when the model had not met the class.
        records = np.append(self._records - others.sum() - hits.sum(), others + hits)
        return Ranks(np.append(support - hits.sum(), hits), records)


def bins_of(chances: Floats) -> Indices:
    """Return the bin of each probability."""
    with np.errstate(divide="ignore"):
        spread = np.arcsinh(np.log(chances / np.maximum(1 - chances, 0)))
    places = (spread - _LOWEST) * (BINS / (_HIGHEST - _LOWEST))
    return np.asarray(np.clip(places, 0, BINS - 1), np.int64)
