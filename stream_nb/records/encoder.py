"""Scores to the JSON of published predictions."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch, Codes
from stream_nb.records.decoder import Id


class Source(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class _Prediction(msgspec.Struct, gc=False):
    id: Id
    prediction: str | None
    probabilities: dict[str, float]
    model_version: int
    source: object
    label: str | UnsetType


_encode = msgspec.json.Encoder().encode


def encode_predictions(
    batch: Batch, scores: Scores, ids: Sequence[Id], sources: Iterable[object]
) -> list[bytes]:
    predictions = map(
        _Prediction,
        ids,
        _names(scores.predicted, scores.classes, None),
        _ranked_probabilities(scores),
        scores.versions.tolist(),
        sources,
        _names(batch.labels, batch.classes, UNSET),
    )
    return list(map(_encode, predictions))


def _names(codes: Codes, names: Sequence[str], missing: object) -> Any:
    return np.array([*names, missing], object)[codes].tolist()


def _ranked_probabilities(scores: Scores) -> Iterable[dict[str, float]]:
    """Most likely first, ties by name, and only the classes that were known at each row."""
    by_name = np.array(sorted(range(len(scores.classes)), key=scores.classes.__getitem__), np.int32)
    unknown = by_name >= scores.known[:, None]
    probabilities = np.where(unknown, -1.0, scores.probabilities[:, by_name])
    order = np.argsort(-probabilities, axis=1, kind="stable")
    pairs: Iterable[Iterable[tuple[str, float]]] = map(
        zip,
        _names(by_name[order], scores.classes, None),
        np.take_along_axis(probabilities, order, axis=1).tolist(),
    )
    if unknown.any():
        pairs = map(islice, pairs, scores.known.tolist())
    return map(dict, pairs)
