"""Finding a named field in JSON objects, and what a schema says of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from stream_nb.errors import InputError

ABSENT = object()  # a field that a row lacks, as opposed to one that is null


class FieldType(NamedTuple):
    """What a message's schema declares about one field, in terms common to all formats."""

    base: Literal["fraction", "integer", "text", "choice", "flag", "time", "bytes", "other"]
    connect_name: str = ""  # Kafka Connect's, such as io.debezium.time.MicroTimestamp
    scale: int | None = None  # of a Connect decimal that is still Base64
    has_default: bool = False  # other than null
    # Of a Protobuf scalar. An implicit one cannot be null: it is 0, "" or false when it is unset.
    presence: Literal["explicit", "implicit"] | None = None


FieldTypes = Mapping[str, FieldType]  # by dotted name
NO_TYPES: FieldTypes = {}


def field_values(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    """Return a field's value in each row, or None. A dotted name reaches into nested objects."""
    if "." not in name:
        return [row.get(name) for row in rows]
    return [field_value(row, name) for row in rows]


def field_value(row: Mapping[str, Any], name: str) -> Any:
    """Return a field's value, or None if the row lacks it. The name may be dotted."""
    value = find_field(row, name)
    return None if value is ABSENT else value


def find_field(row: Mapping[str, Any], name: str) -> Any:
    """Return a field's value, or ABSENT. A key spelled with the dots wins over a nested one.

    >>> find_field({"card": {"country": "NZ"}}, "card.country")
    'NZ'
    """
    if name in row:
        return row[name]
    head, dot, rest = name.partition(".")
    inner = row.get(head)
    return find_field(inner, rest) if dot and isinstance(inner, dict) else ABSENT


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """Map each wanted name to the file's column of that name, ignoring case and padding.

    An exact match wins, and two inexact ones are refused. A name without a column is left out.

    >>> match_names(["age", "job", "city"], ["AGE", "job", "Job"])
    {'age': 'AGE', 'job': 'job'}
    """
    wanted = list(dict.fromkeys(wanted))
    exact = set(wanted) & set(names)
    spellings: dict[str, list[str]] = {}
    for name in names:
        if name not in exact:
            spellings.setdefault(_fold(name), []).append(name)
    matches = {}
    for name in wanted:
        found = [name] if name in exact else spellings.pop(_fold(name), [])
        if len(found) > 1:
            raise InputError(f"{name!r} could be column {found[0]!r} or {found[1]!r}; rename one")
        if found:
            matches[name] = found[0]
    return matches


def match_columns(wanted: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Map each wanted field to its column, or else to the column of objects that holds it.

    So "card.country" may be found in a Parquet column "card". Names match as in `match_names`.
    """
    heads = {name: name.partition(".")[0] for name in wanted}
    outer = match_names(heads.values(), names)
    nested = {name: outer[head] for name, head in heads.items() if head in outer}
    return nested | match_names(wanted, names)


def _fold(name: str) -> str:
    """Normalise a column's name, so that case and spacing do not count when it is compared."""
    return " ".join(name.casefold().split())
