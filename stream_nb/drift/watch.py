"""All three kinds of drift, for `serve` and `replay` alike, and their stored references."""

import zlib
from copy import deepcopy
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.concept import ConceptDrift, StoredConcept
from stream_nb.drift.episodes import Episodes
from stream_nb.drift.features import FeatureDrift
from stream_nb.drift.predictions import PredictionDrift
from stream_nb.drift.term_bins import TermBins, erase_names
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, Mask
from stream_nb.records.edits import Edits
from stream_nb.records.schema import Schema
from stream_nb.records.values import respelled
from stream_nb.scoring.outcomes import Basis, Outcomes


class _Stored(msgspec.Struct, array_like=True):
    """The histograms of one feature or of the predictions, and the terms that own a bin."""

    arrays: bytes  # float64, deflated
    terms: list[tuple[int, str]]


class References(msgspec.Struct, omit_defaults=True):
    """What the detectors hold to be normal. Records of an unfinished block are not kept."""

    features: dict[str, tuple[str, _Stored]]  # with each one's kind
    predictions: _Stored
    concepts: dict[str, StoredConcept] = {}  # by basis
    feature_episodes: Episodes = msgspec.field(default_factory=Episodes)
    prediction_episodes: Episodes = msgspec.field(default_factory=Episodes)
    takeover: _Stored | None = None  # its bins are those of `predictions`
    # Version 1 has these in the place of `concepts`.
    errors: dict[str, dict[str, list[int]]] = {}  # by basis, then by class
    lasting_errors: dict[str, list[int]] = {}  # by basis


class DriftWatch:
    """The detectors of feature, prediction and concept drift for one stream.

    Alarms depend on the order of the records, not on how they are batched.
    """

    def __init__(self, schema: Schema, stored: References | None = None) -> None:
        """Start from the stored references, if any. Raise ValueError if they are damaged."""
        self.features = FeatureDrift(schema)
        self._predictions = PredictionDrift()
        self._concepts: dict[str, ConceptDrift] = {}
        if stored:
            self._restore(stored)

    def update(self, basis: Basis, batch: Batch, scores: Scores, outcomes: Outcomes) -> list[Alarm]:
        """Show a scored batch to the detectors, and return their alarms in the order of its rows.

        Joined rows bring only their labels: the rest was seen when they were predicted.
        """
        alarms = []
        if basis == "on_arrival":
            alarms += self.features.update(batch) + self._predictions.update(scores)
        informed = scores.informed[outcomes.rows]
        if len(informed) and basis not in self._concepts:
            self._concepts[basis] = ConceptDrift()
        if not informed.all():
            self._concepts[basis].settle(int((~informed).sum()))
        if informed.any():
            rows = outcomes.rows[informed]
            wrong = ~outcomes.marks.right[informed]
            lasting_wrong = _lasting_wrong(scores, outcomes)[informed]
            alarms += self._concepts[basis].update(
                rows, batch.labels[rows], batch.classes, wrong, lasting_wrong
            )
        return sorted(alarms, key=lambda alarm: alarm.row)

    def apply(self, edits: Edits) -> None:
        """Forget erased values' names, and the usual predictions if a class of them is renamed."""
        erased = edits.erased_after(0)
        for source, feature in enumerate(self.features.features):
            if feature.name in erased:
                erase_names(self._feature_parts(source)[1].own, erased[feature.name])
        former = {zlib.crc32(name.encode()) for name in edits.aliases}
        if any(hashed in former for hashed, _ in self._predictions.classes.own):
            self._predictions = PredictionDrift()

    def references(self) -> References:
        """Return a copy of the detectors' state, from which a new watch can carry on."""
        return References(
            {
                feature.name: (feature.kind, _store(*self._feature_parts(source)))
                for source, feature in enumerate(self.features.features)
            },
            _store(*self._prediction_parts()),
            {basis: concept.store() for basis, concept in self._concepts.items()},
            deepcopy(self.features.episodes),
            deepcopy(self._predictions.episodes),
            _store(list(self._predictions.takeover), TermBins()),
        )

    def _restore(self, stored: References) -> None:
        """Take over the references. A feature that is new, or of another kind, starts afresh."""
        for source, feature in enumerate(self.features.features):
            if feature.name in stored.features and stored.features[feature.name][0] == feature.kind:
                _load(stored.features[feature.name][1], *self._feature_parts(source))
        _load(stored.predictions, *self._prediction_parts())
        if stored.takeover:
            _load(stored.takeover, list(self._predictions.takeover), TermBins())
        self.features.episodes = deepcopy(stored.feature_episodes)
        self._predictions.episodes = deepcopy(stored.prediction_episodes)
        for basis, concept in stored.concepts.items():
            self._concepts[basis] = ConceptDrift.restore(concept)
        for basis, errors in stored.errors.items():
            lasting = stored.lasting_errors.get(basis, [])
            self._concepts[basis] = ConceptDrift.from_version_1(errors, lasting)

    def _feature_parts(self, source: int) -> tuple[list[NDArray[Any]], TermBins]:
        """Return views of one feature's state, to store or to load into."""
        features = self.features
        arrays = [array[source : source + 1] for array in (*features.windows, features.edges)]
        column = source - len(features.edges)
        return arrays, features.terms[column] if column >= 0 else TermBins()

    def _prediction_parts(self) -> tuple[list[NDArray[Any]], TermBins]:
        """Return the arrays of the predictions' state, to store or to load into."""
        arrays = [array for windows in self._predictions.windows for array in windows]
        return arrays, self._predictions.classes


def _lasting_wrong(scores: Scores, outcomes: Outcomes) -> Mask:
    """Return, for each label, whether the lasting statistics alone would have been wrong.

    Where their pick is unknown, as in classic mode, the served one stands.
    """
    if scores.lasting is None:
        return ~outcomes.marks.right
    picks = scores.lasting[outcomes.rows]
    return np.where(picks < 0, ~outcomes.marks.right, picks != outcomes.actual)


def _store(arrays: list[NDArray[Any]], terms: TermBins) -> _Stored:
    """Pack arrays end to end, with the terms that own their bins."""
    values = np.concatenate([array.ravel() for array in arrays], dtype="<f8")
    return _Stored(zlib.compress(values.tobytes(), 1), terms.own)


def _load(stored: _Stored, arrays: list[NDArray[Any]], terms: TermBins) -> None:
    """Unpack what `_store` packed into arrays of the same shapes. Raise ValueError if damaged."""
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
