"""Kafka Connect's and Debezium's envelopes, taken off messages of any format."""

from collections.abc import Callable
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
_OLD_KEY = "__debezium.oldkey"  # a header on the insert that follows a change of primary key


class Change(NamedTuple):
    """What one message says happened to a table's row, with the row as plain JSON values."""

    operation: Operation
    row: Row
    before: Row | None = None  # an update's old row, if it is given; the values are not plain
    types: FieldTypes = NO_TYPES  # of the row

    @property
    def may_be_an_update(self) -> bool:
        """True if Debezium flattened the row without its operation, so it may not be new."""
        return self.operation == "row" and "__deleted" in self.row


class _WithSchema(msgspec.Struct, forbid_unknown_fields=True, gc=False):
    """A message from Connect's JsonConverter, with both parts still unparsed."""

    schema: msgspec.Raw  # most of the message, and the same in the next one
    payload: msgspec.Raw


_decode_with_schema = msgspec.json.Decoder(_WithSchema).decode


def open_envelopes(
    parse: Callable[[Messages], Parsed], messages: Messages, envelope: Envelope
) -> list[Change | Rejection]:
    """Return the change in each message, or why it cannot be read.

    A message without an envelope counts as a plain row, so a topic may mix both.
    """
    parts = list(map(_split_off_schema, messages.values))
    payloads = [payload for payload, _ in parts]
    parsed = parse(replace(messages, values=payloads))
    known: dict[tuple[int, str], RowTypes] = {}

    def row_types(index: int, prefix: str) -> RowTypes:
        """Return the converter for a message's row. Messages of one schema share it."""
        _, inline = parts[index]
        types = inline or parsed.types[index]
        key = id(types), prefix
        if key not in known:
            known[key] = RowTypes(types, prefix)
        return known[key]

    changes: list[Change | Rejection] = []
    for index, body in enumerate(parsed.objects()):
        headers = messages.headers[index] if messages.headers else None
        moved = any(name == _OLD_KEY for name, _ in headers or ())
        if index in parsed.rejections:
            changes.append(parsed.rejections[index])
        elif payloads[index] is None:
            changes.append(Change("tombstone", {}))
        elif not _is_change_event(body):
            changes.append(_read_flat_row(body, row_types(index, ""), moved))
        elif envelope == "debezium":
            changes.append(_read_change_event(body, row_types(index, "after."), moved))
        else:
            changes.append(unopened("debezium"))
    return changes


def open_key(key: bytes) -> Any:
    """Return the value in a key that Connect wrote as JSON, or None for any other key.

    A bare key counts as JSON only if it is an object or a string. Others serve as ids as they are.
    """
    payload, types = _split_off_schema(key)
    if payload and (payload is not key or payload.startswith((b"{", b'"'))):
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(payload)
            if isinstance(value, dict):
                return RowTypes(types or NO_TYPES, "").plain(value)
            return value
    return None


def envelope_of(body: Row, types: FieldTypes = NO_TYPES) -> Envelope | None:
    """Guess which envelope a parsed message is in, so that the setting can be suggested."""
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
    """Return the rejection of a message in an envelope that the config does not name."""
    what = "a Debezium change event" if envelope == "debezium" else "a row from Kafka Connect"
    error = f'the record is {what}. To read its row, set [record] envelope = "{envelope}"'
    return Rejection("no_envelope", error)


def _split_off_schema(value: bytes | None) -> tuple[bytes | None, FieldTypes | None]:
    """Split JsonConverter's `{"schema": ..., "payload": ...}` into the payload and its types.

    Any other value is returned as it is, without types. The schema is most of such a message, so
    this spares parsing it each time.
    """
    if value and len(value) <= MAX_RECORD_BYTES:
        try:
            message = _decode_with_schema(value)
        except (ValueError, RecursionError):
            return value, None
        types = inline_types(bytes(message.schema))
        if types is not None:
            payload = bytes(message.payload)
            return None if payload == b"null" else payload, types
    return value, None


def _is_change_event(body: Row) -> bool:
    """Tell whether an object is a Debezium change event, and not a row that has an `op` column."""
    if not isinstance(body.get("op"), str):
        return False
    if "after" in body and "before" in body:
        return True
    # A truncation has neither row, and an encoder may leave out what is null.
    has_a_row = "after" in body or "before" in body
    return isinstance(body.get("source"), dict) and (has_a_row or body["op"] == "t")


def _read_change_event(event: Row, types: RowTypes, moved: bool) -> Change | Rejection:
    """Read the operation and the rows of a Debezium change event, or reject a malformed one.

    `moved` says that a header marks it as the insert which follows a change of primary key.
    """
    operation = _OPERATIONS.get(event["op"])
    if operation is None:
        known = ", ".join(_OPERATIONS)
        error = f"the change event's op is {quote(event['op'])}, not one of {known}"
        return Rejection("bad_envelope", error)
    if operation == "delete":
        return Change(operation, {})
    after = event.get("after")
    if not isinstance(after, dict):
        error = f"the change event's `after` is {quote(after)}, not an object"
        if isinstance(after, str):
            error += ". For MongoDB, use Debezium's ExtractNewDocumentState"
        return Rejection("bad_envelope", error)
    before = event.get("before")
    if not isinstance(before, dict):
        before = None
    if operation == "create" and (moved or _follows_its_delete(event)):
        operation = "moved"
    return Change(operation, types.plain(after), before, types.declared)


def _follows_its_delete(event: Row) -> bool:
    """Tell whether SQL Server's insert is the second half of a change of the primary key."""
    source = event.get("source")
    return isinstance(source, dict) and source.get("event_serial_no") == 2


def _read_flat_row(row: Row, types: RowTypes, moved: bool) -> Change:
    """Read a bare row as a change, with the operation that Debezium may have noted in it.

    Its ExtractNewRecordState transform flattens events, and adds `__op` or `__deleted`.
    """
    operation = _OPERATIONS.get(str(row.get("__op")), "row")
    if operation == "delete" or row.get("__deleted") in ("true", True):
        return Change("delete", {})
    return Change("moved" if moved else operation, types.plain(row), None, types.declared)
