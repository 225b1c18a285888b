"""JSON messages to columns of raw values."""

import json
import math
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_nb.errors import quote
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import field_values

MAX_RECORD_BYTES = 2 * 2**20
# The shortcut skips unnamed fields unread. Up to this size, none is too deep or too long.
_MAX_BYTES = 1800


_parse_object = msgspec.json.Decoder(dict[str, Any]).decode

Columns = Callable[[str], Column]  # each field's values, by its name


class JsonColumns:
    def __init__(self, names: Sequence[str], numeric: set[str]) -> None:
        self._numeric = numeric
        self._attributes = {name: f"f{index}" for index, name in enumerate(dict.fromkeys(names))}
        self._decode = None
        if not any(re.search(r'[."\\\x00-\x1f]', name) for name in names):
            fields: list[Any] = [
                (attribute, float | None, math.nan) if name in numeric else (attribute, Any, None)
                for name, attribute in self._attributes.items()
            ]
            spellings = {attribute: name for name, attribute in self._attributes.items()}
            row = msgspec.defstruct("Row", fields, rename=spellings, gc=False)
            self._decode = msgspec.json.Decoder(row).decode

    def read(self, messages: Sequence[bytes | None]) -> tuple[Columns, dict[int, Rejection]]:
        """A message that is no JSON object is rejected, and has no value in any column."""
        if columns := self._shortcut(messages):
            return columns, {}
        rows, rejections = parse_all(messages)
        return partial(field_values, rows), rejections

    def _shortcut(self, messages: Sequence[Any]) -> Columns | None:
        """For the usual batch: short, flat objects whose numbers are numbers. None for others."""
        try:
            if self._decode is None or max(map(len, messages)) > _MAX_BYTES:
                return None
            rows = list(map(self._decode, messages))
            b"".join(messages).decode()
        except (TypeError, ValueError, RecursionError):
            return None

        def column(name: str) -> Column:
            values = map(attrgetter(self._attributes[name]), rows)
            return (
                np.fromiter(values, np.float64, len(rows))
                if name in self._numeric
                else list(values)
            )

        return column


def parse_each(messages: Sequence[bytes | None]) -> list[dict[str, Any]]:
    """An empty object stands for each message that is no JSON object."""
    return parse_all(messages)[0]


def parse_all(messages: Sequence[Any]) -> tuple[list[dict[str, Any]], dict[int, Rejection]]:
    """An object for each message; an empty one stands in for a tombstone or a rejection."""
    with suppress(TypeError, ValueError, RecursionError):
        if max(map(len, messages)) <= MAX_RECORD_BYTES:
            return list(map(_parse_object, messages)), {}
    rows, rejections = [], {}
    for index, message in enumerate(messages):
        row = {} if message is None else _parse_one(message)
        if isinstance(row, Rejection):
            rejections[index], row = row, {}
        rows.append(row)
    return rows, rejections


def _parse_one(message: bytes) -> dict[str, Any] | Rejection:
    if len(message) > MAX_RECORD_BYTES:
        error = f"the record has {len(message):,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
        return Rejection("too_large", error)
    with suppress(ValueError, RecursionError):
        return _parse_object(message)
    try:
        # Python's json writes NaN for a missing number, and only Python's json reads it.
        row = json.loads(message.decode("utf-8-sig"))
    except RecursionError:
        return Rejection("too_large", "the record is nested too deeply")
    except ValueError as error:
        return Rejection("invalid_json", f"the record is not JSON in UTF-8: {error}")
    if not isinstance(row, dict):
        return Rejection("not_an_object", f"the record is {quote(row)}, not a JSON object")
    return row
