"""What only the report shows: precision against recall, and the most telling features."""

from collections import Counter

import numpy as np

from stream_nb.evaluation.results import Curve, Metrics
from stream_nb.evaluation.verdicts import Verdicts
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.model.telling import TellingValue, telling_values
from stream_nb.model.terms import term_name
from stream_nb.records.batch import Batch, Indices, concatenate

# Finer near 0 and 1, where a rare class's trade-off lies.
_TAIL = np.array([1e-4, 2e-4, 5e-4, 1e-3, 2e-3, 5e-3])
THRESHOLDS = np.concatenate([[0], _TAIL, np.arange(1, 100) / 100, 1 - _TAIL[::-1]])
_MAX_CURVES, _MAX_HISTOGRAMS = 20, 2000
_RECENT_ROWS = 2000
_MAX_CONTRIBUTIONS = 2**23


class Insights:
    def __init__(self) -> None:
        self._histograms: dict[str, Indices] = {}  # by class: whether it is that, then the chance
        self._recent: list[Batch] = []

    def add(self, batch: Batch, scores: Scores, verdicts: Verdicts) -> None:
        rows = concatenate([*self._recent, batch])
        self._recent = [rows.take(np.arange(len(rows))[-_RECENT_ROWS:])]
        bins = THRESHOLDS.searchsorted(scores.probabilities[verdicts.rows], "right") - 1
        for slot, name in enumerate(scores.classes):
            if name in self._histograms or len(self._histograms) < _MAX_HISTOGRAMS:
                cells = (verdicts.actual == slot) * len(THRESHOLDS) + bins[:, slot]
                counts = np.bincount(cells, minlength=2 * len(THRESHOLDS)).reshape(2, -1)
                self._histograms[name] = self._histograms.get(name, 0) + counts

    def curves(self, metrics: Metrics) -> dict[str, Curve]:
        """Recall is of each class's records in `metrics`, even from before the model had it."""
        scored = metrics.classes.keys() & self._histograms.keys()
        support = Counter({name: metrics.classes[name].support for name in sorted(scored)})
        curves = {}
        for name, records in (+support).most_common(_MAX_CURVES)[::-1]:
            at_least = self._histograms[name][:, ::-1].cumsum(axis=1)[:, ::-1]
            said, hits = at_least.sum(axis=0), at_least[1]
            said[0], hits[0] = metrics.labelled, records  # every record reaches 0
            precision = hits / np.where(said > 0, said, np.nan)
            curves[name] = Curve(THRESHOLDS, precision, hits / records, hits)
        return curves

    def telling_features(self, model: Model) -> dict[str, float]:
        if len(model.classes) < 2 or not any(self._recent):
            return {}
        (recent,) = self._recent
        cells = np.cumsum(model.explained_terms(recent)[::-1]) * len(model.classes)
        batch = recent.take(np.arange(len(recent))[-1 - cells.searchsorted(_MAX_CONTRIBUTIONS) :])
        scores = model.predict(batch, explain=True)
        assert scores.contributions is not None
        rows, (first, second) = np.arange(len(batch)), np.argsort(-scores.probabilities)[:, :2].T
        with np.errstate(invalid="ignore"):
            leads = scores.contributions[rows, :, first] - scores.contributions[rows, :, second]
        # Classic mode can give one row a lead that would swamp all the others.
        sizes = np.minimum(np.abs(np.nan_to_num(leads)), 50)
        assert scores.terms is not None
        told = (scores.terms > 0) & (scores.terms != 1 + len(model.schema.features))  # no curve
        numbers, codes = np.unique(scores.terms[told], return_inverse=True)
        means = np.bincount(codes, sizes[told]) / len(batch)
        order = np.argsort(-means, kind="stable").tolist()
        return {term_name(model.schema, numbers.item(at)): means.item(at) for at in order}

    def telling_values(self, model: Model) -> dict[str, list[TellingValue]]:
        found = telling_values(model.statistics())
        return {name: values for name, values in found.items() if values}
