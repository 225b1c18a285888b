"""A quick stand-in for the model, which tells what a feature adds to the others.

Running the model for each of hundreds of features would take minutes. The stand-in is an additive
model of binned values. It is fitted to each half of the rows, and scored on the other half.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.batch import Batch, Floats, Indices, Mask

Bins = NDArray[np.integer[Any]]  # each row's bin of one feature
_Table = NDArray[np.float32]

# An error is taken over stretches of rows, since one burst of a class is one piece of luck.
_STRETCHES = 20
# Even, and finer towards the ends, where a rare class tends to lie.
_TAIL = np.array([0.001, 0.002, 0.004, 0.008, 0.016, 0.032])
_QUANTILES = np.concatenate([_TAIL, np.arange(1, 16) / 16, 1 - _TAIL])
_SMOOTHING = 2.0


def saving(before: Floats, after: Floats, errors: float = 0) -> float:
    """Return how much lower the rows' losses are `after`, less so many standard errors."""
    saved = np.add.reduceat(before - after, _stretches(len(before)), dtype=np.float64)
    return float(saved.sum() - errors * saved.std() * len(saved) ** 0.5)


def interleaved(rows: Indices) -> Indices:
    """Reorder rows so that each half has every other stretch."""
    stretches = np.arange(len(rows)) * _STRETCHES // max(len(rows), 1)
    return rows[np.argsort(stretches % 2, kind="stable")]


def binned(batch: Batch, rows: Indices) -> dict[str, Bins]:
    """Return these rows' bins of each feature but texts. Missing values get bin 0."""
    bins: dict[str, Bins] = {}
    for feature, numbers in zip(batch.schema.numeric, batch.numbers[rows].T, strict=True):
        known = ~np.isnan(numbers)
        some = numbers[known][:: len(numbers) // 20_000 + 1]
        edges = np.unique(np.quantile(some, _QUANTILES)) if len(some) else some
        bins[feature.name] = np.where(known, 1 + edges.searchsorted(numbers), 0).astype(np.uint8)
    for feature, codes in zip(batch.schema.categorical, batch.categories[rows].T, strict=True):
        bins[feature.name] = codes + 1
    return bins


@dataclass(frozen=True)
class Fit:
    """Two additive models of each class's log odds, each fitted to one half of the rows."""

    targets: Mask  # (classes, rows): which rows have each class
    log_odds: _Table  # (halves, classes, rows): what each model says of every row
    # Each feature's bins, and its terms as (halves, classes, bins).
    features: dict[str, tuple[Bins, _Table]]

    @classmethod
    def of_base_rates(cls, targets: Mask) -> Self:
        """Return the fit without features."""
        rates = _log_odds(targets.sum(axis=1, keepdims=True), np.array(targets.shape[1]))
        return cls.centred(targets, np.broadcast_to(rates, (2, *targets.shape)), {})

    @classmethod
    def centred(
        cls, targets: Mask, log_odds: NDArray[Any], features: dict[str, tuple[Bins, _Table]]
    ) -> Self:
        """Return the fit, shifted to each stretch's base rate, as the model follows that too."""
        starts = _stretches(targets.shape[1])
        count = np.diff(starts, append=targets.shape[1])
        seen = np.add.reduceat(targets, starts, axis=-1, dtype=np.int32)
        expected = np.add.reduceat(1 / (1 + np.exp(-log_odds)), starts, axis=-1)
        shifts = (_log_odds(seen, count) - _log_odds(expected, count)).astype(np.float32)
        return cls(targets, log_odds.astype(np.float32) + shifts.repeat(count, axis=-1), features)

    @cached_property
    def losses(self) -> Floats:
        """Each row's log loss under the model that did not see it."""
        first, second = self._halves
        unseen = np.hstack([self.log_odds[1, :, first], self.log_odds[0, :, second]])
        against = unseen * (1 - 2 * self.targets.view(np.int8))
        return np.asarray(np.log1p(np.exp(against)).sum(axis=0))

    def adding(self, name: str, bins: Bins) -> "Fit":
        """Return the fit with one more feature, or with one that it has fitted further.

        Each bin gets a term that moves the log odds that the model expects there to those seen.
        """
        places = bins.astype(np.int64)
        size = places.max() + 1
        terms = np.empty((2, len(self.targets), size), np.float32)
        for half, rows in enumerate(self._halves):
            count = np.bincount(places[rows], minlength=size)
            for at, target in enumerate(self.targets):
                seen = np.bincount(places[rows][target[rows]], minlength=size)
                expected = np.bincount(places[rows], self._chances[half][at], size)
                terms[half, at] = _log_odds(seen, count) - _log_odds(expected, count)
        whole = terms + self.features[name][1] if name in self.features else terms
        log_odds = self.log_odds + terms.take(places, axis=2)
        return self.centred(self.targets, log_odds, self.features | {name: (bins, whole)})

    def without(self, name: str) -> "Fit":
        """Return the fit less one feature's terms, if it has any."""
        if name not in self.features:
            return self
        others = dict(self.features)
        bins, terms = others.pop(name)
        return self.centred(self.targets, self.log_odds - terms.take(bins, axis=2), others)

    def improved(self, features: dict[str, Bins]) -> "Fit":
        """Return the fit with each of these features added in turn, if it lowers the loss."""
        fit = self
        for name, bins in features.items():
            further = fit.adding(name, bins)
            if saving(fit.losses, further.losses) > 0:
                fit = further
        return fit

    @property
    def _halves(self) -> tuple[slice, slice]:
        middle = self.targets.shape[1] // 2
        return slice(middle), slice(middle, None)

    @cached_property
    def _chances(self) -> list[Floats]:
        """For each half, the probabilities that its own model gives its rows."""
        own = (self.log_odds[half, :, rows] for half, rows in enumerate(self._halves))
        return [1 / (1 + np.exp(-each, dtype=np.float64)) for each in own]


def _stretches(rows: int) -> Indices:
    """Return the first row of each stretch."""
    return np.unique(np.arange(_STRETCHES) * rows // _STRETCHES)


def _log_odds(hits: NDArray[Any], count: NDArray[Any]) -> Floats:
    """Return the log odds of `hits` in `count`, smoothed so that a small bin says little."""
    return np.asarray(np.log((hits + _SMOOTHING) / (count - hits + _SMOOTHING)))
