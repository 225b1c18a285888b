"""Schema Registry's wire format: how a message names its schema.

A framed key or value starts with a zero byte and a 4-byte, big-endian schema id. Or a header,
`__key_schema_id` or `__value_schema_id`, holds that same prefix, or a 1 and a 16-byte GUID.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple
from uuid import UUID

import numpy as np

from stream_nb.records.blobs import Blobs
from stream_nb.records.messages import Message, Messages

SchemaId = int | UUID
Part = Literal["key", "value"]

_PREFIX_BYTES = 5  # a zero, and the id
_GUID_BYTES = 16
_HEADER_BYTES = {b"\x00": _PREFIX_BYTES, b"\x01": 1 + _GUID_BYTES}  # by a header's first byte
# Kafka's integer, long and UUID keys have these sizes, and may start with a zero by chance.
_BINARY_KEY_BYTES = (4, 8, 16)
_MAX_LIKELY_ID = 2**24 - 1  # a key of such a size with a larger id is taken to be binary

_GLUE_STARTS = (b"\x03\x00", b"\x03\x05")  # a version, then no compression or zlib
_GLUE_PREFIX_BYTES = 18  # those, and a UUID
_APICURIO_PREFIX_BYTES = 9  # a zero, and an id whose upper four bytes are zero in practice
_APICURIO_HEADERS = ("apicurio.value.globalId", "apicurio.value.contentId")
_GLUE = (
    "the record is framed for AWS Glue Schema Registry, which cannot be read. Have its producer"
    " write plain JSON, or Confluent's wire format"
)
_APICURIO = (
    "the record has Apicurio's 8-byte schema id, which cannot be read. On its producer, set"
    " apicurio.registry.as-confluent=true and apicurio.registry.headers.enabled=false"
)


class SchemaKey(NamedTuple):
    """A schema's id, with the subject under which to look it up.

    Each context of a registry has its own ids, and the subject picks the context.
    """

    id: SchemaId
    subject: str  # the topic's name, then -key or -value


class Frames(NamedTuple):
    """The messages that one schema wrote. Protobuf's message indexes lead each payload."""

    rows: list[int]
    payloads: Sequence[bytes]


def find_frames(messages: Messages, part: Part) -> dict[SchemaKey, Frames]:
    """Group the framed keys or values by their topic and schema."""
    topics = [partition.topic for partition in messages.partitions]
    frames = {}
    for topic in dict.fromkeys(topics):
        in_topic = np.array([each == topic for each in topics])
        rows = np.flatnonzero(in_topic[messages.partition_codes])
        is_whole = len(rows) == len(messages)
        for id, found in _by_id(messages if is_whole else messages.take(rows), part).items():
            own_rows = found.rows if is_whole else rows[found.rows].tolist()
            frames[SchemaKey(id, f"{topic}-{part}")] = Frames(own_rows, found.payloads)
    return frames


def foreign_framing(message: Message) -> str | None:
    """Name the other registry that framed a value which is no JSON, with the remedy."""
    value = message.value or b""
    if len(value) >= _GLUE_PREFIX_BYTES and value.startswith(_GLUE_STARTS):
        return _GLUE
    if any(name in _APICURIO_HEADERS for name, _ in message.headers):
        return _APICURIO
    if len(value) >= _APICURIO_PREFIX_BYTES and not any(value[:_PREFIX_BYTES]):
        return _APICURIO if any(value[:_APICURIO_PREFIX_BYTES]) else None
    return None


def _by_id(messages: Messages, part: Part) -> dict[SchemaId, Frames]:
    """Group one topic's framed keys or values by schema id. A header wins over a prefix."""
    contents = Blobs.of(messages.keys if part == "key" else messages.values)
    frames = _by_header(messages, contents, f"__{part}_schema_id")
    data, starts, sizes = contents.spans
    prefixed = sizes >= _PREFIX_BYTES
    prefixed[[row for found in frames.values() for row in found.rows]] = False
    rows = np.flatnonzero(prefixed)
    rows = rows[data[starts[rows]] == 0]
    ids = data[starts[rows, None] + np.arange(1, _PREFIX_BYTES)].view(">i4").ravel()
    # An id is a positive int32. Asked for another, a registry may answer as a wrong URL does.
    valid = ids > 0
    if part == "key":
        valid &= (ids <= _MAX_LIKELY_ID) | ~np.isin(sizes[rows], _BINARY_KEY_BYTES)
    order = np.flatnonzero(valid)[np.argsort(ids[valid], kind="stable")]
    distinct, firsts = np.unique(ids[order], return_index=True)
    for id, own in zip(distinct.tolist(), np.split(rows[order], firsts)[1:], strict=True):
        payloads = Blobs(contents.data, starts[own] + _PREFIX_BYTES, sizes[own] - _PREFIX_BYTES)
        found = Frames(own.tolist(), payloads)
        if other := frames.get(id):
            found = Frames(other.rows + found.rows, [*other.payloads, *payloads])
        frames[id] = found
    return frames


def _by_header(messages: Messages, contents: Blobs, wanted: str) -> dict[SchemaId, Frames]:
    """Group the keys or values whose header called `wanted` names their schema, by that id."""
    if not messages.may_have_header(wanted):
        return {}
    found: dict[bytes, dict[int, bytes]] = defaultdict(dict)
    for row, (headers, content) in enumerate(zip(messages.headers or (), contents, strict=False)):
        header = dict(headers).get(wanted) if headers else None
        if header and content is not None:
            size = _HEADER_BYTES.get(header[:1])
            if size and len(header) >= size:
                # What follows the id is Protobuf's message indexes, which lead the payload.
                found[header[1:size]][row] = header[size:] + content
    return {_schema_id(name): Frames([*own], [*own.values()]) for name, own in found.items()}


def may_be_binary(key: bytes | None) -> bool:
    """Tell whether a key has the size of a binary number or UUID, so may only look framed."""
    return len(key or b"") in _BINARY_KEY_BYTES


def _schema_id(name: bytes) -> SchemaId:
    """Read a header's schema id: a GUID, or a big-endian integer."""
    return UUID(bytes=name) if len(name) == _GUID_BYTES else int.from_bytes(name)
