"""Finding a named field in JSON objects, and what a schema says of it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from stream_nb.errors import InputError

MAX_DOTS = 32  # of a name, which may stand for nesting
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


def is_never_missing(name: str, types: FieldTypes) -> bool:
    """Tell whether a field has a value even when it is unset. A text's is "", which is missing."""
    declared = types.get(name)
    if declared is None or declared.base in ("text", "bytes"):
        return False
    return declared.presence == "implicit"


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
    >>> find_field({"log.origin": {"file.name": "a"}}, "log.origin.file.name")
    'a'
    """
    if name in row:
        return row[name]
    for outer, rest in _splits(name):
        inner = row.get(outer)
        value = find_field(inner, rest) if isinstance(inner, dict) else ABSENT
        if value is not ABSENT:
            return value
    return ABSENT


@lru_cache(maxsize=4096)
def _splits(name: str) -> list[tuple[str, str]]:
    """Return each way to read a dotted name as an object's key and a name within that object."""
    dots = [at for at, character in enumerate(name) if character == "."]
    return [(name[:at], name[at + 1 :]) for at in dots[:MAX_DOTS]]


def outer_names(name: str) -> list[str]:
    """Return the keys under which a record may hold a dotted field: "a.b", or "a"."""
    return [name, *(outer for outer, _ in _splits(name))]


def values_within(column: Iterable[Any], outer: str, name: str) -> list[Any]:
    """Return a dotted field's values from the column of objects, named `outer`, that holds it."""
    rest = name.split(".", outer.count(".") + 1)[-1]
    return [field_value(value, rest) if isinstance(value, dict) else None for value in column]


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
    heads = [(name, head) for name in wanted for head, _ in _splits(name)]
    outer = match_names((head for _, head in heads), names)
    nested = {name: outer[head] for name, head in heads if head in outer}
    return nested | match_names(wanted, names)


def _fold(name: str) -> str:
    """Normalise a column's name, so that case and spacing do not count when it is compared."""
    return " ".join(name.casefold().split())
