"""JSON messages to a batch, with a verdict on each."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import msgspec
import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from stream_nb.errors import quote
from stream_nb.files.chunks import TableChunk, json_number, match_columns
from stream_nb.formats.plain_json import PlainJson
from stream_nb.records import values
from stream_nb.records.batch import Batch, Indices, Mask
from stream_nb.records.columns import Column, Rejection, build_batch
from stream_nb.records.fields import ABSENT, field_values, find_field
from stream_nb.records.schema import Schema

MAX_RECORD_BYTES = 2 * 2**20
MAX_KEY_BYTES = 2**16

Id = str | int | float | None

_parse_object = msgspec.json.Decoder(dict[str, Any]).decode


class RecordFields(BaseModel):
    """Where a record keeps its id, label and weight: the config's [record] section."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str = Field(default="id", min_length=1)
    label: str = Field(default="label", min_length=1)
    weight: str | None = Field(default=None, min_length=1)


class LabelShape(NamedTuple):
    """How a topic of its own spells late labels."""

    id: str
    label: str
    value: str | None  # a constant, in place of the label field


class LateLabels(NamedTuple):
    messages: Indices
    ids: list[Id]
    labels: list[str]


@dataclass(frozen=True)
class Decoded:
    """Every message is a row of `batch`, a late label, a rejection or a tombstone."""

    batch: Batch
    messages: Indices  # for each row, its message's index
    ids: list[Id]  # for each row
    rejections: dict[int, Rejection]  # by message index, in order
    tombstones: int
    late: LateLabels


class Decoder:
    def __init__(self, schema: Schema, fields: RecordFields, *, joining: bool = False) -> None:
        self._joining = joining
        self._schema = schema
        self._fields = fields
        numeric = {feature.name for feature in schema.numeric} - set(dict(fields).values())
        self._plain = PlainJson(self.field_names, numeric)

    def decode(
        self,
        messages: Sequence[bytes | None],
        keys: Sequence[bytes | None] | None = None,
        shapes: Sequence[LabelShape | None] | None = None,
    ) -> Decoded:
        """A message with a shape is a late label. Never raises on a message's account."""
        shapes = shapes if shapes and any(shapes) else None
        column, unparsed = None if shapes else self._plain.columns(messages), dict[int, Rejection]()
        if column is None:
            rows, unparsed = _parse_all(messages)
            if shapes:
                rows = [
                    self._as_label(r, s) if s and r else r
                    for r, s in zip(rows, shapes, strict=True)
                ]
            column = partial(field_values, rows)
        batch, ids, rejections = self._read(len(messages), column, keys)
        rejections |= unparsed
        blank, tombstones = _without_evidence(batch), []
        late = self._late(blank, batch, ids, rejections)
        for index in np.flatnonzero(blank & ~late).tolist():
            if messages[index] is None:
                rejections.pop(index, None)
                tombstones.append(index)
            elif index in rejections:
                continue
            elif shapes and (shape := shapes[index]):
                lacking = shape.id if ids[index] is None else shape.label
                rejections[index] = Rejection(
                    "bad_label", f"the late label has no field {lacking!r}"
                )
            elif not self._names_a_feature(row := parse_each(messages[index : index + 1])[0]):
                is_label = ids[index] is not None and batch.labels[index] >= 0
                rejections[index] = self._featureless(row, is_label)
        return _sorted_out(batch, ids, rejections, tombstones, late)

    def decode_table(self, table: TableChunk) -> Decoded:
        """What `decode` makes of the same rows as JSON. Names match whatever their case."""
        rows = len(table.lines)
        spellings = match_columns(self.field_names, list(table.columns))

        def column(name: str) -> Column:
            if name not in spellings:
                return [None] * rows
            values = table.columns[spellings[name]]
            if spellings[name].count(".") < name.count("."):  # a column of nested objects
                return field_values([{"": value} for value in values], name[name.index(".") :])
            if name == self._fields.id and isinstance(values, np.ndarray):
                return list(map(json_number, values.tolist()))
            return values

        batch, ids, rejections = self._read(rows, column, None)
        late = self._late(_without_evidence(batch), batch, ids, rejections)
        return _sorted_out(batch, ids, rejections, [], late)

    @property
    def field_names(self) -> list[str]:
        return [*self._schema.specs, *filter(None, dict(self._fields).values())]

    def _read(
        self, rows: int, column: Callable[[str], Column], keys: Sequence[bytes | None] | None
    ) -> tuple[Batch, list[Id], dict[int, Rejection]]:
        fields = self._fields
        batch, bad_values = build_batch(
            self._schema,
            rows,
            {name: column(name) for name in self._schema.specs},
            column(fields.label),
            column(fields.weight) if fields.weight else None,
            label_field=fields.label,
            weight_field=fields.weight or "",
        )
        ids, bad_ids = _read_ids(list(column(fields.id)), keys, fields.id)
        return batch, ids, bad_ids | bad_values

    def _as_label(self, row: dict[str, Any], shape: LabelShape) -> dict[str, Any]:
        id, label = find_field(row, shape.id), shape.value or find_field(row, shape.label)
        fields = (self._fields.id, id), (self._fields.label, label)
        return {name: value for name, value in fields if value is not ABSENT}

    def _late(
        self, blank: Mask, batch: Batch, ids: list[Id], rejections: dict[int, Rejection]
    ) -> Mask:
        if not self._joining:
            return np.zeros(len(batch), np.bool_)
        late = blank & batch.labelled & np.array([id is not None for id in ids], np.bool_)
        late[list(rejections)] = False
        return late

    def _names_a_feature(self, row: dict[str, Any]) -> bool:
        return any(find_field(row, name) is not ABSENT for name in self._schema.specs)

    def _featureless(self, row: dict[str, Any], is_late_label: bool) -> Rejection:
        fields = f"the configured features {quote(list(self._schema.specs))}"
        if is_late_label:
            error = f"the record has an id and a label but none of {fields}"
            return Rejection(
                "late_label", f"{error}; to join such labels, add a [labels] section to the config"
            )
        return Rejection(
            "no_features", f"the record has none of {fields}; its fields are {quote(list(row))}"
        )


def _sorted_out(
    batch: Batch, ids: list[Id], rejections: dict[int, Rejection], tombstones: list[int], late: Mask
) -> Decoded:
    keep, labels = ~late, np.flatnonzero(late)
    keep[[*rejections, *tombstones]] = False
    kept = np.flatnonzero(keep)
    return Decoded(
        batch.where(keep),
        kept,
        ids if len(kept) == len(batch) else [ids[index] for index in kept.tolist()],
        dict(sorted(rejections.items())),
        len(tombstones),
        LateLabels(
            labels,
            [ids[index] for index in labels.tolist()],
            [batch.classes[code] for code in batch.labels[labels].tolist()],
        ),
    )


def _without_evidence(batch: Batch) -> Mask:
    blank = np.isnan(batch.numbers).all(axis=1) & (batch.categories < 0).all(axis=1)
    for bag in batch.bags:
        blank &= np.diff(bag.starts) == 0
    return np.asarray(blank)


def parse_each(messages: Sequence[bytes | None]) -> list[dict[str, Any]]:
    """An empty object stands for each message that is no JSON object."""
    return _parse_all(messages)[0]


def _parse_all(messages: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[int, Rejection]]:
    """An object for each message; an empty one stands in for a tombstone or a rejection."""
    with suppress(TypeError, ValueError, RecursionError):
        if max(map(len, messages)) <= MAX_RECORD_BYTES:
            return list(map(_parse_object, messages)), {}
    rows, rejections = [], {}
    for index, message in enumerate(messages):
        row = {} if message is None else _parse_one(message)
        if isinstance(row, Rejection):
            rejections[index], row = row, {}
        rows.append(row)
    return rows, rejections


def _parse_one(message: bytes) -> dict[str, Any] | Rejection:
    if len(message) > MAX_RECORD_BYTES:
        error = f"the record has {len(message):,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
        return Rejection("too_large", error)
    with suppress(ValueError, RecursionError):
        return _parse_object(message)
    try:
        # Python's json writes NaN for a missing number, and only Python's json reads it.
        row = json.loads(message.decode("utf-8-sig"))
    except RecursionError:
        return Rejection("too_large", "the record is nested too deeply")
    except ValueError as error:
        return Rejection("invalid_json", f"the record is not JSON in UTF-8: {error}")
    if not isinstance(row, dict):
        return Rejection("not_an_object", f"the record is {quote(row)}, not a JSON object")
    return row


def _read_ids(
    ids: list[Any], keys: Sequence[bytes | None] | None, field: str
) -> tuple[list[Id], dict[int, Rejection]]:
    """Each id as it was given, else the message's key."""
    rejections = {}
    if keys and any(keys):
        if max(map(len, filter(None, keys))) > MAX_KEY_BYTES:
            too_long = Rejection("too_large", f"the key is over {MAX_KEY_BYTES:,} bytes long")
            rejections = {
                i: too_long for i, key in enumerate(keys) if len(key or b"") > MAX_KEY_BYTES
            }
        ids = [
            key.decode(errors="backslashreplace")
            if key and (given is None or given == "")
            else given
            for given, key in zip(ids, keys, strict=True)
        ]
    if not _all_plain(ids):
        for index, given in enumerate(ids):
            try:
                if values.as_name(given) is None:
                    ids[index] = None
            except values.BadValueError as bad:
                error = f"the id (field {field!r}, else the key) {bad}"
                rejections.setdefault(index, Rejection(bad.reason, error))
    return ids, rejections


def _all_plain(ids: list[Any]) -> bool:
    """Whether the ids are valid as they are; a quick check that may say no to good ones."""
    types = set(map(type, ids))
    if types == {str}:
        short = max(map(len, ids)) <= values.MAX_NAME_LENGTH
        return short and "".join(ids).isascii() and all(map(str.strip, ids))
    if types == {int}:
        return bool(max(map(abs, ids)) <= values.MAX_NUMBER)
    return types == {type(None)}
