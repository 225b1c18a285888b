"""Scores to the JSON of published predictions."""

from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from typing import Any

import msgspec
import numpy as np
from msgspec import UNSET, UnsetType

from stream_nb.formats.decoder import Decoded, Id
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Codes
from stream_nb.records.messages import WHOLE_FILE, Messages
from stream_nb.records.schema import Schema


class _TopicSource(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class _FileSource(msgspec.Struct, gc=False):
    file: str
    line: int


class _Prediction(msgspec.Struct, gc=False):
    id: Id
    prediction: str | None
    probabilities: dict[str, float]
    model_version: int
    source: object
    label: str | UnsetType
    explanation: "_Explanation | UnsetType"


class _Explanation(msgspec.Struct, gc=False):
    against: str
    contributions: dict[str, float]
    rest: float


_encode_lines = msgspec.json.Encoder().encode_lines


def encode_predictions(decoded: Decoded, scores: Scores) -> list[bytes]:
    predictions = map(
        _Prediction,
        decoded.ids,
        _names(scores.predicted, scores.classes, None),
        _ranked_probabilities(scores),
        scores.versions.tolist(),
        _sources(decoded.accepted),
        _names(decoded.batch.labels, decoded.batch.classes, UNSET),
        _explanations(scores, decoded.batch.schema),
    )
    # Twice as fast as a call for each. JSON escapes any line break of its own.
    return _encode_lines(predictions).split(b"\n")[:-1]


def _sources(messages: Messages) -> Iterable[object]:
    partitions, codes = messages.partitions, messages.partition_codes
    topics = _names(codes, [partition.topic for partition in partitions], None)
    numbers = np.array([partition.number for partition in partitions])[codes].tolist()
    if numbers[:1] == [WHOLE_FILE]:
        return map(_FileSource, topics, messages.offsets.tolist())
    return map(_TopicSource, topics, numbers, messages.offsets.tolist())


def _names(codes: Codes, names: Sequence[str], missing: object) -> Any:
    return np.array([*names, missing], object)[codes].tolist()


def _explanations(scores: Scores, schema: Schema) -> Iterable[_Explanation | UnsetType]:
    if scores.reasons is None:
        return repeat(UNSET)
    rivals, sources, terms, rests = scores.reasons
    names = _names(sources, schema.term_names, None)
    return (
        UNSET if rival is None else _Explanation(rival, dict(zip(*top, strict=True)), rest)
        for rival, rest, *top in zip(
            _names(rivals, scores.classes, None), rests.tolist(), names, terms.tolist(), strict=True
        )
    )


def _ranked_probabilities(scores: Scores) -> Iterable[dict[str, float]]:
    """Most likely first, ties by name, and only the classes that were known at each row."""
    by_name = scores.by_name
    unknown = by_name >= scores.known[:, None]
    probabilities = np.where(unknown, -1.0, scores.probabilities[:, by_name])
    order = np.argsort(-probabilities, axis=1, kind="stable")
    names = _names(by_name[order].ravel(), scores.classes, None)
    flat = zip(
        names, np.take_along_axis(probabilities, order, axis=1).ravel().tolist(), strict=True
    )
    # One iterator, taken once for each class, cuts the flat pairs into rows.
    pairs: Iterable[Any] = zip(*[flat] * len(by_name), strict=True) if len(by_name) else repeat(())
    if unknown.any():
        pairs = map(islice, pairs, scores.known.tolist())
    return map(dict, pairs)
