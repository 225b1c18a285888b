"""Messages in any mix of formats and schemas, parsed in their order."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from typing import Any, Protocol

import msgspec
import numpy as np

from stream_nb.formats.framing import SchemaKey, find_frames, foreign_framing, may_be_binary
from stream_nb.formats.json_columns import JsonColumns
from stream_nb.formats.parsed import Parsed, Row, Wanted
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import ABSENT, NO_TYPES, FieldTypes, find_field
from stream_nb.records.messages import Messages


class SchemaReader(Protocol):
    """Reads what one registered schema wrote. Neither method raises on a payload's account."""

    def read(self, payloads: Sequence[bytes], wanted: Wanted) -> Parsed: ...

    def read_keys(self, payloads: Sequence[bytes]) -> list[Any]:
        """Each one's value as in JSON, which need not be an object; or a Rejection."""


# For each schema: its reader, or why its messages are dead letters.
Schemas = Mapping[SchemaKey, SchemaReader | Rejection]


class Parser:
    def __init__(
        self,
        names: Sequence[str] = (),
        numeric: Collection[str] = (),
        schemas: Schemas | None = None,
        id: str | None = None,
    ) -> None:
        """An id that `schemas` lacks is unknown to the registry. Without it, all is plain JSON."""
        self._wanted = Wanted(tuple(dict.fromkeys(names)), frozenset(numeric), id)
        self._json = JsonColumns(self._wanted)
        self._schemas = schemas

    def parse(self, messages: Messages) -> Parsed:
        if self._schemas is None:
            return self._parse_json(messages)
        parts, plain = [], np.ones(len(messages), np.bool_)
        for schema, (rows, payloads) in find_frames(messages, "value").items():
            plain[rows] = False
            reader = self._schemas.get(schema) or _unknown(schema)
            if isinstance(reader, Rejection):
                parts.append((rows, rejected(len(rows), reader)))
            else:
                parts.append((rows, reader.read(payloads, self._wanted)))
        if len(left := np.flatnonzero(plain)):
            parts.append((left.tolist(), self._parse_json(messages.take(left))))
        return merged(parts, len(messages))

    def _parse_json(self, messages: Messages) -> Parsed:
        return _naming_frames(self._json.read(messages.values), messages)

    @property
    def reads_frames(self) -> bool:
        return self._schemas is not None

    def framed_keys(self, messages: Messages) -> dict[int, Any]:
        """For each framed key, by its message's index: its value, or a Rejection."""
        keys: dict[int, Any] = {}
        if self._schemas is not None:
            for schema, (rows, payloads) in find_frames(messages, "key").items():
                reader = self._schemas.get(schema) or _unknown(schema)
                found = (
                    [reader] * len(rows)
                    if isinstance(reader, Rejection)
                    else reader.read_keys(payloads)
                )
                for row, key in zip(rows, found, strict=True):
                    if not isinstance(key, Rejection):
                        keys[row] = key
                    elif not may_be_binary(messages.keys[row]):
                        keys[row] = key._replace(error=f"in the key, which is the id: {key.error}")
        return keys


def key_as_id(key: Any, field: str) -> Any:
    """A key's field of that name, or its only field; else the whole key.

    >>> [key_as_id(key, "id") for key in (7, {"no": 7}, {"a": 1, "id": 7}, {"b": 1, "a": 7})]
    [7, 7, 7, '{"a":7,"b":1}']
    """
    if not isinstance(key, dict):
        return key
    if (own := find_field(key, field)) is not ABSENT:
        return own
    if len(key) == 1:
        return key_as_id(*key.values(), field)  # type: ignore[call-arg]
    return msgspec.json.encode(key, order="sorted").decode()


def _unknown(schema: SchemaKey) -> Rejection:
    return Rejection("unknown_schema", f"the registry has no schema with the id {schema.id}")


def rejected(count: int, why: Rejection) -> Parsed:
    return Parsed(
        lambda _: np.full(count, None),
        lambda: [{} for _ in range(count)],
        dict.fromkeys(range(count), why),
        [NO_TYPES] * count,
    )


def merged(parts: Sequence[tuple[list[int], Parsed]], count: int) -> Parsed:
    """Each part has the indices of its messages. Together they have every index once."""
    if len(parts) == 1 and parts[0][0] == list(range(count)):
        return parts[0][1]
    places = np.array([row for rows, _ in parts for row in rows], np.int64)
    order = np.argsort(places)

    def in_order(each: Callable[[Parsed], Any]) -> Any:
        pieces = [each(part) for _, part in parts]
        if pieces and all(isinstance(p, np.ndarray) and p.dtype.kind == "f" for p in pieces):
            return np.concatenate(pieces)[order]
        joined = [value for piece in pieces for value in _listed(piece)]
        return list(map(joined.__getitem__, order.tolist()))

    rejections = {rows[at]: why for rows, part in parts for at, why in part.rejections.items()}
    types: list[FieldTypes] = in_order(lambda part: part.types)
    objects: Callable[[], list[Row]] = cache(lambda: in_order(lambda part: part.objects()))
    return Parsed(lambda name: in_order(lambda part: part.column(name)), objects, rejections, types)


def _listed(column: Column) -> Sequence[Any]:
    return column.tolist() if isinstance(column, np.ndarray) else column


def _naming_frames(parsed: Parsed, messages: Messages) -> Parsed:
    """Where a message is no JSON because it is framed, make its rejection say so."""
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
