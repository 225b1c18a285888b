"""Refusing a row whose label or time lost its meaning in one of Kafka Connect's converters."""

from collections.abc import Sequence

from stream_nb.errors import quote
from stream_nb.formats.envelopes import Change
from stream_nb.formats.record_fields import LabelShape
from stream_nb.records.columns import Rejection
from stream_nb.records.fields import FieldTypes, field_value, is_never_missing

# The year 10000 in days. As seconds it is February 1970, when no table's row was written.
_LAST_DAY = 2_932_897


def lost_meaning(
    change: Change, shape: LabelShape, time_fields: Sequence[str], *, on_label_topic: bool
) -> Rejection | None:
    """Reject a change whose label may be a NULL, or whose time has lost its unit."""
    # A plain message on a label topic exists to give a label, so its label is not NULL.
    is_plain_label = on_label_topic and change.operation == "row"
    if not (shape.value or is_plain_label):
        error = lost_nulls(shape.label, change.types)
        if error:
            return Rejection("bad_envelope", error)
    for time_field in () if on_label_topic else time_fields:
        error = _lost_unit(time_field, change)
        if error:
            return Rejection("bad_value", error)
    return None


def lost_nulls(label: str, types: FieldTypes) -> str | None:
    """Explain why the label's field cannot be trusted, if Protobuf writes its NULL as a class.

    Its other values are no use either, since alone they would teach a model without that class.
    """
    if not is_never_missing(label, types):
        return None
    return (
        f"the label's field {label!r} is a plain proto3 field, so a NULL cannot be told from false"
        " or 0. Set value.converter.optional.for.nullables=true on the connector"
    )


def _lost_unit(time_field: str, change: Change) -> str | None:
    """Return an error if a time has lost its unit, and is too small for its size to tell it.

    Debezium writes a date in days, which would be read as seconds.
    """
    time = field_value(change.row, time_field)
    if type(time) is not int or time >= _LAST_DAY:
        return None
    if remedy := _unit_remedy(time_field, change.types):
        return f"field {time_field!r} is {quote(time)}, which may be a time in days. {remedy}"
    return None


def _unit_remedy(time_field: str, types: FieldTypes) -> str | None:
    """Name the setting that keeps a time's unit, if the converter has dropped it."""
    if not types:
        return "Without a schema its unit is lost. Set schemas.enable=true"
    if time_field in types and types[time_field].presence:
        return "ProtobufConverter drops its unit. Set time.precision.mode=isostring or connect"
    return None
