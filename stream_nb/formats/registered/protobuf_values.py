"""Protobuf's fields as the values that their JSON equivalents would have.

A field without presence is 0, "" or false when it is absent, since that is how those are sent.
"""

from collections.abc import Callable
from functools import lru_cache
from math import isnan
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from stream_nb.formats import logical
from stream_nb.records.batch import Floats
from stream_nb.records.columns import Column
from stream_nb.records.fields import FieldType, field_values

from .declared import Described
from .singles import rewrite_as_written

Convert = Callable[[Any], Any]

_BASES: dict[int, Any] = {
    Field.TYPE_DOUBLE: "fraction",
    Field.TYPE_FLOAT: "fraction",
    Field.TYPE_BOOL: "flag",
    Field.TYPE_STRING: "text",
    Field.TYPE_BYTES: "bytes",
    Field.TYPE_ENUM: "choice",
}
_WRAPPED = "Double Float Int64 UInt64 Int32 UInt32 Bool String Bytes"
_WRAPPERS = {f"google.protobuf.{name}Value" for name in _WRAPPED.split()}
_MAX_CACHED_FIELDS = 100_000


def _timestamp(time: Any) -> str:
    """Write a google.protobuf.Timestamp in ISO 8601, or in words if it is out of range."""
    try:
        return logical.timestamp_text(time.seconds * 10**9 + time.nanos, 10**9)
    except OverflowError:  # a dead letter, if it is the record's time
        return f"{time.seconds} seconds after 1970"


def _any_value(value: Any) -> Any:
    """Return the JSON value that a google.protobuf.Value holds."""
    kind = value.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    return _getter(value.DESCRIPTOR.fields_by_name[kind])(value)


def _only_field(message: Any) -> Any:
    """Return the value of a wrapper message's single field, as JSON would hold it."""
    return _getter(message.DESCRIPTOR.fields[0])(message)


# Messages that stand for one value: its base for `init`, and how to get it.
_WELL_KNOWN: dict[str, tuple[Any, Convert]] = {
    "google.protobuf.Timestamp": ("time", _timestamp),
    "google.protobuf.Duration": ("fraction", lambda d: (d.seconds * 10**9 + d.nanos) / 10**9),
    "google.protobuf.Value": ("other", _any_value),
    "google.type.Date": ("time", lambda d: f"{d.year:04}-{d.month:02}-{d.day:02}"),
    "google.type.TimeOfDay": ("time", lambda t: f"{t.hours:02}:{t.minutes:02}:{t.seconds:02}"),
    "google.type.Decimal": ("fraction", _only_field),
    "confluent.type.Decimal": ("fraction", lambda d: logical.decimal_number(d.value, d.scale)),
    **dict.fromkeys(
        (*_WRAPPERS, "google.protobuf.Struct", "google.protobuf.ListValue"), ("other", _only_field)
    ),
}


def as_json(message: Any) -> Any:
    """Convert a message to a dict, or to a single value if it is of a well-known type."""
    descriptor = type(message).DESCRIPTOR  # a field may have that name
    if descriptor.full_name in _WELL_KNOWN:
        _, convert = _WELL_KNOWN[descriptor.full_name]
        return convert(message)
    return {field.name: _getter(field)(message) for field in descriptor.fields}


def column(descriptor: Any, messages: list[Any], name: str, numeric: bool) -> Column:
    """Return the value of the field with this dotted name in each message.

    No other field is converted, which saves most of the time. A `numeric` column may be an array.
    """
    head, dot, rest = name.partition(".")
    field = descriptor.fields_by_name.get(head)
    if field is None:
        return np.full(len(messages), np.nan) if numeric else [None] * len(messages)
    if dot and _has_fields(field):
        given = [at for at, message in enumerate(messages) if message.HasField(head)]
        inner = [getattr(messages[at], head) for at in given]
        found = column(field.message_type, inner, rest, numeric=False)
        by_index = dict(zip(given, found, strict=True))
        return list(map(by_index.get, range(len(messages))))
    if dot:
        return field_values([{head: _getter(field)(message)} for message in messages], name)
    if field.type in (Field.TYPE_DOUBLE, Field.TYPE_FLOAT) and not field.is_repeated:
        numbers = _float_column(field, messages)
        return numbers if numeric else [None if isnan(n) else n for n in numbers.tolist()]
    return list(map(_getter(field), messages))


def _float_column(field: Any, messages: list[Any]) -> Floats:
    """Return a float or double field of each message, with NaN where it is known to be unset."""
    numbers = np.fromiter(map(attrgetter(field.name), messages), np.float64, len(messages))
    if field.type == Field.TYPE_FLOAT:
        rewrite_as_written(numbers)
    if field.has_presence:  # only one that reads as its default can be absent
        for at in np.flatnonzero(numbers == field.default_value).tolist():
            if not messages[at].HasField(field.name):
                numbers[at] = np.nan
    return numbers


def describe(node: Any) -> Described[Any]:
    """Return the type of a Protobuf field or message type, and the fields nested in it."""
    if not hasattr(node, "message_type"):
        return FieldType("other"), node.fields_by_name.items()
    inner = node.message_type
    if node.is_repeated:
        return FieldType("other"), ()
    if _has_fields(node):
        return describe(inner)
    if inner is None:
        base = _BASES.get(node.type, "integer")
        return FieldType(base, presence="explicit" if node.has_presence else "implicit"), ()
    if inner.full_name in _WRAPPERS:
        return FieldType(_BASES.get(inner.fields[0].type, "integer"), presence="explicit"), ()
    return FieldType(_WELL_KNOWN[inner.full_name][0]), ()


def _has_fields(field: Any) -> bool:
    """Tell whether a field is one nested message, into which a dotted name can reach."""
    inner = field.message_type
    return inner is not None and not field.is_repeated and inner.full_name not in _WELL_KNOWN


@lru_cache(_MAX_CACHED_FIELDS)
def _getter(field: Any) -> Convert:
    """Return the function that takes this field from a message, as JSON would hold it.

    It is built once for each field, so that no message pays for a look at the descriptor.
    """
    name = field.name
    get = attrgetter(name)
    inner = field.message_type
    if inner is not None and inner.GetOptions().map_entry:
        of_value = _converter(inner.fields_by_name["value"])
        return lambda message: {str(key): of_value(value) for key, value in get(message).items()}
    convert = _converter(field)
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    if convert is _unchanged:
        return get
    return lambda message: convert(get(message))


def _converter(field: Any) -> Convert:
    """Return the function that converts one value of this field to what JSON would hold."""
    if field.message_type is not None:
        return as_json
    if field.enum_type is not None:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.type == Field.TYPE_BYTES:
        return logical.base64_text
    return _single if field.type == Field.TYPE_FLOAT else _unchanged


def _single(number: float) -> float:
    """Return the shortest decimal that gives this 32-bit float, as a JSON producer would write."""
    one = np.array([number])
    rewrite_as_written(one)
    return float(one[0])


def _unchanged(value: Any) -> Any:
    return value
