"""The decoder, which turns messages into a batch.

Each format gives columns of raw values, and the same code then validates them all.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_nb.errors import quote
from stream_nb.formats.changes import ChangeRules, MessageRoles
from stream_nb.formats.decoded import Decoded, LateLabels
from stream_nb.formats.envelopes import envelope_of, open_envelopes, unopened
from stream_nb.formats.ids import MAX_KEY_BYTES, Id, read_ids, structured_keys, take_ids
from stream_nb.formats.label_topics import LabelParser
from stream_nb.formats.parsed import Columns, Parsed
from stream_nb.formats.parser import Parser, Schemas, key_as_id, merged
from stream_nb.formats.record_fields import LabelShape, RecordFields
from stream_nb.records.batch import ARRIVAL, MISSING, Batch, Indices, Mask
from stream_nb.records.blobs import total_bytes
from stream_nb.records.columns import Coded, Column, Field, Rejection
from stream_nb.records.fields import (
    ABSENT,
    FieldTypes,
    field_values,
    find_field,
    is_never_missing,
    match_columns,
    values_within,
)
from stream_nb.records.messages import WHOLE_FILE, Messages
from stream_nb.records.schema import Schema
from stream_nb.records.segment_values import read_segment, take_segments
from stream_nb.records.sources import field_times, read_batch, with_defaults, without_evidence
from stream_nb.records.times import TimeReaders
from stream_nb.records.values import json_number
from stream_nb.records.wrappings import with_wrapping

__all__ = ["MAX_KEY_BYTES", "Decoded", "Decoder", "Id", "LabelShape", "RecordFields"]


class Decoder:
    """Turns messages of any format into records, late labels and rejections."""

    def __init__(
        self,
        schema: Schema,
        fields: RecordFields,
        label_topics: Mapping[str, LabelShape] | None = None,
        classes: Collection[str] | None = None,
        *,
        schemas: Schemas | None = None,
        kept: Sequence[str] = (),
        retracting: bool = False,
        segments: Sequence[str] = (),
    ) -> None:
        """Prepare the parsers for the fields that the features and `fields` name.

        `label_topics` is None if there is no join, and then a late label is rejected. With
        `classes`, a record that has any other label is rejected. The `kept` fields are read too,
        and stay as they were given. With `retracting`, a row's update may take its label back.
        The fields in `segments` are read as categories, for scores to be broken down by.
        """
        kept = [*kept, *segments]
        self._segments = segments
        self._classes = None if classes is None else dict.fromkeys(classes)
        self._schema = schema
        self._fields = fields
        self._label_topics = label_topics
        self._kept = kept
        numeric = _numeric_fields(schema) - {*fields.names, *kept}
        self._parser = Parser([*self.field_names, *kept], numeric, schemas, fields.id)
        self._object_parser = Parser(schemas=schemas)
        self._label_parsers = {
            topic: LabelParser(shape, fields, numeric, schemas)
            for topic, shape in (label_topics or {}).items()
        }
        self._time_parser = Parser([fields.time or "", fields.label], schemas=schemas)
        self._times = TimeReaders(fields.time_format)
        self._rules = ChangeRules(schema, fields, retracting=retracting)

    def decode(self, messages: Messages) -> Decoded:
        """Parse and validate messages. A bad one becomes a rejection, and never raises."""
        columns, shapes, roles = self._open(messages)
        ids, bad_ids = self._read_ids(messages, columns, shapes)
        batch, bad_values = self._read_batch(messages, columns)
        self._rules.add_remedies(roles, bad_values)
        rejections = self._unknown_classes(batch) | bad_ids | bad_values | roles.rejections
        blank = without_evidence(batch, self._fields.time)
        if self._label_topics is not None and self._parser.reads_frames:
            rejections = self._cannot_wait(roles.types, blank) | rejections
        is_file = [partition.number for partition in messages.partitions] == [WHOLE_FILE]
        if is_file and messages.times.any():
            batch.raw[ARRIVAL] = messages.times
        late = self._find_late_labels(blank, batch, ids, rejections)
        # A file's table names every feature, so its rows are valid however empty they are.
        in_doubt = np.flatnonzero(blank & ~late).tolist() if messages.table is None else []
        for index in in_doubt:
            if index in roles.retractions and ids[index] is None:
                roles.skipped[index] = "idle_update" if roles.rows else "tombstone"
            if index in roles.skipped:
                rejections.pop(index, None)
            elif index in rejections:
                continue
            elif index in roles.retractions:
                late[index] = True
            else:
                row = roles.rows[index] if roles.rows else self._parse_one(messages, index)
                why = self._reject_blank(row, shapes.get(index), ids[index], batch.labels[index])
                if why:
                    rejections[index] = why
        decoded = _assemble(messages, batch, ids, rejections, roles, late, columns)
        decoded.warnings.extend(self._times.warnings())
        if not self._segments:
            return decoded
        segments = {field: read_segment(columns(field)) for field in self._segments}
        return replace(decoded, segments=take_segments(segments, decoded.positions))

    def earliest_times(self, messages: Messages) -> Indices:
        """Return the times by which partitions are merged: each record's own, if it has one.

        Nothing happens after it was produced, so the Kafka timestamp counts if it is earlier. It
        also counts for a late label, which may repeat the time of its event.
        """
        field = self._fields.time
        stamps = messages.times
        if not field or _from_topics(messages, self._label_parsers).all():
            return stamps
        own = stamps.copy()
        may_be_late = np.ones(len(messages), np.bool_)
        if not self._fields.envelope:
            column = self._time_parser.parse(messages).column
            given = field_times(Field(field, column(field), {}), self._times[field])
            own = with_defaults(given, stamps)
            labels, _ = Field(self._fields.label, column(self._fields.label), {}).names()
            may_be_late = _from_topics(messages, self._label_parsers)
            may_be_late |= (labels != MISSING) & (own != stamps) & (self._label_topics is not None)
        if may_be_late.any():  # only decoding can tell
            rows = np.flatnonzero(may_be_late)
            decoded = self.decode(messages.take(rows))
            assert decoded.batch.times is not None
            own[rows] = stamps[rows]
            own[rows[decoded.positions]] = decoded.batch.times
        return np.where(stamps < 0, own, np.minimum(own, stamps))  # -1 is "no timestamp"

    def _open(self, messages: Messages) -> tuple[Columns, dict[int, LabelShape], MessageRoles]:
        """Take off the format and any envelope.

        Return the raw columns, the shape of each message that can only be a late label, and the
        roles that are clear before validation.
        """
        shapes = self._label_shapes(messages)
        if messages.table is not None:
            return self._table_columns(messages.table, len(messages)), shapes, MessageRoles()
        if self._fields.envelope:
            changes = open_envelopes(self._object_parser.parse, messages, self._fields.envelope)
            roles = self._rules.assign_roles(changes, shapes)
            return partial(field_values, roles.rows), roles.labels, roles
        parsed = self._parse(messages)
        roles = MessageRoles(rejections=parsed.rejections, types=parsed.types)
        _note_tombstones(messages, shapes, roles)
        return parsed.column, shapes, roles

    def _label_shapes(self, messages: Messages) -> dict[int, LabelShape]:
        """Map the index of each message from a label topic to where that topic keeps its label."""
        topics = self._label_topics
        if not topics:
            return {}
        return {
            index: topics[partition.topic]
            for partition, rows in messages.rows_by_partition()
            if partition.topic in topics
            for index in rows.tolist()
        }

    def _parse(self, messages: Messages) -> Parsed:
        """Parse messages that have no envelope. Each label topic has field names of its own."""
        parts = []
        is_record = np.ones(len(messages), np.bool_)
        for topic, parser in self._label_parsers.items():
            own = _from_topics(messages, [topic])
            if own.any():
                rows = np.flatnonzero(own)
                parts.append((rows, parser.parse(messages.take(rows))))
                is_record &= ~own
        if not parts:
            return self._parser.parse(messages)
        if is_record.any():
            rows = np.flatnonzero(is_record)
            parts.append((rows, self._parser.parse(messages.take(rows))))
        return merged(parts, len(messages))

    def _parse_one(self, messages: Messages, index: int) -> dict[str, Any]:
        """Parse one message with all its fields, to find out why it has no feature."""
        return self._object_parser.parse(messages.take(slice(index, index + 1))).objects()[0]

    def _table_columns(self, table: Mapping[str, Column], rows: int) -> Columns:
        """Return a CSV or Parquet file's columns, with the values that its rows would have as JSON.

        Names match whatever their case, and a column that the file lacks is all None.
        """
        spellings = match_columns([*self.field_names, *self._kept], list(table))

        def column(name: str) -> Column:
            """Return one field's values. Whole ids become integers again, as they are in JSON."""
            if name not in spellings:
                return Coded(np.zeros(rows, np.int32), [None])
            values = table[spellings[name]]
            if spellings[name].count(".") < name.count("."):  # a column of nested objects
                return values_within(values, spellings[name], name)
            if name == self._fields.id and isinstance(values, np.ndarray):
                return list(map(json_number, values.tolist()))
            return values

        return column

    @property
    def field_names(self) -> list[str]:
        """The fields that the features read, and those of the id, label, weight and time."""
        return [*self._schema.source_fields, *self._fields.names]

    def _read_batch(
        self, messages: Messages, column: Columns
    ) -> tuple[Batch, dict[int, Rejection]]:
        """Validate the columns into a batch with a row for every message, and list the bad rows."""
        fields = self._fields
        return read_batch(
            self._schema,
            column,
            messages.times,
            fields.time,
            self._times,
            labels=column(fields.label),
            weights=column(fields.weight) if fields.weight else None,
            label_field=fields.label,
            weight_field=fields.weight or "",
        )

    def _read_ids(
        self, messages: Messages, column: Columns, shapes: dict[int, LabelShape]
    ) -> tuple[Sequence[Id], dict[int, Rejection]]:
        """Return each message's id, from its id field or else its key, and the bad ids.

        Under a registry or an envelope a key may be an object, which is decoded to find the id.
        """
        field = self._fields.id
        ids: Any = column(field)
        bad_keys = {}
        enveloped = self._fields.envelope is not None
        if (self._parser.reads_frames or enveloped) and total_bytes(messages.keys):
            ids = list(ids)
            lacking = [index for index, id in enumerate(ids) if id is None or id == ""]
            keys = structured_keys(self._parser, messages, lacking, enveloped=enveloped)
            for index, key in keys.items():
                if isinstance(key, Rejection):
                    bad_keys[index] = key
                else:
                    ids[index] = key_as_id(key, shapes[index].id if index in shapes else field)
        ids, rejections = read_ids(ids, messages.keys, field)
        return ids, rejections | bad_keys

    def _unknown_classes(self, batch: Batch) -> dict[int, Rejection]:
        """Reject each row whose label is not among the classes that the config lists, if any."""
        if self._classes is None:
            return {}
        listed = f"one of model.classes, {quote(list(self._classes))}"
        unknown = {
            code: Rejection("unknown_class", f"the label {quote(name)} is not {listed}")
            for code, name in enumerate(batch.classes)
            if name not in self._classes
        }
        labels = batch.labels.tolist() if unknown else ()
        return {row: unknown[code] for row, code in enumerate(labels) if code in unknown}

    def _cannot_wait(self, types: Sequence[FieldTypes], blank: Mask) -> dict[int, Rejection]:
        """Reject each record whose schema gives it a label even while that is still to come."""
        label = self._fields.label
        schemas = {id(each): each for each in types}
        unfit = {key for key, each in schemas.items() if is_never_missing(label, each)}
        error = (
            f"the label's field {label!r} is a plain proto3 field, so a record that waits for its"
            " label cannot be told from one with false, 0 or an enum's first value. Declare it"
            " `optional`, or if every record comes with its label, remove [labels]"
        )
        rows = np.flatnonzero(~blank).tolist() if unfit else ()
        return {row: Rejection("bad_value", error) for row in rows if id(types[row]) in unfit}

    def _find_late_labels(
        self, blank: Mask, batch: Batch, ids: Sequence[Id], rejections: dict[int, Rejection]
    ) -> Mask:
        """Mark the valid messages with an id and a label but no feature, if there is a join."""
        if self._label_topics is None:
            return np.zeros(len(batch), np.bool_)
        late = blank & batch.labelled
        if None in ids:
            late &= np.array([id is not None for id in ids], np.bool_)
        late[list(rejections)] = False
        return late

    def _reject_blank(
        self, row: dict[str, Any], shape: LabelShape | None, id: Id, label: int
    ) -> Rejection | None:
        """Explain why a message without any feature's value is neither a record nor a late label.

        Return None if it is a record after all, whose features are named but null.
        """
        if not shape and self._names_a_feature(row):
            return None
        envelope = None if self._fields.envelope else envelope_of(row)
        if envelope:
            return unopened(envelope)
        if shape:
            lacking = shape.id if id is None else shape.label
            return Rejection("bad_label", f"the late label has no field {lacking!r}")
        fields = f"the configured features {quote(self._schema.source_fields)}"
        if id is not None and label >= 0:
            error = f"the record has an id and a label but none of {fields}"
            remedy = "to join such labels, add a [labels] section to the config"
            return Rejection("late_label", f"{error}; {remedy}")
        error = f"the record has none of {fields}; its fields are {quote(list(row))}"
        return Rejection("no_features", with_wrapping(error, row))

    def _names_a_feature(self, row: dict[str, Any]) -> bool:
        """Tell whether the row has a field that a feature reads, even with a null value."""
        names = self._schema.source_fields
        if not names and self._fields.time:  # every feature is derived from the time
            names = [self._fields.time]
        return not names or any(find_field(row, name) is not ABSENT for name in names)


def _numeric_fields(schema: Schema) -> set[str]:
    """Return the fields that features read only as numbers, which may be parsed into floats."""
    derived = schema.of_history.values()
    numeric = {feature.name for feature in schema.numeric if not feature.derivation}
    numeric |= {each.value_field for each in derived if each.value_field}
    numeric -= {feature.name for feature in schema.discrete}
    return numeric - {field for each in derived for field in each.key_fields}


def _from_topics(messages: Messages, topics: Collection[str]) -> Mask:
    """Mark the messages that come from any of these topics."""
    wanted = np.array([partition.topic in topics for partition in messages.partitions], np.bool_)
    return wanted[messages.partition_codes]


def _note_tombstones(
    messages: Messages, shapes: dict[int, LabelShape], roles: MessageRoles
) -> None:
    """Mark each null message as skipped, or as taking a label back if its topic allows that."""
    if None not in messages.values:
        return
    for index, value in enumerate(messages.values):
        if value is None and index in shapes and shapes[index].retracting:
            roles.retractions.add(index)
        elif value is None:
            roles.skipped[index] = "tombstone"


def _assemble(
    messages: Messages,
    batch: Batch,
    ids: Sequence[Id],
    rejections: dict[int, Rejection],
    roles: MessageRoles,
    late: Mask,
    column: Columns,
) -> Decoded:
    """Split a batch that has a row for every message into the records and the late labels."""
    is_record = ~late
    is_record[[*rejections, *roles.skipped]] = False
    records = np.flatnonzero(is_record)
    labels = np.flatnonzero(late)
    label_names = Coded(batch.labels[labels] + 1, [None, *batch.classes])
    creates = np.zeros(len(is_record), np.bool_)
    creates[roles.creates] = True
    return Decoded(
        messages=messages,
        batch=batch.where(is_record),
        positions=records,
        ids=ids if len(records) == len(batch) else take_ids(ids, records),
        rejections=dict(sorted(rejections.items())),
        skipped=Counter(roles.skipped.values()),
        late=LateLabels(labels, take_ids(ids, labels), label_names),
        column=column,
        creates=creates[records],
        row_labels=np.full(len(records), MISSING, np.int32),
        warnings=list(roles.warnings),
    )
