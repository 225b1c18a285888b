"""What each change to a table's row is to the model: a record, a label, or nothing.

A new row is a record, and an update gives at most a late label. The join then lets a row teach
once, however often an update or a restarted connector repeats it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from stream_nb.formats.connect_losses import lost_meaning
from stream_nb.formats.connect_types import LOST_SCALE, UNAVAILABLE, may_be_decimal
from stream_nb.formats.envelopes import Change
from stream_nb.formats.parsed import Row
from stream_nb.formats.record_fields import LabelShape, RecordFields
from stream_nb.records.columns import Rejection
from stream_nb.records.fields import ABSENT, FieldTypes, field_value, find_field
from stream_nb.records.schema import Schema
from stream_nb.records.values import BadValueError, as_name

NO_OPERATION = (
    "Debezium's flattened rows do not say which are updates, so a row is predicted again at each"
    " one. Set add.fields=op on the ExtractNewRecordState transform"
)


@dataclass
class MessageRoles:
    """Messages sorted by what they are, each named by its index."""

    rows: list[Row] = field(default_factory=list)  # a late label's has only its id and label
    rejections: dict[int, Rejection] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)  # tombstone, delete or idle_update
    labels: dict[int, LabelShape] = field(default_factory=dict)  # late ones
    retractions: set[int] = field(default_factory=set)  # those of `labels` that take one back
    creates: list[int] = field(default_factory=list)
    schemaless: set[int] = field(default_factory=set)
    warnings: dict[str, None] = field(default_factory=dict)


class ChangeRules:
    def __init__(self, schema: Schema, fields: RecordFields, *, retracting: bool) -> None:
        self._schema, self._fields = schema, fields
        self._retracting = retracting
        self._own_shape = LabelShape(fields.id, fields.label, None)

    def sort(
        self, opened: Sequence[Change | Rejection], shapes: Mapping[int, LabelShape]
    ) -> MessageRoles:
        """`shapes` has the messages of label topics."""
        changes = MessageRoles([{}] * len(opened))
        for index, change in enumerate(opened):
            if isinstance(change, Rejection):
                changes.rejections[index] = change
            elif change.operation in ("tombstone", "delete"):
                changes.skipped[index] = change.operation
            else:
                shape = shapes.get(index, self._own_shape)
                lost = lost_meaning(
                    change, shape, self._fields.time, on_label_topic=index in shapes
                )
                if lost:
                    changes.rejections[index] = lost
                    continue
                self._add(index, change, shape, index in shapes, changes)
                _note_doubts(change, shape, changes)
        return changes

    def explain(self, changes: MessageRoles, rejections: dict[int, Rejection]) -> None:
        """Adds the remedy to each rejection of a value that only its schema could have read."""
        for index in changes.schemaless & rejections.keys():
            row, why = changes.rows[index], rejections[index]
            for name in (*self._schema.source_fields, *self._fields.names):
                if why.reason == "bad_value" and f"field {name!r}" in why.error:
                    value = field_value(row, name)
                    if "not a number" in why.error and may_be_decimal(value):
                        rejections[index] = why._replace(error=f"{why.error}. {LOST_SCALE}")

    def _add(
        self,
        index: int,
        change: Change,
        shape: LabelShape,
        only_labels: bool,
        changes: MessageRoles,
    ) -> None:
        labelled = _label(change.row, shape) is not None
        repeats = change.operation == "update" or (change.operation == "moved" and labelled)
        if only_labels or repeats:
            self._add_label(index, change, shape, only_labels, changes)
        else:
            changes.rows[index] = change.row
            if change.operation != "row" or change.may_be_an_update:
                changes.creates.append(index)
        if not change.types:
            changes.schemaless.add(index)

    def _add_label(
        self,
        index: int,
        change: Change,
        shape: LabelShape,
        only_labels: bool,
        changes: MessageRoles,
    ) -> None:
        row, before = change.row, change.before
        id, label = field_value(row, shape.id), _label(row, shape)
        same_row = before is not None and field_value(before, shape.id) == id
        old = _label(before, shape) if before and same_row else None
        # On a label topic, only a table's row may have a label that is still to come.
        is_null = change.operation != "row" and find_field(row, shape.label) is not ABSENT
        if label is None and old not in (None, UNAVAILABLE) and self._retracting:
            changes.retractions.add(index)
        elif (is_null or not only_labels) if label is None else label == old:
            changes.skipped[index] = "idle_update"
            return
        changes.labels[index] = shape
        changes.rows[index] = {self._fields.id: id, self._fields.label: label}


def _label(row: Row, shape: LabelShape) -> object:
    """None where it is missing. A bad one stays, to be rejected with the others."""
    label = shape.value or field_value(row, shape.label)
    try:
        return as_name(label)
    except BadValueError:
        return label


def _note_doubts(change: Change, shape: LabelShape, changes: MessageRoles) -> None:
    if change.may_be_an_update:
        changes.warnings[NO_OPERATION] = None
    if not shape.value and (warning := default_warning(shape.label, change.types)):
        changes.warnings[warning] = None


def default_warning(label: str, types: FieldTypes) -> str | None:
    if label not in types or not types[label].has_default:
        return None
    return (
        f"the label's field {label!r} has a default, which Kafka Connect writes in place of NULL,"
        " so unlabelled rows may be learned as that class. Set replace.null.with.default=false on"
        " the value converter, and drop the column's default"
    )
