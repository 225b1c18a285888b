"""Records' ids: a field's value, or else the message's key."""

from collections.abc import Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.envelopes import open_key
from stream_nb.formats.parser import Parser
from stream_nb.records import values
from stream_nb.records.batch import Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Coded, Rejection
from stream_nb.records.messages import Messages

MAX_KEY_BYTES = 2**16
_ESCAPE = "backslashreplace"

Id = str | int | float | None


def take_ids(ids: Sequence[Id], rows: Indices) -> Sequence[Id]:
    return ids[rows] if isinstance(ids, AsciiIds) else list(map(ids.__getitem__, rows.tolist()))


def structured_keys(
    parser: Parser, messages: Messages, wanted: Sequence[int], *, enveloped: bool
) -> dict[int, Any]:
    """Of the `wanted` messages, by index: each key that is more than text, or its Rejection."""
    some = messages.take(np.array(wanted, np.int64))
    keys = parser.framed_keys(some)
    for at, key in enumerate(some.keys) if enveloped else ():
        if key and at not in keys and (value := open_key(key)) is not None:
            keys[at] = value
    return {wanted[at]: key for at, key in keys.items()}


def read_ids(
    column: Sequence[Any], keys: Sequence[bytes | None], field: str
) -> tuple[Sequence[Id], dict[int, Rejection]]:
    """Each id as it was given, else the message's key."""
    given = column.values if isinstance(column, Coded) else column
    if all(id is None for id in given) and (words := AsciiIds.if_all(keys)):
        return words, {}
    short = isinstance(keys, Blobs) and keys.sizes.max(initial=0) <= MAX_KEY_BYTES
    if short and isinstance(column, AsciiIds):
        return column, {}
    ids, rejections = list(column), {}
    if short and all(ids) and _all_plain(ids):  # no key is needed
        return ids, {}
    if any(keys):
        if max(map(len, filter(None, keys))) > MAX_KEY_BYTES:
            too_long = Rejection("too_large", f"the key is over {MAX_KEY_BYTES:,} bytes long")
            rejections = {i: too_long for i, k in enumerate(keys) if k and len(k) > MAX_KEY_BYTES}
        if ids.count(None) == len(ids) and all(keys):
            ids = list(map(bytes.decode, filter(None, keys), repeat("utf-8"), repeat(_ESCAPE)))
        else:
            pairs = zip(ids, keys, strict=True)
            ids = [k.decode("utf-8", _ESCAPE) if k and id in (None, "") else id for id, k in pairs]
    if not _all_plain(ids):
        for index, given in enumerate(ids):
            try:
                if values.as_name(given) is None:
                    ids[index] = None
            except values.BadValueError as bad:
                error = f"the id (field {field!r}, else the key) {bad}"
                rejections.setdefault(index, Rejection(bad.reason, error))
    return ids, rejections


def _all_plain(ids: list[Any]) -> bool:
    """Whether the ids are valid as they are; a quick check that may say no to good ones."""
    types = set(map(type, ids))
    if types == {str}:
        short = max(map(len, ids)) <= values.MAX_NAME_LENGTH
        return short and "".join(ids).isascii() and all(map(str.strip, ids))
    if types == {int}:
        return bool(max(map(abs, ids)) <= values.MAX_NUMBER)
    return types == {type(None)}
