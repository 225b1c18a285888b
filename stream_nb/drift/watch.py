"""All three kinds of drift, for `serve` and `replay` alike, and their stored references."""

import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.concept import ConceptDrift
from stream_nb.drift.features import FeatureDrift
from stream_nb.drift.predictions import PredictionDrift
from stream_nb.drift.term_bins import TermBins
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, Mask
from stream_nb.records.schema import Schema
from stream_nb.records.values import respelled
from stream_nb.scoring.outcomes import Basis, Outcomes


class _Stored(msgspec.Struct, array_like=True):
    arrays: bytes  # float64, deflated
    terms: list[tuple[int, str]]


class References(msgspec.Struct):
    """What the detectors hold to be normal. Records of an unfinished block are not kept."""

    features: dict[str, tuple[str, _Stored]]  # with each one's kind
    predictions: _Stored
    errors: dict[str, dict[str, list[int]]]  # by basis, then by class
    lasting_errors: dict[str, list[int]] = {}  # by basis


class DriftWatch:
    """Alarms depend on the order of the records, not on how they are batched."""

    def __init__(self, schema: Schema, stored: References | None = None) -> None:
        """Raises ValueError when `stored` is damaged."""
        self.features = FeatureDrift(schema)
        self._predictions = PredictionDrift()
        self._concepts: dict[str, ConceptDrift] = {}
        if stored:
            self._restore(stored)

    def update(self, basis: Basis, batch: Batch, scores: Scores, outcomes: Outcomes) -> list[Alarm]:
        """Joined rows bring only their labels: the rest was seen when they were predicted."""
        alarms = []
        if basis == "on_arrival":
            alarms += self.features.update(batch) + self._predictions.update(scores)
        if (informed := scores.informed[outcomes.rows]).any():
            rows, wrong = outcomes.rows[informed], ~outcomes.marks.right[informed]
            lasting_wrong = _lasting_wrong(scores, outcomes)[informed]
            if basis not in self._concepts:
                self._concepts[basis] = ConceptDrift()
            alarms += self._concepts[basis].update(
                rows, batch.labels[rows], batch.classes, wrong, lasting_wrong
            )
        return sorted(alarms, key=lambda alarm: alarm.row)

    def references(self) -> References:
        return References(
            {
                feature.name: (feature.kind, _store(*self._feature_parts(source)))
                for source, feature in enumerate(self.features.features)
            },
            _store(*self._prediction_parts()),
            {basis: concept.histories for basis, concept in self._concepts.items()},
            {basis: concept.lasting_history for basis, concept in self._concepts.items()},
        )

    def _restore(self, stored: References) -> None:
        for source, feature in enumerate(self.features.features):
            if feature.name in stored.features and stored.features[feature.name][0] == feature.kind:
                _load(stored.features[feature.name][1], *self._feature_parts(source))
        _load(stored.predictions, *self._prediction_parts())
        self._concepts = {
            basis: ConceptDrift(past, stored.lasting_errors.get(basis, ()))
            for basis, past in stored.errors.items()
        }

    def _feature_parts(self, source: int) -> tuple[list[NDArray[Any]], TermBins]:
        features = self.features
        arrays = [array[source : source + 1] for array in (*features.windows, features.edges)]
        column = source - len(features.edges)
        return arrays, features.terms[column] if column >= 0 else TermBins()

    def _prediction_parts(self) -> tuple[list[NDArray[Any]], TermBins]:
        arrays = [array for windows in self._predictions.windows for array in windows]
        return arrays, self._predictions.classes


def _lasting_wrong(scores: Scores, outcomes: Outcomes) -> Mask:
    """Where the lasting statistics' pick is unknown, as in classic mode, the served one stands."""
    if scores.lasting is None:
        return ~outcomes.marks.right
    picks = scores.lasting[outcomes.rows]
    return np.where(picks < 0, ~outcomes.marks.right, picks != outcomes.actual)


def _store(arrays: list[NDArray[Any]], terms: TermBins) -> _Stored:
    values = np.concatenate([array.ravel() for array in arrays], dtype="<f8")
    return _Stored(zlib.compress(values.tobytes(), 1), terms.own)


def _load(stored: _Stored, arrays: list[NDArray[Any]], terms: TermBins) -> None:
    sizes = np.cumsum([array.size for array in arrays])
    try:
        values = np.frombuffer(zlib.decompress(stored.arrays), "<f8").reshape(sizes[-1])
    except zlib.error as error:
        raise ValueError(str(error)) from None
    for array, part in zip(arrays, np.split(values, sizes[:-1]), strict=True):
        array[:] = part.reshape(array.shape)
    names = {name for _, name in stored.terms}
    for hashed, name in stored.terms:
        if respelled(name) not in names:  # an earlier release's `True`
            name = respelled(name)
            hashed = zlib.crc32(name.encode())
            names.add(name)
        terms.admit(hashed, name)
