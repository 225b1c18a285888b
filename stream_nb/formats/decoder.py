"""Messages to a batch. Their format gives columns of raw values, which are validated alike."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import quote
from stream_nb.formats.changes import ChangeRules, MessageRoles
from stream_nb.formats.envelopes import envelope_of, open_envelopes, unopened
from stream_nb.formats.ids import MAX_KEY_BYTES, Id, read_ids, structured_keys, take_ids
from stream_nb.formats.parsed import Columns
from stream_nb.formats.parser import Parser, Schemas, key_as_id
from stream_nb.formats.record_fields import LabelShape, RecordFields
from stream_nb.records.batch import ARRIVAL, MISSING, Batch, Codes, Indices, Mask
from stream_nb.records.blobs import total_bytes
from stream_nb.records.columns import Coded, Column, Field, Rejection
from stream_nb.records.fields import ABSENT, field_value, field_values, find_field, match_columns
from stream_nb.records.messages import WHOLE_FILE, DeadLetter, Messages
from stream_nb.records.schema import Schema
from stream_nb.records.sources import field_times, read_batch, without_evidence
from stream_nb.records.values import json_number

__all__ = ["MAX_KEY_BYTES", "Decoded", "Decoder", "Id", "LabelShape", "RecordFields"]


class LateLabels(NamedTuple):
    positions: Indices  # among the messages
    ids: Sequence[Id]
    labels: Coded  # None takes one back


@dataclass(frozen=True)
class Decoded:
    """Every message is a row of `batch`, a late label, a rejection, or skipped."""

    messages: Messages
    batch: Batch
    positions: Indices  # for each row, its message's index
    ids: Sequence[Id]  # for each row
    rejections: dict[int, Rejection]  # by message index, in order
    skipped: Counter[str]  # tombstones, deletes and idle updates
    late: LateLabels
    column: Columns  # a field's raw value in each message
    creates: Mask  # for each row, whether it is a table's new row, which may be delivered again
    row_labels: Codes  # for each row, the label that `with_row_labels_apart` took out, or MISSING
    warnings: list[str]

    def take(self, rows: Indices) -> "Decoded":
        """With only those rows of the batch."""
        return replace(
            self,
            batch=self.batch.take(rows),
            positions=self.positions[rows],
            ids=take_ids(self.ids, rows),
            creates=self.creates[rows],
            row_labels=self.row_labels[rows],
        )

    def with_row_labels_apart(self) -> "Decoded":
        """Take the labels out of a table's new rows, so that only the join has them learned.

        The join remembers ids, so a row teaches once however often it is delivered.
        """
        apart = self.creates & self.batch.labelled
        if not apart.any():
            return self
        apart &= np.array([id is not None for id in self.ids])
        labels = self.batch.labels
        batch = replace(self.batch, labels=np.where(apart, MISSING, labels))
        return replace(self, batch=batch, row_labels=np.where(apart, labels, MISSING))

    @cached_property
    def accepted(self) -> Messages:
        """For each row of the batch: its key, its time and its place."""
        return self.messages.take(self.positions)

    @property
    def dead_letters(self) -> list[DeadLetter]:
        return [DeadLetter(self.messages[at], why) for at, why in self.rejections.items()]


class Decoder:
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
    ) -> None:
        """Without `label_topics`, even empty, there is no join, and a late label is rejected.

        With `classes`, a record that has any other label is rejected. The `kept` fields are read
        too, and stay as they were given. If it is `retracting`, an update may take a label back.
        """
        self._classes = None if classes is None else dict.fromkeys(classes)
        self._schema = schema
        self._fields = fields
        self._label_topics = label_topics
        self._kept = kept
        derived = schema.of_history.values()
        numeric = {feature.name for feature in schema.numeric if not feature.derivation}
        numeric |= {each.value_field for each in derived if each.value_field}
        numeric -= {feature.name for feature in schema.discrete} | set(fields.names)
        numeric -= {field for each in derived for field in each.key_fields}
        self._parser = Parser([*self.field_names, *kept], numeric - set(kept), schemas, fields.id)
        self._whole = Parser(schemas=schemas)
        self._time_parser = Parser([fields.time] if fields.time else [], schemas=schemas)
        self._rules = ChangeRules(schema, fields, retracting=retracting)

    def decode(self, messages: Messages) -> Decoded:
        """Never raises on a message's account."""
        shapes, changes = self._shapes(messages), MessageRoles()
        if messages.table is not None:
            columns = self._table_columns(messages.table, len(messages))
        elif envelope := self._fields.envelope:
            opened = open_envelopes(self._whole.parse, messages, envelope)
            changes = self._rules.sort(opened, shapes)
            columns, shapes = partial(field_values, changes.rows), changes.labels
        else:
            columns, changes.rejections = self._parse(messages, shapes)
            _sort_tombstones(messages, shapes, changes)
        ids, bad_ids = self._ids(messages, columns, shapes)
        batch, bad_values = self._read(messages, columns)
        self._rules.explain(changes, bad_values)
        rejections = self._unknown_classes(batch) | bad_ids | bad_values | changes.rejections
        blank = without_evidence(batch)
        if [p.number for p in messages.partitions] == [WHOLE_FILE] and messages.times.any():
            batch.raw[ARRIVAL] = messages.times
        late = self._late(blank, batch, ids, rejections)
        # A table's row names every feature, so it is valid however empty it is.
        for index in np.flatnonzero(blank & ~late).tolist() if messages.table is None else ():
            if index in changes.retractions and ids[index] is None:
                changes.skipped[index] = "idle_update" if changes.rows else "tombstone"
            if index in changes.skipped:
                rejections.pop(index, None)
            elif index in rejections:
                continue
            elif index in changes.retractions:
                late[index] = True
            else:
                row = changes.rows[index] if changes.rows else self._object(messages, index)
                if why := self._why_blank(row, shapes.get(index), ids[index], batch.labels[index]):
                    rejections[index] = why
        return _sorted_out(messages, batch, ids, rejections, changes, late, columns)

    def earliest_times(self, messages: Messages) -> Indices:
        """Return the times by which partitions are merged: each record's own, if it has one.

        Nothing happens after it was produced, so the Kafka timestamp counts if it is earlier. It
        also counts for a late label, which may repeat the time of its event.
        """
        field = self._fields.time
        stamps = messages.times
        if not field or len(self._shapes(messages)) == len(messages):
            return stamps
        if self._fields.envelope or self._label_topics is not None:
            decoded = self.decode(messages)
            assert decoded.batch.times is not None
            own = stamps.copy()
            own[decoded.positions] = decoded.batch.times
        else:
            column = self._time_parser.parse(messages).column(field)
            own = field_times(Field(field, column, {}), stamps)
        return np.where(stamps < 0, own, np.minimum(own, stamps))  # -1 is "no timestamp"

    def _shapes(self, messages: Messages) -> dict[int, LabelShape]:
        """For each message of a label topic, by its index."""
        topics = self._label_topics or {}
        shares = messages.rows_by_partition() if topics else ()
        return {
            i: topics[p.topic] for p, rows in shares if p.topic in topics for i in rows.tolist()
        }

    def _parse(
        self, messages: Messages, shapes: dict[int, LabelShape]
    ) -> tuple[Columns, dict[int, Rejection]]:
        """Label topics' messages are read apart, so that they do not slow the others."""
        if not shapes:
            parsed = self._parser.parse(messages)
            return parsed.column, parsed.rejections
        values, labels = messages.values, self._whole.parse(messages.take(np.array([*shapes])))
        others = replace(
            messages,
            values=[b"{}" if index in shapes else value for index, value in enumerate(values)],
            headers=messages.headers
            and [None if index in shapes else own for index, own in enumerate(messages.headers)],
        )
        columns, _, rejections, _ = self._parser.parse(others)
        rows, unparsed = labels.objects(), labels.rejections
        own = {name: list(columns(name)) for name in (self._fields.id, self._fields.label)}
        for at, (row, (index, shape)) in enumerate(zip(rows, shapes.items(), strict=True)):
            if at in unparsed:
                rejections[index] = unparsed[at]
            elif values[index] is not None:
                own[self._fields.id][index] = field_value(row, shape.id)
                own[self._fields.label][index] = shape.value or field_value(row, shape.label)
        return lambda name: own[name] if name in own else columns(name), rejections

    def _object(self, messages: Messages, index: int) -> dict[str, Any]:
        return self._whole.parse(messages.take(slice(index, index + 1))).objects()[0]

    def _table_columns(self, table: Mapping[str, Column], rows: int) -> Columns:
        """They mean what the same rows mean as JSON. Names match whatever their case."""
        spellings = match_columns([*self.field_names, *self._kept], list(table))

        def column(name: str) -> Column:
            if name not in spellings:
                return [None] * rows
            values = table[spellings[name]]
            if spellings[name].count(".") < name.count("."):  # a column of nested objects
                return field_values([{"": value} for value in values], name[name.index(".") :])
            if name == self._fields.id and isinstance(values, np.ndarray):
                return list(map(json_number, values.tolist()))
            return values

        return column

    @property
    def field_names(self) -> list[str]:
        return [*self._schema.source_fields, *self._fields.names]

    def _read(self, messages: Messages, column: Columns) -> tuple[Batch, dict[int, Rejection]]:
        fields = self._fields
        return read_batch(
            self._schema,
            column,
            messages.times,
            fields.time,
            labels=column(fields.label),
            weights=column(fields.weight) if fields.weight else None,
            label_field=fields.label,
            weight_field=fields.weight or "",
        )

    def _ids(
        self, messages: Messages, column: Columns, shapes: dict[int, LabelShape]
    ) -> tuple[Sequence[Id], dict[int, Rejection]]:
        field, bad_keys = self._fields.id, {}
        ids: Any = column(field)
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

    def _late(
        self, blank: Mask, batch: Batch, ids: Sequence[Id], rejections: dict[int, Rejection]
    ) -> Mask:
        if self._label_topics is None:
            return np.zeros(len(batch), np.bool_)
        late = blank & batch.labelled
        if None in ids:
            late &= np.array([id is not None for id in ids], np.bool_)
        late[list(rejections)] = False
        return late

    def _why_blank(
        self, row: dict[str, Any], shape: LabelShape | None, id: Id, label: int
    ) -> Rejection | None:
        """For a message without a feature's value that is no late label. None if it is a record."""
        if not shape and self._names_a_feature(row):
            return None
        if not self._fields.envelope and (envelope := envelope_of(row)):
            return unopened(envelope)
        if shape:
            lacking = shape.id if id is None else shape.label
            return Rejection("bad_label", f"the late label has no field {lacking!r}")
        return self._featureless(row, id is not None and label >= 0)

    def _names_a_feature(self, row: dict[str, Any]) -> bool:
        names = [*self._schema.source_fields]
        names += filter(None, [self._fields.time] if not names else ())
        return not names or any(find_field(row, name) is not ABSENT for name in names)

    def _featureless(self, row: dict[str, Any], is_late_label: bool) -> Rejection:
        fields = f"the configured features {quote(self._schema.source_fields)}"
        if is_late_label:
            error = f"the record has an id and a label but none of {fields}"
            return Rejection(
                "late_label", f"{error}; to join such labels, add a [labels] section to the config"
            )
        return Rejection(
            "no_features", f"the record has none of {fields}; its fields are {quote(list(row))}"
        )


def _sort_tombstones(
    messages: Messages, shapes: dict[int, LabelShape], changes: MessageRoles
) -> None:
    for index, value in enumerate(messages.values) if None in messages.values else ():
        if value is None and index in shapes and shapes[index].retracting:
            changes.retractions.add(index)
        elif value is None:
            changes.skipped[index] = "tombstone"


def _sorted_out(
    messages: Messages,
    batch: Batch,
    ids: Sequence[Id],
    rejections: dict[int, Rejection],
    changes: MessageRoles,
    late: Mask,
    column: Columns,
) -> Decoded:
    keep, labels = ~late, np.flatnonzero(late)
    keep[[*rejections, *changes.skipped]] = False
    kept = np.flatnonzero(keep)
    creates = np.zeros(len(keep), np.bool_)
    creates[changes.creates] = True
    return Decoded(
        messages,
        batch.where(keep),
        kept,
        ids if len(kept) == len(batch) else take_ids(ids, kept),
        dict(sorted(rejections.items())),
        Counter(changes.skipped.values()),
        LateLabels(
            labels,
            take_ids(ids, labels),
            Coded(batch.labels[labels] + 1, [None, *batch.classes]),
        ),
        column,
        creates[kept],
        np.full(len(kept), MISSING, np.int32),
        list(changes.warnings),
    )
