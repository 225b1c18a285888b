"""A waiting event as bytes: its features, the prediction that was served, and its evidence.

Names that many events share (features and classes) are kept once, in a *context*.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, repeat
from typing import Any

import msgspec
import numpy as np

from stream_nb.features.stored import HistoryUpdate
from stream_nb.join.arrivals import evidence_stride
from stream_nb.join.joiner import Release
from stream_nb.model.adaptive.state import UNKNOWN_CLASS, Levels
from stream_nb.model.classifier import ModelShape
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence, converted_levels
from stream_nb.model.scores import Scores
from stream_nb.records.batch import MISSING, Batch, concatenate, recode
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema


class _Context(msgspec.Struct):
    features: dict[str, Any]
    classes: list[str]


class _Event(msgspec.Struct, array_like=True, gc=False):
    numbers: bytes  # float64
    terms: tuple[Any, ...]  # a name or None for each categorical feature; then a dict for each text
    weight: float
    predicted: int
    known: int
    probabilities: bytes  # float32
    evidence: bytes  # classes by bytes, or none
    baseline_guesses: Any  # in a replay
    lasting: int = MISSING
    keys: bytes = b""  # int64: those of `_label_keys`


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(_Event).decode


@dataclass(frozen=True)
class Joined:
    """Events with their labels, ready for `model.learn(batch, saved)`."""

    batch: Batch
    saved: SavedEvidence
    served: Scores


def describe_context(schema: Schema, classes: list[str]) -> tuple[int, bytes]:
    """Its key and its bytes."""
    context = _encode(_Context(schema.specs, classes))
    return int.from_bytes(hashlib.sha256(context).digest()[:7]), context


def pack_events(batch: Batch, scores: Scores, saved: SavedEvidence) -> list[bytes]:
    """Every row. Their context is that of `batch.schema` and `scores.classes`."""
    terms: list[Any] = [
        np.array([*names, None], object)[codes].tolist()
        for names, codes in zip(batch.terms, batch.categories.T, strict=False)
    ]
    for bag, names in zip(batch.bags, batch.terms[len(terms) :], strict=True):
        pairs = list(
            zip(map(names.__getitem__, bag.codes.tolist()), bag.counts.tolist(), strict=True)
        )
        terms.append([dict(pairs[start:end]) for start, end in pairwise(bag.starts.tolist())])
    keys = [batch.raw[name] for name in _label_keys(batch.schema)]
    saved.table.align(scores.classes, len(scores.classes))
    evidence = [*_row_bytes(saved.table.levels), b""]
    events = map(
        _Event,
        _row_bytes(batch.numbers.astype("<f8")),
        zip(*terms, strict=True) if terms else repeat(()),
        batch.weights.tolist(),
        scores.predicted.tolist(),
        scores.known.sum(axis=1).tolist(),
        _row_bytes(scores.probabilities.astype("<f4")),
        map(evidence.__getitem__, saved.slots.tolist()),
        repeat(None) if scores.baseline_guesses is None else scores.baseline_guesses.tolist(),
        repeat(MISSING) if scores.lasting is None else scores.lasting.tolist(),
        _row_bytes(np.column_stack(keys).astype("<i8")) if keys else repeat(b""),
    )
    return list(map(_encode, events))


def unpack_events(
    releases: Sequence[Release], contexts: Mapping[int, bytes], model: ModelShape
) -> Joined:
    """In the model's terms: its schema, and its classes followed by any others."""
    schema, width, classes = model.schema, model.evidence_bytes, model.classes
    groups = defaultdict(list)
    for row, release in enumerate(releases):
        groups[release.context].append(row)
    decoded = {key: msgspec.msgpack.decode(contexts[key], type=_Context) for key in groups}
    classes = list(dict.fromkeys([*classes, *(c for d in decoded.values() for c in d.classes)]))
    events, count = [_decode(release.event) for release in releases], len(releases)

    predicted, slots = np.full(count, MISSING, np.int32), np.full(count, -1)
    lasting = predicted.copy()
    probabilities, batches = np.zeros((count, len(classes))), []
    levels: list[Levels] = []
    for key, rows in groups.items():
        own, context = [events[row] for row in rows], decoded[key]
        columns, then = list(map(classes.index, context.classes)), Schema.parse(context.features)
        batches.append(_rows(own, then, [releases[row].label for row in rows]).with_schema(schema))
        predicted[rows] = recode(np.array([event.predicted for event in own]), columns)
        probabilities[np.ix_(rows, columns)] = _table(
            (e.probabilities for e in own), "<f4", len(own), len(columns)
        )
        lasting[rows] = recode(np.array([event.lasting for event in own]), columns)
        if width and not columns:  # an empty model served them, so the kernel fills these in
            sample = rows[:: evidence_stride(model)]
            slots[sample] = sum(map(len, levels)) + np.arange(len(sample))
            levels.append(np.full((len(sample), len(classes), width), UNKNOWN_CLASS, np.uint8))
        # Events of one context differ in size where an upgrade came between them.
        for size in sorted({len(event.evidence) for event in own} - {0}) if width else ():
            sample = [row for row in rows if len(events[row].evidence) == size]
            evidence = (events[row].evidence for row in sample)
            saved = _table(evidence, "u1", len(sample), len(columns), -1)
            slots[sample] = sum(map(len, levels)) + np.arange(len(sample))
            levels.append(np.full((len(sample), len(classes), width), UNKNOWN_CLASS, np.uint8))
            levels[-1][:, columns] = converted_levels(saved, then, schema)

    order = np.argsort([row for rows in groups.values() for row in rows])
    batch = concatenate(batches).take(order) if len(batches) > 1 else batches[0]
    known = np.outer([event.known > 0 for event in events], np.ones(len(classes), np.bool_))
    table = (
        EvidenceTable(np.concatenate(levels), classes) if levels else EvidenceTable.blank(0, width)
    )
    guesses = [event.baseline_guesses for event in events]
    served = Scores(
        classes, known, probabilities, predicted, np.zeros(count, np.int64), lasting=lasting
    )
    return Joined(
        batch,
        SavedEvidence(np.ones(count, np.bool_), slots, table),
        replace(served, baseline_guesses=np.array(guesses, np.int32)) if guesses[0] else served,
    )


def labels_for_history(labelled: Sequence[Release], contexts: Mapping[int, bytes]) -> HistoryUpdate:
    """These events' labels, with the keys whose label shares they count in."""
    count, raw = len(labelled), dict[str, Any]()
    for key in {release.context for release in labelled}:
        rows = [row for row, release in enumerate(labelled) if release.context == key]
        context = msgspec.msgpack.decode(contexts[key], type=_Context)
        names = _label_keys(Schema.parse(context.features))
        keys = _table(
            (_decode(labelled[row].event).keys for row in rows), "<i8", len(rows), len(names)
        )
        for name, column in zip(names, keys.T, strict=True):
            raw.setdefault(name, np.zeros(count, np.int64))[rows] = column
    classes: dict[str, int] = {}
    labels = np.array([classes.setdefault(r.label, len(classes)) for r in labelled], np.int32)
    return HistoryUpdate(
        np.zeros(count, np.int64), raw, np.zeros(count, np.bool_), labels, [*classes]
    )


def _label_keys(schema: Schema) -> list[str]:
    return sorted({d.key_column for d in schema.of_history.values() if d.derive == "label_share"})


def _rows(events: list[_Event], schema: Schema, labels: list[str]) -> Batch:
    numbers = _table((event.numbers for event in events), "<f8", len(events), len(schema.numeric))
    terms = zip(*(event.terms for event in events), strict=True)
    names = (feature.name for feature in schema.numeric + schema.discrete)
    columns = dict(zip(names, [*numbers.T, *terms], strict=True))
    batch, _ = build_batch(schema, len(events), columns, labels)
    batch.weights[:] = [event.weight for event in events]
    return batch


def _row_bytes(table: Any) -> list[bytes]:
    data, width = table.tobytes(), table[:1].nbytes
    return [data[row * width : (row + 1) * width] for row in range(len(table))]


def _table(rows: Iterable[bytes], dtype: str, *shape: int) -> Any:
    return np.frombuffer(b"".join(rows), dtype).reshape(shape)
