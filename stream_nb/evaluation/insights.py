"""What only the report shows: precision against recall, and the most telling features."""

import numpy as np

from stream_nb.evaluation.results import Curve
from stream_nb.evaluation.verdicts import Verdicts
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, concatenate

# Finer near 0 and 1, where a rare class's trade-off lies.
_TAIL = np.array([1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3])
THRESHOLDS = np.concatenate([[0], _TAIL, np.arange(1, 100) / 100, 1 - _TAIL[::-1]])
_MAX_CURVES = 20
_RECENT_ROWS = 2000
_MAX_CONTRIBUTIONS = 2**23


class Insights:
    def __init__(self) -> None:
        self._histograms = np.zeros((0, 2, len(THRESHOLDS)), np.int64)  # class, is it, chance
        self._labelled = 0
        self._recent: list[Batch] = []

    def add(self, batch: Batch, scores: Scores, verdicts: Verdicts) -> None:
        rows = concatenate([*self._recent, batch])
        self._recent = [rows.take(np.arange(len(rows))[-_RECENT_ROWS:])]
        classes, labelled = len(scores.classes), verdicts.rows
        actual = verdicts.actual[:, None] == np.arange(classes)
        bins = THRESHOLDS.searchsorted(scores.probabilities[labelled], "right") - 1
        grown = np.zeros(
            (max(classes, len(self._histograms)), *self._histograms.shape[1:]), np.int64
        )
        grown[:, 0, 0] = self._labelled  # before a class was met, it had no chance
        grown[: len(self._histograms)] = self._histograms
        cells = (np.arange(classes) * 2 + actual) * len(THRESHOLDS) + bins
        self._histograms = grown + np.bincount(cells.ravel(), minlength=grown.size).reshape(
            grown.shape
        )
        self._labelled += len(actual)

    def curves(self, classes: list[str]) -> dict[str, Curve]:
        at_least = self._histograms[:, :, ::-1].cumsum(axis=2)[:, :, ::-1]
        support = at_least[:, 1, 0]
        commonest = np.argsort(-support, kind="stable")[:_MAX_CURVES]
        curves = {}
        for slot in commonest[support[commonest] > 0][::-1]:
            said, hits = at_least[slot].sum(axis=0), at_least[slot, 1]
            precision = hits / np.where(said > 0, said, np.nan)
            curves[classes[slot]] = Curve(THRESHOLDS, precision, hits / support[slot])
        return curves

    def telling_features(self, model: Model) -> dict[str, float]:
        if len(model.classes) < 2 or not any(self._recent):
            return {}
        (recent,), cells = self._recent, len(model.schema.term_names) * len(model.classes)
        batch = recent.take(np.arange(len(recent))[-(1 + _MAX_CONTRIBUTIONS // cells) :])
        scores = model.predict(batch, explain=True)
        assert scores.contributions is not None
        rows, (first, second) = np.arange(len(batch)), np.argsort(-scores.probabilities)[:, :2].T
        with np.errstate(invalid="ignore"):
            leads = scores.contributions[rows, :, first] - scores.contributions[rows, :, second]
        # Classic mode can give one row a lead that would swamp all the others.
        means = np.minimum(np.abs(np.nan_to_num(leads)), 50).mean(axis=0)
        ranked = zip(model.schema.term_names[1:], means[1:].tolist(), strict=True)
        return dict(sorted(ranked, key=lambda item: -item[1]))
