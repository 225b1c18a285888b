"""Protobuf messages, each led by the indexes that say which type of its schema it has."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from google.protobuf.message import DecodeError
from google.protobuf.message_factory import GetMessageClass

from stream_nb.formats.parsed import MAX_RECORD_BYTES, Parsed, Wanted, too_large
from stream_nb.formats.parser import merged, rejected
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Rejection

from .declared import declared_types
from .protobuf_values import as_json, column, describe
from .protoc import compile_schema, nested_types, top_level_types

_MAX_INDEX_BYTES = 64
_NO_TYPE = Rejection("invalid_protobuf", "the message indexes name no type of the Protobuf schema")
_CORRUPT = Rejection("invalid_protobuf", "the record does not fit its Protobuf schema")


class ProtobufReader:
    """Reads the Protobuf messages of one registered schema, which may define several types."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._top_level = top_level_types(compile_schema(text, references))
        self._types = cache(lambda descriptor: declared_types(descriptor, describe))

    def read(self, payloads: Sequence[bytes], wanted: Wanted) -> Parsed:
        """Decode messages' values, a message type at a time, and return them in their order."""
        if messages := self._parse_first_type(Blobs.of(payloads)):
            return self._as_parsed(self._top_level[0], messages, wanted)
        by_type, faults = self._parse(payloads)
        parts = [([row], rejected(1, why)) for row, why in faults.items()]
        for descriptor, found in by_type.items():
            parts.append((list(found), self._as_parsed(descriptor, [*found.values()], wanted)))
        return merged(parts, len(payloads))

    def read_keys(self, payloads: Sequence[bytes]) -> list[Any]:
        """Decode each key into its JSON equivalent, or a Rejection."""
        by_type, faults = self._parse(payloads)
        keys = {row: as_json(key) for found in by_type.values() for row, key in found.items()}
        return list(map((keys | faults).get, range(len(payloads))))

    def _as_parsed(self, descriptor: Any, messages: list[Any], wanted: Wanted) -> Parsed:
        """Wrap decoded messages of one type as `Parsed`, which converts fields only on demand."""

        def objects() -> list[Any]:
            return [row if type(row) is dict else {} for row in map(as_json, messages)]

        return Parsed(
            lambda name: column(descriptor, messages, name, name in wanted.numeric),
            cache(objects),
            {},
            [self._types(descriptor)] * len(messages),
        )

    def _parse_first_type(self, payloads: Blobs) -> list[Any]:
        """Decode all payloads in one go, if each is a valid message of the schema's first type.

        That is the usual case, in which each starts with a zero byte. Otherwise return nothing.
        """
        data, starts, sizes = payloads.spans
        sizes_fit = ((sizes > 0) & (sizes <= MAX_RECORD_BYTES)).all()
        if self._top_level and sizes_fit and not data[starts].any():
            parse = GetMessageClass(self._top_level[0]).FromString
            with suppress(DecodeError):
                return list(map(parse, Blobs(payloads.data, starts + 1, sizes - 1)))
        return []

    def _parse(
        self, payloads: Sequence[bytes]
    ) -> tuple[dict[Any, dict[int, Any]], dict[int, Rejection]]:
        """Decode payloads one by one, each as the type that its leading indexes name.

        Return the messages by type and then by index, and the rejections by index.
        """
        by_type: dict[Any, dict[int, Any]] = defaultdict(dict)
        faults = {}
        indexes = None  # the previous payload's, which the next one most likely repeats
        for row, payload in enumerate(payloads):
            if indexes is None or not payload.startswith(indexes):
                indexes, descriptor = self._message_type(payload)
                if indexes is None:
                    faults[row] = _NO_TYPE
                    continue
                parse = GetMessageClass(descriptor).FromString
                found = by_type[descriptor]
            if len(payload) > MAX_RECORD_BYTES:
                faults[row] = too_large(len(payload))
                continue
            try:
                found[row] = parse(payload[len(indexes) :])
            except DecodeError:
                faults[row] = _CORRUPT
        return by_type, faults

    def _message_type(self, payload: bytes) -> tuple[bytes | None, Any]:
        """Return a payload's leading message indexes, and the type that they name, or two Nones.

        The indexes are a path: to a top-level type, and then through the types nested in it.
        """
        found = _read_indexes(payload)
        if found is None:
            return None, None
        path, size = found
        choices = self._top_level
        for index in path:
            if not 0 <= index < len(choices):
                return None, None
            descriptor = choices[index]
            choices = nested_types(descriptor)
        return payload[:size], descriptor


def _read_indexes(payload: bytes) -> tuple[list[int], int] | None:
    """Return the message indexes that lead a payload and their size, or None if they never end.

    They are zigzag varints: a count, and then so many indexes. A lone zero stands for [0].
    """
    numbers: list[int] = []
    bits = shift = 0
    for size, byte in enumerate(payload[:_MAX_INDEX_BYTES], 1):
        bits |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:  # a varint's last byte
            numbers.append((bits >> 1) ^ -(bits & 1))
            bits = shift = 0
            if len(numbers) == numbers[0] + 1:
                return numbers[1:] or [0], size
    return None
