"""A waiting event as bytes: its features, the prediction that was served, and its evidence.

Names that many events share (features, classes and segment fields) are kept once, in a *context*.
An event is a head, whose layout follows from that; then its evidence, if it keeps any; then a tail.
The tail is a MessagePack array of a name or None for each categorical feature, a dict for each
text, a replay's guesses, and a name or None for each segment field.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.features.stored import HistoryUpdate
from stream_nb.join.arrivals import evidence_stride
from stream_nb.join.format_1 import Served
from stream_nb.join.slots import Slots, factorized, records_at, rows_of, side_by_side
from stream_nb.join.slots_kernel import Records
from stream_nb.model.adaptive.state import UNKNOWN_CLASS, Levels
from stream_nb.model.classifier import ModelShape
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence, converted_levels
from stream_nb.model.scores import Scores
from stream_nb.records.batch import MISSING, Bag, Batch, Codes, Indices, concatenate, recode
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Coded, build_batch
from stream_nb.records.edits import Edits, Erased
from stream_nb.records.schema import Schema
from stream_nb.records.segment_values import SegmentValues, read_segment
from stream_nb.records.values import respelled


class _Context(msgspec.Struct, omit_defaults=True):
    features: dict[str, Any]
    classes: list[str]
    segments: list[str] = []
    last_erasure: int = 0  # that its events' worker knew of


_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(tuple[Any, ...]).decode
_decode_format_1 = msgspec.msgpack.Decoder(Served).decode


@dataclass(frozen=True)
class Joined:
    """Events with their labels, ready for `model.learn(batch, saved)`."""

    batch: Batch
    saved: SavedEvidence
    served: Scores
    segments: SegmentValues


def describe_context(
    schema: Schema, classes: list[str], segment_fields: Sequence[str] = (), last_erasure: int = 0
) -> tuple[int, bytes]:
    """Return the key and the bytes of the context that events of this shape share."""
    context = _encode(_Context(schema.specs, classes, list(segment_fields), last_erasure))
    return int.from_bytes(hashlib.sha256(context).digest()[:7]), context


def edited_context(data: bytes, edits: Edits) -> tuple[bytes, Erased]:
    """Return a context with its classes' present names, and the values erased since its time."""
    context = msgspec.msgpack.decode(data, type=_Context)
    context.features = edits.renamed_features(context.features)
    context.classes = [edits.current(respelled(name)) for name in context.classes]
    return _encode(context), edits.erased_after(context.last_erasure)


def pack_events(
    batch: Batch, scores: Scores, saved: SavedEvidence, segments: SegmentValues
) -> Blobs:
    """Pack each row as an event, in the context of its schema, classes and segment fields."""
    terms: list[Any] = list(map(_named, batch.categories.T, batch.terms))
    terms += map(_tokens, batch.bags, batch.terms[len(terms) :])
    guesses = scores.baseline_guesses
    terms.append([None] * len(batch) if guesses is None else guesses.tolist())
    terms += [_named(codes, names) for codes, names in segments.values()]
    saved.table.align(scores.classes, len(scores.classes))
    evidence = Blobs.concatenate([rows_of(saved.table.levels), Blobs.of([b""])])[saved.slots]
    heads = np.zeros(len(batch), _head(batch.schema, scores.classes))
    heads["numbers"] = batch.numbers
    heads["weight"] = batch.weights
    heads["known"] = scores.informed
    heads["probabilities"] = scores.probabilities
    heads["predicted"] = scores.predicted
    heads["lasting"] = MISSING if scores.lasting is None else scores.lasting
    for column, name in enumerate(_label_keys(batch.schema)):
        heads["keys"][:, column] = batch.raw[name]
    return _pack(heads, evidence, zip(*terms, strict=True))


def _tokens(bag: Bag, names: Sequence[str]) -> list[list[str] | dict[str, float]]:
    """Return each row's tokens in order: as a list if each counts 1, and else with their counts."""
    tokens = list(map(names.__getitem__, bag.codes.tolist()))
    counts = bag.counts.tolist()
    return [
        tokens[start:end]
        if counts[start:end].count(1) == end - start
        else dict(zip(tokens[start:end], counts[start:end], strict=True))
        for start, end in pairwise(bag.starts.tolist())
    ]


def _named(codes: Codes, names: Sequence[str]) -> list[str | None]:
    """Return the name of each code, with None for MISSING."""
    return list(np.array([*names, None], object)[codes].tolist())


def _head(schema: Schema, classes: list[str]) -> np.dtype[Any]:
    """Return the byte layout of an event's head, which has one size within a context."""
    return np.dtype(
        [
            ("zero", "u1"),  # which no event of format 1 begins with
            ("known", "?"),  # whether the model had a class
            ("predicted", "<i4"),
            ("lasting", "<i4"),
            ("evidence_size", "<i4"),
            ("weight", "<f8"),
            ("numbers", "<f8", (len(schema.numeric),)),
            ("probabilities", "<f4", (len(classes),)),
            ("keys", "<i8", (len(_label_keys(schema)),)),
        ]
    )


def _pack(heads: Records, evidence: Blobs, tails: Iterable[tuple[Any, ...]]) -> Blobs:
    """Put each event's head, evidence and tail end to end."""
    heads["evidence_size"] = evidence.sizes
    return side_by_side(rows_of(heads), evidence, Blobs.of(list(map(_encode, tails))))


def unpack_events(releases: Slots, contexts: Mapping[int, bytes], model: ModelShape) -> Joined:
    """Unpack events that met their labels, so that the model can learn and score them.

    They may have waited through a change of config, so they are put in the model's present terms:
    its schema, and its classes followed by any others that were served.
    """
    schema = model.schema
    width = model.evidence_bytes
    count = len(releases)
    groups = list(_by_context(releases, contexts))
    labels, names = releases.coded_labels()
    classes = list(dict.fromkeys([*model.classes, *(c for g in groups for c in g.classes)]))

    predicted = np.full(count, MISSING, np.int32)
    lasting = predicted.copy()
    slots = np.full(count, -1)
    known = np.zeros((count, len(classes)), np.bool_)
    probabilities = np.zeros((count, len(classes)))
    batches = []
    guesses: list[Any] = []
    segments: dict[str, NDArray[np.object_]] = {}
    levels: list[Levels] = []
    for rows, heads, evidence, tails, then, served_classes, segment_fields in groups:
        columns = list(map(classes.index, served_classes))
        tail = _columns_of(tails)
        terms = tail[: len(then.discrete)]
        guessed, *segment_values = tail[len(then.discrete) :]
        for field, values in zip(segment_fields, segment_values, strict=True):
            segments.setdefault(field, np.full(count, None, object))[rows] = list(values)
        batches.append(_rows(heads, terms, then, Coded(labels[rows], names)).with_schema(schema))
        predicted[rows] = recode(heads["predicted"], columns)
        lasting[rows] = recode(heads["lasting"], columns)
        known[rows[:, None], np.array(columns, np.int64)] = heads["known"][:, None]
        if len(set(columns)) == len(columns):
            probabilities[rows[:, None], columns] = heads["probabilities"]
        else:  # classes that were served apart have become one
            for column, served in zip(columns, heads["probabilities"].T, strict=True):
                probabilities[rows, column] += served
        guesses += guessed if guessed.values[0] else ()
        if width and not columns:  # an empty model served them, so the kernel fills these in
            sample = rows[:: evidence_stride(model)]
            slots[sample] = sum(map(len, levels)) + np.arange(len(sample))
            levels.append(np.full((len(sample), len(classes), width), UNKNOWN_CLASS, np.uint8))
        # Events of one context differ in size where an upgrade came between them.
        for size in sorted(set(evidence.sizes.tolist()) - {0}) if width else ():
            own = evidence.sizes == size
            sample = rows[own]
            saved = records_at(evidence.data, evidence.starts[own], np.dtype(f"V{size}"))
            saved = saved.view(np.uint8).reshape(len(sample), len(columns), -1)
            slots[sample] = sum(map(len, levels)) + np.arange(len(sample))
            levels.append(np.full((len(sample), len(classes), width), UNKNOWN_CLASS, np.uint8))
            converted = converted_levels(saved, then, schema)
            if len(set(columns)) == len(columns):
                levels[-1][:, columns] = converted
            else:  # the lowest level is the strongest evidence for a class
                np.minimum.at(levels[-1].swapaxes(0, 1), columns, converted.swapaxes(0, 1))

    order = np.concatenate([group.rows for group in groups]).argsort()
    batch = concatenate(batches).take(order) if len(batches) > 1 else batches[0]
    table = (
        EvidenceTable(np.concatenate(levels), classes) if levels else EvidenceTable.blank(0, width)
    )
    scores = Scores(
        classes, known, probabilities, predicted, np.zeros(count, np.int64), lasting=lasting
    )
    if guesses:
        scores = replace(scores, baseline_guesses=np.array(guesses, np.int32)[order])
    coded = {field: read_segment(values) for field, values in segments.items()}
    return Joined(batch, SavedEvidence(np.ones(count, np.bool_), slots, table), scores, coded)


def labels_for_history(labelled: Slots, contexts: Mapping[int, bytes]) -> HistoryUpdate:
    """Return these events' labels, with the keys whose label shares they count in."""
    count = len(labelled)
    raw: dict[str, Any] = {}
    for group in _by_context(labelled, contexts):
        for name, column in zip(_label_keys(group.schema), group.heads["keys"].T, strict=True):
            raw.setdefault(name, np.zeros(count, np.int64))[group.rows] = column
    return HistoryUpdate(
        np.zeros(count, np.int64), raw, np.zeros(count, np.bool_), *labelled.coded_labels()
    )


class _Group(NamedTuple):
    """The events of one context, each split into its three parts."""

    rows: Indices
    heads: Records
    evidence: Blobs
    tails: Blobs
    schema: Schema
    classes: list[str]
    segment_fields: list[str]


def _by_context(slots: Slots, contexts: Mapping[int, bytes]) -> Iterator[_Group]:
    """Group events by their context, which gives the layout that they are read by."""
    keys = slots.heads["context"]
    for key in dict.fromkeys(keys.tolist()):
        rows = np.flatnonzero(keys == key)
        schema, classes, segment_fields = _open_context(contexts[key])
        head = _head(schema, classes)
        events = _upgraded(slots.payloads[rows], head)
        heads = records_at(events.data, events.starts, head)
        sizes = heads["evidence_size"].astype(np.int64)
        if ((sizes < 0) | (sizes > events.sizes - head.itemsize)).any():
            raise ValueError("a waiting event is shorter than its head says")
        evidence = Blobs(events.data, events.starts + head.itemsize, sizes)
        tails = Blobs(events.data, evidence.starts + sizes, events.sizes - head.itemsize - sizes)
        yield _Group(rows, heads, evidence, tails, schema, classes, segment_fields)


def _upgraded(events: Blobs, head: np.dtype[Any]) -> Blobs:
    """Rewrite any events of format 1, whose first byte is not 0, in today's layout."""
    rows = np.flatnonzero(events.spans.data[events.starts])
    if not len(rows):
        return events
    old = list(map(_decode_format_1, events[rows]))
    heads = np.zeros(len(rows), head)
    for name in ("known", "predicted", "weight"):
        heads[name] = [getattr(event, name) for event in old]
    for name in ("numbers", "probabilities"):
        data = b"".join([getattr(event, name) for event in old])
        heads[name] = np.frombuffer(data, heads[name].dtype).reshape(heads[name].shape)
    heads["lasting"] = MISSING
    new = _pack(heads, Blobs.of([e.evidence for e in old]), [(*e.terms, None) for e in old])
    order = np.arange(len(events))
    order[rows] = len(events) + np.arange(len(rows))
    return Blobs.concatenate([events, new])[order]


def _columns_of(tails: Blobs) -> list[Coded]:
    """Decode tails into a column for each of their items. Equal tails are decoded once."""
    codes, distinct = factorized(tails)
    return [Coded(codes, [*column]) for column in zip(*map(_decode, distinct), strict=True)]


@lru_cache(maxsize=8)
def _open_context(data: bytes) -> tuple[Schema, list[str], list[str]]:
    """Read a context's schema, classes and segment fields."""
    context = msgspec.msgpack.decode(data, type=_Context)
    return Schema.parse(context.features), list(map(respelled, context.classes)), context.segments


def _label_keys(schema: Schema) -> list[str]:
    """Return the key columns that an event must keep, for its label to reach their shares."""
    return sorted({d.key_column for d in schema.of_history.values() if d.derive == "label_share"})


def _rows(heads: Records, terms: list[Coded], schema: Schema, labels: Coded) -> Batch:
    """Rebuild events' features as a labelled batch."""
    names = (feature.name for feature in schema.numeric + schema.discrete)
    columns = dict(zip(names, [*heads["numbers"].T, *terms], strict=True))
    batch, _ = build_batch(schema, len(heads), columns, labels)
    batch.weights[:] = heads["weight"]
    return batch
