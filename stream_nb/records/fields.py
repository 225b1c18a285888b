"""Finding a named field in JSON objects, and what a schema says of it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from stream_nb.errors import InputError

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


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, str]:
    """For each wanted name that has a column, its name. Case and padding do not count.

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
    """As `match_names`, but a dotted name may also reach into a column of nested objects."""
    heads = {name: name.partition(".")[0] for name in wanted}
    outer = match_names(heads.values(), names)
    return {name: outer[head] for name, head in heads.items() if head in outer} | match_names(
        wanted, names
    )


def _fold(name: str) -> str:
    return " ".join(name.casefold().split())
