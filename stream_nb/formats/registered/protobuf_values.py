"""Protobuf's fields as the values that their JSON equivalents would have.

A field without presence is 0, "" or false when it is absent, since that is how those are sent.
"""

from collections.abc import Callable
from functools import lru_cache
from operator import attrgetter
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor as Field

from stream_nb.formats import logical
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
_CACHED = 100_000


def _timestamp(time: Any) -> str:
    try:
        return logical.timestamp_text(time.seconds * 10**9 + time.nanos, 10**9)
    except OverflowError:  # a dead letter, if it is the record's time
        return f"{time.seconds} seconds after 1970"


def _any_value(value: Any) -> Any:
    kind = value.WhichOneof("kind")
    if kind in (None, "null_value"):
        return None
    return _getter(value.DESCRIPTOR.fields_by_name[kind])(value)


def _only_field(message: Any) -> Any:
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
    descriptor = type(message).DESCRIPTOR  # a field may have that name
    if known := _WELL_KNOWN.get(descriptor.full_name):
        return known[1](message)
    return {field.name: _getter(field)(message) for field in descriptor.fields}


def column(descriptor: Any, messages: list[Any], name: str, numeric: bool) -> Column:
    """The field with that dotted name in each message. It converts no other field."""
    head, dot, rest = name.partition(".")
    if (field := descriptor.fields_by_name.get(head)) is None:
        return np.full(len(messages), np.nan) if numeric else [None] * len(messages)
    if dot and _has_fields(field):
        given = [at for at, message in enumerate(messages) if message.HasField(head)]
        inner = [getattr(messages[at], head) for at in given]
        found = column(field.message_type, inner, rest, False)
        return list(map(dict(zip(given, found, strict=True)).get, range(len(messages))))
    if dot:
        return field_values([{head: _getter(field)(message)} for message in messages], name)
    if field.type in (Field.TYPE_DOUBLE, Field.TYPE_FLOAT) and not field.is_repeated:
        numbers = np.fromiter(map(attrgetter(head), messages), np.float64, len(messages))
        if field.type == Field.TYPE_FLOAT:
            rewrite_as_written(numbers)
        if field.has_presence:  # only one that reads as its default can be absent
            for at in np.flatnonzero(numbers == field.default_value).tolist():
                numbers[at] = numbers[at] if messages[at].HasField(head) else np.nan
        return numbers if numeric else [None if n != n else n for n in numbers.tolist()]
    return list(map(_getter(field), messages))


def describe(node: Any) -> Described[Any]:
    """Of a field, or of the root's message type."""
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
    inner = field.message_type
    return inner is not None and not field.is_repeated and inner.full_name not in _WELL_KNOWN


@lru_cache(_CACHED)
def _getter(field: Any) -> Convert:
    name, get, inner = field.name, attrgetter(field.name), field.message_type
    if inner is not None and inner.GetOptions().map_entry:
        of_value = _converter(inner.fields_by_name["value"]) or _unchanged
        return lambda message: {str(key): of_value(value) for key, value in get(message).items()}
    convert = (given := _converter(field)) or _unchanged
    if field.is_repeated:
        return lambda message: list(map(convert, get(message)))
    if field.has_presence:
        return lambda message: convert(get(message)) if message.HasField(name) else None
    return (lambda message: convert(get(message))) if given else get


def _converter(field: Any) -> Convert | None:
    if field.message_type is not None:
        return as_json
    if field.enum_type is not None:
        names = {value.number: value.name for value in reversed(field.enum_type.values)}
        return lambda number: names.get(number, number)
    if field.type == Field.TYPE_BYTES:
        return logical.base64_text
    return _single if field.type == Field.TYPE_FLOAT else None


def _single(number: float) -> float:
    rewrite_as_written(one := np.array([number]))
    return float(one[0])


def _unchanged(value: Any) -> Any:
    return value
