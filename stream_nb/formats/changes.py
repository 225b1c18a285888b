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
    """Which messages are records, late labels, skipped or rejected, each named by its index."""

    rows: list[Row] = field(default_factory=list)  # a late label's has only its id and label
    rejections: dict[int, Rejection] = field(default_factory=dict)
    skipped: dict[int, str] = field(default_factory=dict)  # tombstone, delete or idle_update
    labels: dict[int, LabelShape] = field(default_factory=dict)  # late ones
    retractions: set[int] = field(default_factory=set)  # those of `labels` that take one back
    creates: list[int] = field(default_factory=list)  # new rows, which may be delivered again
    schemaless: set[int] = field(default_factory=set)  # those that declare no types
    types: Sequence[FieldTypes] = ()  # of each message, without an envelope
    warnings: dict[str, None] = field(default_factory=dict)  # an ordered set


class ChangeRules:
    """Decides whether each change to a table's row is a record, a late label or nothing."""

    def __init__(self, schema: Schema, fields: RecordFields, *, retracting: bool) -> None:
        self._schema = schema
        self._fields = fields
        self._time_fields = list(filter(None, [fields.time, *schema.time_fields]))
        self._retracting = retracting
        self._own_shape = LabelShape(fields.id, fields.label, None)

    def assign_roles(
        self, changes: Sequence[Change | Rejection], shapes: Mapping[int, LabelShape]
    ) -> MessageRoles:
        """Give each change its role. `shapes` has the indices of those from label topics."""
        roles = MessageRoles([{}] * len(changes))
        for index, change in enumerate(changes):
            if isinstance(change, Rejection):
                roles.rejections[index] = change
            elif change.operation in ("tombstone", "delete"):
                roles.skipped[index] = change.operation
            else:
                on_label_topic = index in shapes
                shape = shapes.get(index, self._own_shape)
                lost = lost_meaning(change, shape, self._time_fields, on_label_topic=on_label_topic)
                if lost:
                    roles.rejections[index] = lost
                    continue
                self._add(index, change, shape, on_label_topic, roles)
                _add_warnings(change, shape, roles)
        return roles

    def add_remedies(self, roles: MessageRoles, rejections: dict[int, Rejection]) -> None:
        """Name the connector's setting in each rejection that looks like a decimal in Base64.

        Only its schema could have read such a value, and "not a number" would not help the user.
        """
        for index in roles.schemaless & rejections.keys():
            why = rejections[index]
            for name in (*self._schema.source_fields, *self._fields.names):
                if why.reason == "bad_value" and f"field {name!r}" in why.error:
                    value = field_value(roles.rows[index], name)
                    if "not a number" in why.error and may_be_decimal(value):
                        rejections[index] = why._replace(error=f"{why.error}. {LOST_SCALE}")

    def _add(
        self,
        index: int,
        change: Change,
        shape: LabelShape,
        on_label_topic: bool,
        roles: MessageRoles,
    ) -> None:
        """Add a new row as a record. A row that was seen before gives at most a late label."""
        labelled = _label(change.row, shape) is not None
        seen_before = change.operation == "update" or (change.operation == "moved" and labelled)
        if on_label_topic or seen_before:
            self._add_label(index, change, shape, on_label_topic, roles)
        else:
            roles.rows[index] = change.row
            if change.operation != "row" or change.may_be_an_update:
                roles.creates.append(index)
        if not change.types:
            roles.schemaless.add(index)

    def _add_label(
        self,
        index: int,
        change: Change,
        shape: LabelShape,
        on_label_topic: bool,
        roles: MessageRoles,
    ) -> None:
        """Add a change as a late label or a retraction, or skip it if it gives no new label."""
        id = field_value(change.row, shape.id)
        label = _label(change.row, shape)
        old_label = None
        if change.before and field_value(change.before, shape.id) == id:
            old_label = _label(change.before, shape)
        if label is not None:
            is_idle = label == old_label
        elif self._retracting and old_label not in (None, UNAVAILABLE):
            roles.retractions.add(index)
            is_idle = False
        elif on_label_topic:
            # Only a table's row may have a label that is still to come. Others are rejected later.
            is_null = find_field(change.row, shape.label) is not ABSENT
            is_idle = is_null and change.operation != "row"
        else:
            is_idle = True
        if is_idle:
            roles.skipped[index] = "idle_update"
        else:
            roles.labels[index] = shape
            roles.rows[index] = {self._fields.id: id, self._fields.label: label}


def _label(row: Row, shape: LabelShape) -> object:
    """Return the row's label as a class name, or None if it has none.

    A bad label is returned as it is, so that validation rejects it like any other bad value.
    """
    label = shape.value or field_value(row, shape.label)
    try:
        return as_name(label)
    except BadValueError:
        return label


def _add_warnings(change: Change, shape: LabelShape, roles: MessageRoles) -> None:
    """Warn of connector settings under which rows may be predicted twice or learned wrongly."""
    if change.may_be_an_update:
        roles.warnings[NO_OPERATION] = None
    warning = None if shape.value else default_warning(shape.label, change.types)
    if warning:
        roles.warnings[warning] = None


def default_warning(label: str, types: FieldTypes) -> str | None:
    """Return a warning if the label's column has a default, which Connect writes for NULL."""
    if label not in types or not types[label].has_default:
        return None
    return (
        f"the label's field {label!r} has a default, which Kafka Connect writes in place of NULL,"
        " so unlabelled rows may be learned as that class. Set replace.null.with.default=false on"
        " the value converter, and drop the column's default"
    )
