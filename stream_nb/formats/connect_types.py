"""Kafka Connect's types: what its inline schema declares, and its values as plain JSON ones."""

import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any

import msgspec

from stream_nb.formats.logical import date_text, decimal_number, timestamp_text
from stream_nb.formats.parsed import Row
from stream_nb.records.fields import NO_TYPES, FieldType, FieldTypes

LOST_SCALE = (
    "Kafka Connect writes a decimal in Base64, and without a schema its scale is lost. Set"
    " decimal.handling.mode=double on the connector"
)
UNAVAILABLE = "__debezium_unavailable_value"  # a large value that an update left as it was

_DECIMAL = "org.apache.kafka.connect.data.Decimal"
_ANY_SCALE_DECIMAL = "io.debezium.data.VariableScaleDecimal"
_ZONED_TIME = "io.debezium.time.ZonedTimestamp"
_DAY = 86_400 * 10**9
# The unit of each type of time that is written as a count since 1970.
_NANOSECONDS = {
    "org.apache.kafka.connect.data.Date": _DAY,
    "org.apache.kafka.connect.data.Timestamp": 10**6,
    "io.debezium.time.Date": _DAY,
    "io.debezium.time.Timestamp": 10**6,
    "io.debezium.time.MicroTimestamp": 10**3,
    "io.debezium.time.NanoTimestamp": 1,
}
_TIMES = (*_NANOSECONDS, _ZONED_TIME, "io.debezium.time.IsoDate", "io.debezium.time.IsoTimestamp")
_BASES_BY_NAME: dict[str, Any] = {
    **dict.fromkeys(_TIMES, "time"),
    _ANY_SCALE_DECIMAL: "fraction",
    "io.debezium.data.Enum": "choice",
}
_BASES: dict[str, Any] = {
    **dict.fromkeys(("int8", "int16", "int32", "int64"), "integer"),
    "float": "fraction",
    "double": "fraction",
    "string": "text",
    "boolean": "flag",
    "bytes": "bytes",
}
_UNAVAILABLE_TEXTS = {UNAVAILABLE, b64encode(UNAVAILABLE.encode()).decode()}
_SHORT_BASE64 = re.compile(r"[A-Za-z0-9+/]{2,22}={0,2}")
_MAX_DEPTH = 10


class _Schema(msgspec.Struct):
    """A struct or a field in the schema that Connect's JsonConverter writes beside each value."""

    type: str
    field: str = ""
    name: str | None = None
    fields: list["_Schema"] = []
    parameters: dict[str, str] = {}
    default: Any = None


@lru_cache(maxsize=64)
def inline_types(schema: bytes) -> FieldTypes | None:
    """Return the field types in a JsonConverter `schema`, or None if it is no such schema.

    Every message repeats its schema, so the result is cached.
    """
    try:
        root = msgspec.json.decode(schema, type=_Schema | None)
        return dict(_declared(root, "")) if root else NO_TYPES
    except (ValueError, RecursionError):
        return None


def _declared(struct: _Schema, prefix: str) -> Iterator[tuple[str, FieldType]]:
    """Yield the dotted name and the type of each field in a struct, nested ones included."""
    for each in struct.fields:
        name = prefix + each.field
        base = _BASES.get(each.type, "other")
        scale = int(each.parameters.get("scale", "")) if each.name == _DECIMAL else None
        yield name, FieldType(base, each.name or "", scale, each.default is not None)
        yield from _declared(each, f"{name}.")


class RowTypes:
    """Converts one schema's rows from Connect's encodings to plain JSON values.

    The rows lie under `prefix` in their messages, such as "after." in a Debezium change event.
    """

    def __init__(self, types: FieldTypes, prefix: str) -> None:
        # A converter that marks one field as nullable marks them all, so the rest are NOT NULL.
        marks_nulls = any(own.presence == "explicit" for own in types.values())
        self.declared: FieldTypes = {
            name.removeprefix(prefix): own._replace(
                base=_plain_base(own),
                presence="explicit" if own.presence and marks_nulls else own.presence,
            )
            for name, own in types.items()
            if name.startswith(prefix)
        }
        conversions = {name: _conversion(own) for name, own in self.declared.items()}
        self._conversions = {name: convert for name, convert in conversions.items() if convert}

    def plain(self, row: Row, prefix: str = "", depth: int = 0) -> Row:
        """Return a copy of the row with decimals as numbers and times in ISO 8601.

        Placeholders for no value become None, so that the model does not learn them as categories.
        """
        plain = dict(row)
        for key, value in row.items():
            if convert := self._conversions.get(prefix + key):
                plain[key] = convert(value)
            elif type(value) is str:
                is_nan = value == "NaN" and prefix + key not in self.declared
                if is_nan or value in _UNAVAILABLE_TEXTS:
                    plain[key] = None
            elif type(value) is dict:
                if value.keys() == {"scale", "value"}:
                    plain[key] = _any_scale_decimal(value)
                elif depth < _MAX_DEPTH:
                    plain[key] = self.plain(value, f"{prefix}{key}.", depth + 1)
            elif value == [UNAVAILABLE]:
                plain[key] = None
        return plain


def needs_converting(types: FieldTypes) -> bool:
    """Tell whether a schema has types, such as Base64 decimals, that mislead unless converted."""
    return any(
        own.scale is not None or (own.connect_name in _BASES_BY_NAME and own.base != "time")
        for own in types.values()
    )


def may_be_decimal(value: object) -> bool:
    """Tell whether a value is Base64 of up to 16 bytes, which is how Connect writes a decimal."""
    return isinstance(value, str) and len(value) % 4 == 0 and bool(_SHORT_BASE64.fullmatch(value))


def _plain_base(own: FieldType) -> Any:
    """Return the base type that a field has once its values are converted to plain JSON."""
    if own.scale is not None:
        return "fraction" if own.scale > 0 else "integer"
    return _BASES_BY_NAME.get(own.connect_name, own.base)


def _conversion(own: FieldType) -> Callable[[Any], Any] | None:
    """Return the function that makes this type's values plain JSON, or None if they are."""
    if own.scale is not None:
        return partial(_decimal, own.scale)
    if own.connect_name == _ANY_SCALE_DECIMAL:
        return _any_scale_decimal
    if own.connect_name in _TIMES:
        return partial(_time, _NANOSECONDS.get(own.connect_name))
    return _nan_as_none if own.base == "fraction" else None


def _nan_as_none(value: Any) -> Any:
    """Turn the text "NaN", which is how Connect writes that float in JSON, into no value."""
    return None if value == "NaN" else value


def _decimal(scale: int, value: Any) -> Any:
    """Decode a Connect decimal: a big-endian integer in Base64, with `scale` decimal places.

    Any other value stays as it is. It is a number already, or validation will reject it.

    >>> _decimal(2, "+y4="), _decimal(0, "ZA=="), _decimal(2, 1.5)
    (-12.34, 100, 1.5)
    """
    if not isinstance(value, str) or not value:
        return value
    try:
        return decimal_number(b64decode(value, validate=True), scale)
    except ValueError:
        return value


def _any_scale_decimal(value: Any) -> Any:
    """Decode Debezium's `{"scale": ..., "value": ...}` decimal, and leave any other value."""
    if not isinstance(value, dict) or type(value.get("scale")) is not int:
        return value
    encoded = value.get("value")
    number = _decimal(value["scale"], encoded)
    return value if number is encoded else number


def _time(unit_ns: int | None, value: Any) -> Any:
    """Write a count of units since 1970 in ISO 8601, and leave a time that is text already.

    PostgreSQL's infinity, as text or as a huge number, is no time and becomes None.
    """
    if type(value) is not int or unit_ns is None:
        return None if value in ("infinity", "-infinity") else value
    try:
        return date_text(value) if unit_ns == _DAY else timestamp_text(value * unit_ns, 10**9)
    except OverflowError:
        return None
