"""Scores to the JSON of published predictions."""

import sys
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

import msgspec
import numpy as np

from stream_nb.formats import encoder_kernel as kernel
from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.decoder import MAX_KEY_BYTES, Decoded
from stream_nb.formats.output import KEY_SCHEMA, OutputSettings
from stream_nb.model.decisions import explained_classes
from stream_nb.model.scores import Scores
from stream_nb.model.terms import term_names
from stream_nb.records.batch import MISSING, Batch, Codes, Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import (
    REQUEST,
    WHOLE_FILE,
    DeadLetter,
    Messages,
    Partition,
    header_bytes,
)
from stream_nb.records.values import json_number


class _Explanation(msgspec.Struct, gc=False, kw_only=True, omit_defaults=True):
    leader: str | None = msgspec.field(name="for", default=None)  # only of an abstention
    against: str
    contributions: dict[str, float]
    rest: float
    values: dict[str, dict[str, float]]
    derived: dict[str, Any] | None = None


_FRAMING = 200  # bytes that Kafka adds to a message, at most
_PROBABILITY_BYTES = 22  # a double as JSON, with its colon
_encode = msgspec.json.encode
_encode_lines = msgspec.json.Encoder().encode_lines
_encode_kept = msgspec.json.Encoder(decimal_format="number").encode


def encode_predictions(decoded: Decoded, scores: Scores, top_classes: int | None = None) -> Blobs:
    """Return each row's prediction as JSON.

    Whatever rows share is encoded once, into `texts`. The kernel then joins each row's pieces.
    """
    batch = decoded.batch
    records = decoded.accepted
    count = len(batch)
    fields = np.empty((kernel.KNOWN + 1, count), np.int64)
    ids: Blobs
    if isinstance(decoded.ids, AsciiIds):
        ids = decoded.ids
        quote = b'"'
    else:
        ids = Blobs.of_lines(_encode_lines(decoded.ids))  # JSON escapes line breaks of its own
        quote = b""
    classes = list(map(_encode, scores.classes))
    texts = [b'{"id":' + quote, b'},"model_version":']
    fields[kernel.PREDICTED] = len(texts) + 1 + scores.predicted  # the first is for MISSING
    texts += [b'%b,"prediction":%b,"probabilities":{' % (quote, c) for c in [b"null", *classes]]
    fields[kernel.LABEL] = len(texts) + 1 + batch.labels
    texts += [b"", *(b',"label":%b' % _encode(name) for name in batch.classes)]
    fields[kernel.SOURCE] = len(texts) + records.partition_codes
    texts += map(_source, records.partitions)
    fields[kernel.OFFSET] = records.offsets
    fields[kernel.VERSION] = scores.versions
    likeliest, probabilities, fields[kernel.KNOWN] = _ranked(scores, top_classes)
    ranked = np.add(likeliest, len(texts), dtype=np.int64, order="C")
    texts += [name + b":" for name in classes]

    named = Blobs.of(texts)
    numbers = Blobs.of_lines(_encode_lines(probabilities))
    optional = _optional_fields(scores, batch)
    pieces = kernel.Pieces(named.spans, fields, ranked, numbers.spans, ids.spans, optional.spans)
    ends = np.zeros(count + 1, np.int64)
    size = kernel.write_predictions(pieces, np.empty(0, np.uint8), ends[1:])
    out = np.empty(size, np.uint8)
    kernel.write_predictions(pieces, out, ends[1:])
    return Blobs(out.tobytes(), ends[:-1], np.diff(ends))


def publish(
    decoded: Decoded, scores: Scores, output: OutputSettings, limit: int | None
) -> tuple[Messages, list[DeadLetter]]:
    """Return the predictions as messages, and dead letters for records whose prediction is unfit.

    A message has its record's key and place. One over `limit` bytes is shortened, if it can be.
    """
    records = decoded.accepted
    predictions = encode_predictions(decoded, scores, output.top_classes)
    headers = None
    if records.headers and (output.headers or records.may_have_header(KEY_SCHEMA)):
        headers = list(map(output.carried, records.headers))
    published = replace(records, values=predictions, table=None, headers=headers)
    if not (output.keep or headers) and (
        limit is None or predictions.sizes.max(initial=0) + MAX_KEY_BYTES + _FRAMING <= limit
    ):
        return published, []
    values: list[bytes | None] = list(predictions)
    published = replace(published, values=values)
    endings = _endings(decoded, output.keep) if output.keep else [b"}"] * len(records)
    errors = {}
    most = (limit or sys.maxsize) - _FRAMING
    for row, (key, value, ending) in enumerate(
        zip(records.keys, predictions, endings, strict=True)
    ):
        if ending is None:
            errors[row] = "a field of output.keep cannot be written as JSON"
            continue
        carried = len(ending) - 1 + (header_bytes(headers[row]) if headers else 0)
        room = most - len(key or b"") - carried
        fitted = value if len(value) <= room else _shortened(value, room)
        if fitted:
            values[row] = fitted[:-1] + ending
        else:
            extra = f", with {carried:,} bytes of kept fields and headers," if carried else ""
            errors[row] = f"its key and prediction{extra} are over their topic's {limit:,} bytes"
    if not errors:
        return published, []
    unfit = [
        DeadLetter(records[row], Rejection("too_large", f"{error}; any label was learned"))
        for row, error in errors.items()
    ]
    return published.take(np.delete(np.arange(len(records)), list(errors))), unfit


def _endings(decoded: Decoded, keep: Sequence[str]) -> Iterator[bytes | None]:
    """Yield each row's kept `fields` and the closing brace, or None if they cannot be JSON."""
    columns = [
        list(map(json_number, column.tolist())) if isinstance(column, np.ndarray) else column
        for column in map(decoded.column, keep)
    ]
    for at in decoded.positions.tolist():
        fields = {name: column[at] for name, column in zip(keep, columns, strict=True)}
        try:
            yield b',"fields":%b}' % _encode_kept(fields)
        except (RecursionError, TypeError, ValueError):
            yield None


def _shortened(prediction: bytes, room: int) -> bytes | None:
    """Cut a prediction to `room` bytes, by dropping its explanation and least likely classes.

    Return None if even that is too large.
    """
    fields = msgspec.json.decode(prediction)
    ranked = list(fields["probabilities"].items())
    fields.pop("explanation", None)
    fields |= {"probabilities": {}, "omitted_classes": len(ranked)}
    room -= len(msgspec.json.encode(fields))
    if room < 0:
        return None
    kept = bisect_right(list(accumulate(len(msgspec.json.encode(pair)) for pair in ranked)), room)
    fields |= {"probabilities": dict(ranked[:kept]), "omitted_classes": len(ranked) - kept}
    return msgspec.json.encode(fields)


def bytes_per_prediction(classes: Iterable[str]) -> int:
    """Estimate the bytes of one prediction's probabilities, to bound a step's output."""
    names = list(classes)
    return len(msgspec.json.encode(names)) + _PROBABILITY_BYTES * len(names)


def _source(partition: Partition) -> bytes:
    """Return the JSON of a prediction's `source`, up to the digits of its offset or line."""
    if partition.number == REQUEST:
        return b""
    if partition.number == WHOLE_FILE:
        return b',"source":{"file":%b,"line":' % _encode(partition.topic)
    return b',"source":{"topic":%b,"partition":%d,"offset":' % (
        _encode(partition.topic),
        partition.number,
    )


def _names(codes: Codes, names: Sequence[object], missing: object) -> Any:
    return np.array([*names, missing], object)[codes].tolist()


def _optional_fields(scores: Scores, batch: Batch) -> Blobs:
    """Return each row's `threshold` and `explanation`, each with its key and a comma before it."""
    explanations = _explanations(scores, batch)
    if scores.thresholds is None:
        return explanations
    distinct, codes = np.unique(scores.thresholds, return_inverse=True)
    thresholds = Blobs.of([b',"threshold":%b' % _encode(each) for each in distinct.tolist()])[codes]
    if scores.reasons is None:
        return thresholds
    pairs = zip(thresholds, explanations, strict=True)
    return Blobs.of([b"".join(filter(None, pair)) for pair in pairs])


def _explanations(scores: Scores, batch: Batch) -> Blobs:
    """Return each row's `explanation` as JSON with its key, or null where it has none."""
    if scores.reasons is None:
        return Blobs.nulls(len(scores.predicted))
    rivals, sources, terms, rests, values = scores.reasons
    leaders = np.where(scores.predicted >= 0, MISSING, explained_classes(scores))
    derived = _derived_values(batch)
    texts: list[bytes | None] = []
    for row, (leader, rival, rest, *top) in enumerate(
        zip(
            _names(leaders, scores.classes, None),
            _names(rivals, scores.classes, None),
            rests.tolist(),
            term_names(batch.schema, sources),
            terms.tolist(),
            strict=True,
        )
    ):
        why = _Explanation(
            leader=leader,
            against=rival,
            contributions={name: term for name, term in zip(*top, strict=True) if name},
            rest=rest,
            values=values[row],
            derived={name: column[row] for name, column in derived.items()} or None,
        )
        texts.append(None if rival is None else b',"explanation":%b' % _encode(why))
    return Blobs.of(texts)


def _derived_values(batch: Batch) -> dict[str, list[Any]]:
    """Return each derived feature's value in every row, with None where it is missing."""
    schema = batch.schema
    columns: dict[str, list[Any]] = {}
    for feature, numbers in zip(schema.numeric, batch.numbers.T, strict=True):
        if feature.derivation:
            columns[feature.name] = list(map(json_number, numbers.tolist()))
    for column, feature in enumerate(schema.categorical):
        if feature.derivation:
            names = (False, True) if feature.kind == "bernoulli" else batch.terms[column]
            columns[feature.name] = _names(batch.categories[:, column], names, None)
    return columns


def _ranked(scores: Scores, top: int | None) -> tuple[Codes, list[float], Indices | int]:
    """Rank each row's `top` classes: likeliest first, ties by name, and unknown ones last.

    Return them, their probabilities end to end, and how many of them the model knew at each row.
    """
    by_name = scores.by_name
    known = scores.known
    chances = scores.probabilities
    counts = min(len(by_name), top or sys.maxsize)
    if not known.all():
        chances = np.where(known, chances, -1.0)
        counts = np.minimum(known.sum(axis=1), counts)
    likeliest = np.empty(chances.shape, np.int64)
    ordered = np.empty(chances.shape)
    kernel.sort_rows(np.require(chances, np.float64, ["C", "W"]), by_name, ordered, likeliest)
    return by_name.take(likeliest[:, :top]), ordered[:, :top].ravel().tolist(), counts
