"""Kafka Connect's and Debezium's envelopes, taken off messages of any format."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import msgspec

from stream_nb.errors import quote
from stream_nb.formats.connect_types import RowTypes, inline_types, needs_converting
from stream_nb.formats.parsed import MAX_RECORD_BYTES, Parsed, Row
from stream_nb.records.columns import Rejection
from stream_nb.records.fields import NO_TYPES, FieldTypes
from stream_nb.records.messages import Messages

Envelope = Literal["debezium", "connect"]
# A "row" does not say what happened to it. A row has "moved" when its primary key changed.
Operation = Literal["row", "create", "moved", "update", "delete", "tombstone"]

TABLE_WAIT = "30d"  # the default `labels.wait` under an envelope

_OPERATIONS: dict[str, Operation] = {
    "c": "create",
    "r": "create",  # read in a snapshot
    "u": "update",
    "d": "delete",
    "t": "delete",  # the table was truncated
}
_OLD_KEY = "__debezium.oldkey"


class Change(NamedTuple):
    """What one message holds. Its rows have plain values."""

    operation: Operation
    row: Row
    before: Row | None = None  # an update's old row, if it is given; the values are not plain
    types: FieldTypes = NO_TYPES  # of the row

    @property
    def may_be_an_update(self) -> bool:
        """Debezium flattened it, and left out the operation."""
        return self.operation == "row" and "__deleted" in self.row


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    schema: msgspec.Raw  # most of the message, and the same in the next one
    payload: msgspec.Raw


_split = msgspec.json.Decoder(_WithSchema).decode


def open_envelopes(
    parse: Callable[[Messages], Parsed], messages: Messages, envelope: Envelope
) -> list[Change | Rejection]:
    """One for each message. A message without an envelope is a row."""
    parts = list(map(_payload, messages.values))
    parsed = parse(replace(messages, values=[payload for payload, _ in parts]))
    known: dict[tuple[int, str], RowTypes] = {}

    def row_types(index: int, prefix: str) -> RowTypes:
        types = parts[index][1] or parsed.types[index]
        if (key := (id(types), prefix)) not in known:
            known[key] = RowTypes(types, prefix)
        return known[key]

    def each() -> Iterator[Change | Rejection]:
        for index, body in enumerate(parsed.objects()):
            headers = messages.headers[index] if messages.headers else None
            moved = any(name == _OLD_KEY for name, _ in headers or ())
            if index in parsed.rejections:
                yield parsed.rejections[index]
            elif parts[index][0] is None:
                yield Change("tombstone", {})
            elif not _is_change_event(body):
                yield _flat_change(body, row_types(index, ""), moved)
            elif envelope == "debezium":
                yield _change(body, row_types(index, "after."), moved)
            else:
                yield unopened("debezium")

    return list(each())


def open_key(key: bytes) -> Any:
    """A JSON key's object or string, without its schema. None for any other key."""
    payload, types = _payload(key)
    if payload and (payload is not key or payload.startswith((b"{", b'"'))):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(payload)
            if isinstance(value, dict):
                return RowTypes(types or NO_TYPES, "").plain(value)
            return value
    return None


def envelope_of(body: Row, types: FieldTypes = NO_TYPES) -> Envelope | None:
    """The envelope that a parsed message looks to be in."""
    if body.keys() == {"schema", "payload"}:
        schema, payload = body["schema"], body["payload"]
        if isinstance(schema, dict) and schema.get("type") == "struct":
            changed = isinstance(payload, dict) and _is_change_event(payload)
            return "debezium" if changed else "connect"
    if _is_change_event(body):
        return "debezium"
    flattened = "__deleted" in body or "__op" in body
    return "connect" if flattened or needs_converting(types) else None


def unopened(envelope: Envelope) -> Rejection:
    what = "a Debezium change event" if envelope == "debezium" else "a row from Kafka Connect"
    error = f'the record is {what}. To read its row, set [record] envelope = "{envelope}"'
    return Rejection("no_envelope", error)


def _payload(value: bytes | None) -> tuple[bytes | None, FieldTypes | None]:
    """What JsonConverter wrote beside a schema, with its types; else the value itself."""
    if value and len(value) <= MAX_RECORD_BYTES:
        try:
            message = _split(value)
        except (ValueError, RecursionError):
            return value, None
        if (types := inline_types(bytes(message.schema))) is not None:
            payload = bytes(message.payload)
            return None if payload == b"null" else payload, types
    return value, None


def _is_change_event(body: Row) -> bool:
    # A truncation has neither row, and an encoder may leave out what is null.
    has_rows = "after" in body or "before" in body
    return isinstance(body.get("op"), str) and (
        ("after" in body and "before" in body)
        or (isinstance(body.get("source"), dict) and (has_rows or body["op"] == "t"))
    )


def _change(event: Row, types: RowTypes, moved: bool) -> Change | Rejection:
    operation, before, after = _OPERATIONS.get(event["op"]), event.get("before"), event.get("after")
    if operation is None:
        error = (
            f"the change event's op is {quote(event['op'])}, not one of {', '.join(_OPERATIONS)}"
        )
        return Rejection("bad_envelope", error)
    if operation == "delete":
        return Change(operation, {})
    if not isinstance(after, dict):
        remedy = ". For MongoDB, use Debezium's ExtractNewDocumentState" * isinstance(after, str)
        error = f"the change event's `after` is {quote(after)}, not an object{remedy}"
        return Rejection("bad_envelope", error)
    old = before if isinstance(before, dict) else None
    if operation == "create" and (moved or _follows_its_delete(event)):
        operation = "moved"
    return Change(operation, types.plain(after), old, types.declared)


def _follows_its_delete(event: Row) -> bool:
    """Tell whether SQL Server's insert is the second half of a change of the primary key."""
    source = event.get("source")
    return isinstance(source, dict) and source.get("event_serial_no") == 2


def _flat_change(row: Row, types: RowTypes, moved: bool) -> Change:
    """Debezium's ExtractNewRecordState may have noted the operation in the row."""
    operation = _OPERATIONS.get(str(row.get("__op")), "row")
    if operation == "delete" or row.get("__deleted") in ("true", True):
        return Change("delete", {})
    return Change("moved" if moved else operation, types.plain(row), None, types.declared)
