"""A quick choice among many features, by what each adds to those chosen before it.

Running the model for each would take minutes. An additive model of binned values stands in: it is
fitted to each half of the rows, and scored by its log loss on the other half.
"""

import numpy as np

from stream_nb.records.batch import Batch, Floats, Indices, Mask

MAX_CHOSEN = 8
# A feature must save this share of the loss, and this many standard errors of that saving.
_MIN_SAVING = 0.005
_MIN_ERRORS = 2.5
# The error is taken over stretches of rows, since one burst of a class is one piece of luck.
_STRETCHES = 20
# Finer towards the ends, where a rare class tends to lie.
_QUANTILES = 1 / (1 + np.exp(-np.linspace(-7, 7, 21)))
_SMOOTHING = 2.0


def screen(batch: Batch, targets: Mask, candidates: list[str]) -> list[str]:
    """Return the candidate features that lower the held-out log loss, by greedy forward selection.

    The best comes first. `targets` is (classes, rows), and tells which rows have each class.
    """
    schema = batch.schema
    bins = {f.name: _binned(batch.numbers[:, at]) for at, f in enumerate(schema.numeric)}
    for at, feature in enumerate(schema.categorical):
        bins[feature.name] = batch.categories[:, at].astype(np.int64) + 1
    given = [name for name in bins if name not in candidates]
    chosen: list[str] = []
    # The first term has one bin for all rows, and so fits each class's base rate.
    fit = _Fit(targets, np.zeros((2, *targets.shape))).adding(np.zeros(len(batch), np.int64))
    stretches = np.arange(len(batch)) * _STRETCHES // len(batch)
    while len(chosen) < MAX_CHOSEN:
        # Fitting these again keeps a near copy of one from passing for news.
        for name in (*given, *given, *chosen):
            fit = min(fit, fit.adding(bins[name]), key=lambda each: each.losses.sum())
        savings = {}
        for name in candidates:
            saved = np.bincount(stretches, fit.losses - fit.adding(bins[name]).losses)
            noise = _MIN_ERRORS * saved.std() * len(saved) ** 0.5
            if name not in chosen and saved.sum() > max(noise, _MIN_SAVING * fit.losses.sum()):
                savings[name] = saved.sum()
        if not savings:
            break
        chosen.append(max(savings, key=savings.__getitem__))
        fit = fit.adding(bins[chosen[-1]])
    return chosen


class _Fit:
    """Two additive models of each class's log odds, each fitted to one half of the rows.

    `losses` has each row's log loss under the model that did not see it.
    """

    def __init__(self, targets: Mask, log_odds: Floats) -> None:
        """Score `log_odds`, which is (halves, classes, rows): what each model says of every row."""
        self._targets = targets
        self._log_odds = log_odds
        self._middle = targets.shape[1] // 2
        unseen = np.hstack([log_odds[1, :, : self._middle], log_odds[0, :, self._middle :]])
        self.losses = np.log1p(np.exp(np.where(targets, -unseen, unseen))).sum(axis=0)

    def adding(self, bins: Indices) -> "_Fit":
        """Return the fit with one more feature, given as each row's bin.

        Each bin gets a term that moves the log odds that the model expects there to those seen.
        """
        log_odds = self._log_odds.copy()
        size = bins.max() + 1
        for half, rows in enumerate((slice(self._middle), slice(self._middle, None))):
            count = np.bincount(bins[rows], minlength=size)
            for own, target in zip(log_odds[half], self._targets, strict=True):
                seen = np.bincount(bins[rows], target[rows], size)
                expected = np.bincount(bins[rows], 1 / (1 + np.exp(-own[rows])), size)
                own += (_log_odds(seen, count) - _log_odds(expected, count))[bins]
        return _Fit(self._targets, log_odds)


def _log_odds(hits: np.ndarray, count: Indices) -> Floats:
    """Return the log odds of `hits` in `count`, smoothed so that a small bin says little."""
    return np.asarray(np.log((hits + _SMOOTHING) / (count - hits + _SMOOTHING)))


def _binned(numbers: Floats) -> Indices:
    """Return each number's quantile bin, counted from 1. Missing numbers get bin 0."""
    known = ~np.isnan(numbers)
    edges = np.unique(np.quantile(numbers[known], _QUANTILES)) if known.any() else np.empty(0)
    return np.where(known, 1 + edges.searchsorted(numbers), 0)
