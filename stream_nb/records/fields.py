"""Finding a named field in JSON objects, and what a schema says of it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

ABSENT = object()


class FieldType(NamedTuple):
    base: Literal["fraction", "integer", "text", "choice", "flag", "time", "bytes", "other"]
    connect_name: str = ""  # Kafka Connect's, such as io.debezium.time.MicroTimestamp
    scale: int | None = None  # of a Connect decimal that is still Base64
    has_default: bool = False  # other than null
    # Of a Protobuf scalar. An implicit one cannot be null: it is 0, "" or false when it is unset.
    presence: Literal["explicit", "implicit"] | None = None


FieldTypes = Mapping[str, FieldType]  # by dotted name
NO_TYPES: FieldTypes = {}


def field_values(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    """The field in each row, or None. A dotted name also reaches into nested objects."""
    if "." not in name:
        return [row.get(name) for row in rows]
    return [field_value(row, name) for row in rows]


def field_value(row: Mapping[str, Any], name: str) -> Any:
    return None if (value := find_field(row, name)) is ABSENT else value


def find_field(row: Mapping[str, Any], name: str) -> Any:
    """The field's value, or ABSENT. A key spelled with the dots wins over a nested one.

    >>> find_field({"card": {"country": "NZ"}}, "card.country")
    'NZ'
    """
    if name in row:
        return row[name]
    head, dot, rest = name.partition(".")
    inner = row.get(head)
    return find_field(inner, rest) if dot and isinstance(inner, dict) else ABSENT
