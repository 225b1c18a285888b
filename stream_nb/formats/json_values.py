"""The careful JSON parser: whole messages to objects, or to the reasons why they are none."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import msgspec

from stream_nb.formats.parsed import MAX_RECORD_BYTES, as_objects, too_large
from stream_nb.records.columns import Rejection
from stream_nb.records.wrappings import SPLIT_THE_LIST

_HEAD_BYTES = 1000
_parse_object = msgspec.json.Decoder(dict[str, Any]).decode


def parse_each(messages: Sequence[bytes | None]) -> list[dict[str, Any]]:
    """Parse each message into an object, which is empty if the message is no JSON object."""
    return parse_all(messages)[0]


def parse_all(messages: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[int, Rejection]]:
    """Parse each message into an object, and say by index why any cannot be.

    An empty object stands in for a tombstone or a rejection. All are first tried in one go, since
    bad messages are rare.
    """
    with suppress(TypeError, ValueError, RecursionError):
        if max(map(len, messages)) <= MAX_RECORD_BYTES:
            return list(map(_parse_object, messages)), {}
    return as_objects([{} if message is None else parse_value(message) for message in messages])


def parse_value(message: bytes) -> Any:
    """Parse one message into any JSON value, or return the Rejection that says why not."""
    if len(message) > MAX_RECORD_BYTES:
        reason, error = too_large(len(message))
        has_list = b"[{" in message[:_HEAD_BYTES].replace(b" ", b"")
        return Rejection(reason, f"{error}. {SPLIT_THE_LIST}" if has_list else error)
    with suppress(ValueError, RecursionError):
        return _parse_object(message)
    try:
        # Python's json writes NaN for a missing number, and only Python's json reads it.
        return json.loads(message.decode("utf-8-sig"))
    except RecursionError:
        return Rejection("too_large", "the record is nested too deeply")
    except ValueError as error:
        return Rejection("invalid_json", f"the record is not JSON in UTF-8: {error}")
