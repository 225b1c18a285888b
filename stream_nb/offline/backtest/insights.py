"""What only the report shows: the most telling features and values."""

import numpy as np

from stream_nb.model.model import Model
from stream_nb.model.telling import TellingValue, telling_values
from stream_nb.model.terms import term_name
from stream_nb.records.batch import Batch, concatenate
from stream_nb.scoring.names import class_key

_RECENT_ROWS = 2000
_MAX_CONTRIBUTIONS = 2**23


class Insights:
    def __init__(self) -> None:
        self._recent: list[Batch] = []

    def add(self, batch: Batch) -> None:
        rows = concatenate([*self._recent, batch])
        self._recent = [rows.take(np.arange(len(rows))[-_RECENT_ROWS:])]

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
        return {class_key(name): values for name, values in found.items() if values}
