"""Messages in any mix of formats and schemas, parsed in their order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.framing import SchemaKey, find_frames, foreign_framing, may_be_binary
from stream_nb.formats.json_columns import JsonColumns
from stream_nb.formats.parsed import Parsed, Row, Wanted
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Coded, Column, Rejection
from stream_nb.records.fields import ABSENT, NO_TYPES, FieldTypes, find_field
from stream_nb.records.messages import Messages


class SchemaReader(Protocol):
    """Decodes the payloads of one registered schema. A bad one is rejected, and never raises."""

    def read(self, payloads: Sequence[bytes], wanted: Wanted) -> Parsed:
        """Decode messages' values, with columns for the wanted fields."""

    def read_keys(self, payloads: Sequence[bytes]) -> list[Any]:
        """Decode each key into any JSON value, or a Rejection."""


# For each schema: its reader, or why its messages are dead letters.
Schemas = Mapping[SchemaKey, SchemaReader | Rejection]
Places = Sequence[int] | Indices  # of some messages, among all


class Parser:
    """Parses plain JSON, and the Avro, Protobuf or JSON that names a registered schema."""

    def __init__(
        self,
        names: Sequence[str] = (),
        numeric: Collection[str] = (),
        schemas: Schemas | None = None,
        id: str | None = None,
    ) -> None:
        """Prepare to read the fields `names`, of which the `numeric` ones serve only as numbers.

        Without `schemas`, every message is taken as plain JSON. With it, a schema id that it lacks
        is unknown to the registry.
        """
        self._wanted = Wanted(tuple(dict.fromkeys(names)), frozenset(numeric), id)
        self._json = JsonColumns(self._wanted)
        self._schemas = schemas

    def parse(self, messages: Messages) -> Parsed:
        """Parse the messages' values, a schema at a time, and return them in their own order."""
        if self._schemas is None:
            return self._parse_json(messages)
        parts: list[tuple[Places, Parsed]] = []
        is_plain = np.ones(len(messages), np.bool_)
        for schema, (rows, payloads) in find_frames(messages, "value").items():
            is_plain[rows] = False
            reader = self._schemas.get(schema) or _unknown(schema)
            if isinstance(reader, Rejection):
                parts.append((rows, rejected(len(rows), reader)))
            else:
                parts.append((rows, reader.read(payloads, self._wanted)))
        plain = np.flatnonzero(is_plain)
        if len(plain):
            parts.append((plain, self._parse_json(messages.take(plain))))
        return merged(parts, len(messages))

    def _parse_json(self, messages: Messages) -> Parsed:
        """Parse values as plain JSON. The rejection of one that is framed instead says so."""
        return _explain_framed(self._json.read(messages.values), messages)

    @property
    def reads_frames(self) -> bool:
        """True if there is a Schema Registry, so that framed messages can be decoded."""
        return self._schemas is not None

    def framed_keys(self, messages: Messages) -> dict[int, Any]:
        """Decode the keys that name a schema, and return each value or Rejection by its index.

        An unreadable key that may be a binary number is left out: it may look framed by chance.
        """
        if self._schemas is None:
            return {}
        keys: dict[int, Any] = {}
        for schema, (rows, payloads) in find_frames(messages, "key").items():
            reader = self._schemas.get(schema) or _unknown(schema)
            if isinstance(reader, Rejection):
                found = [reader] * len(rows)
            else:
                found = reader.read_keys(payloads)
            for row, key in zip(rows, found, strict=True):
                if not isinstance(key, Rejection):
                    keys[row] = key
                elif not may_be_binary(messages.keys[row]):
                    keys[row] = key._replace(error=f"in the key, which is the id: {key.error}")
        return keys


def key_as_id(key: Any, field: str) -> Any:
    """Return the id in a decoded key: its field of that name, its only field, or all of it.

    A key of several fields becomes JSON with sorted names, so that equal keys give equal ids.

    >>> [key_as_id(key, "id") for key in (7, {"no": 7}, {"a": 1, "id": 7}, {"b": 1, "a": 7})]
    [7, 7, 7, '{"a":7,"b":1}']
    """
    if not isinstance(key, dict):
        return key
    own = find_field(key, field)
    if own is not ABSENT:
        return own
    if len(key) == 1:
        (only,) = key.values()
        return key_as_id(only, field)
    return msgspec.json.encode(key, order="sorted").decode()


def _unknown(schema: SchemaKey) -> Rejection:
    """Return the rejection of messages whose schema id the registry does not know."""
    return Rejection("unknown_schema", f"the registry has no schema with the id {schema.id}")


def rejected(count: int, why: Rejection) -> Parsed:
    """Return the parse of `count` messages that are all rejected for the same reason."""
    return Parsed(
        lambda _: np.full(count, None),
        lambda: [{} for _ in range(count)],
        dict.fromkeys(range(count), why),
        [NO_TYPES] * count,
    )


def merged(parts: Sequence[tuple[Places, Parsed]], count: int) -> Parsed:
    """Put groups of messages that were parsed apart back into their original order.

    Each part comes with the indices of its messages. Together they have every index once.
    """
    places = np.concatenate([np.empty(0, np.int64), *(rows for rows, _ in parts if len(rows))])
    if len(parts) == 1 and np.array_equal(places, np.arange(count)):
        return parts[0][1]
    order = np.argsort(places, kind="stable")

    def in_order(each: Callable[[Parsed], Any]) -> Any:
        return _joined([each(part) for _, part in parts], order)

    rejections = {int(rows[at]): why for rows, part in parts for at, why in part.rejections.items()}
    types: list[FieldTypes] = in_order(lambda part: part.types)
    objects: Callable[[], list[Row]] = cache(lambda: in_order(lambda part: part.objects()))
    return Parsed(lambda name: in_order(lambda part: part.column(name)), objects, rejections, types)


def _joined(pieces: list[Any], order: Indices) -> Column:
    """Join pieces of a column, and reorder them. A compact form that they share is kept."""
    if not pieces:
        return []
    if all(isinstance(piece, np.ndarray) and piece.dtype.kind == "f" for piece in pieces):
        return np.concatenate(pieces)[order]
    if all(isinstance(piece, AsciiIds) for piece in pieces):
        return AsciiIds.concatenate(pieces)[order]
    if all(isinstance(piece, Coded) for piece in pieces):
        codes = []
        values: list[Any] = []
        for piece in pieces:
            codes.append(piece.codes + len(values))
            values += piece.values
        return Coded(np.concatenate(codes)[order], values)
    joined = list(chain.from_iterable(map(_listed, pieces)))
    return list(map(joined.__getitem__, order.tolist()))


def _listed(column: Column) -> Sequence[Any]:
    """Return a column as Python's own values, so that it can be joined with lists."""
    return column.tolist() if isinstance(column, np.ndarray) else column


def _explain_framed(parsed: Parsed, messages: Messages) -> Parsed:
    """Reword the rejection of each message that is no JSON because a serializer framed it.

    "Not JSON" would not tell the user to set a registry, or that this framing cannot be read.
    """
    if not parsed.rejections:
        return parsed
    bad = sorted(parsed.rejections)
    for row in bad:
        if error := foreign_framing(messages[row]):
            parsed.rejections[row] = Rejection("foreign_framing", error)
    for schema, frames in find_frames(messages.take(np.array(bad)), "value").items():
        error = (
            f"the record is Avro, Protobuf or JSON Schema, framed with the schema id {schema.id}."
            ' To read it, add the Schema Registry to the config: [registry] url = "https://..."'
        )
        parsed.rejections.update({bad[row]: Rejection("no_registry", error) for row in frames.rows})
    return parsed
