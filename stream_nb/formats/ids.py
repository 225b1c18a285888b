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
from stream_nb.records.blobs import Blobs, total_bytes
from stream_nb.records.columns import Coded, Rejection
from stream_nb.records.messages import Messages

MAX_KEY_BYTES = 2**16
_ESCAPE = "backslashreplace"

Id = str | int | float | None


def take_ids(ids: Sequence[Id], rows: Indices) -> Sequence[Id]:
    """Return the ids at these rows. Ids that are kept as bytes stay so."""
    return ids[rows] if isinstance(ids, AsciiIds) else list(map(ids.__getitem__, rows.tolist()))


def structured_keys(
    parser: Parser, messages: Messages, wanted: Sequence[int], *, enveloped: bool
) -> dict[int, Any]:
    """Decode the keys that a registry's serializer or Connect wrote, so that they can be ids.

    Return the value or the Rejection of each such key among the `wanted` messages, by index.
    """
    some = messages.take(np.array(wanted, np.int64))
    keys = parser.framed_keys(some)
    if enveloped:
        for at, key in enumerate(some.keys):
            value = open_key(key) if key and at not in keys else None
            if value is not None:
                keys[at] = value
    return {wanted[at]: key for at, key in keys.items()}


def read_ids(
    column: Sequence[Any], keys: Sequence[bytes | None], field: str
) -> tuple[Sequence[Id], dict[int, Rejection]]:
    """Return each record's id as it was given, or else its message's key, and the bad ones.

    The early returns spare a look at each id when the whole column is plainly valid.
    """
    keys_fit = isinstance(keys, Blobs) and keys.sizes.max(initial=0) <= MAX_KEY_BYTES
    if keys_fit and isinstance(column, AsciiIds):
        return column, {}
    given = column.values if isinstance(column, Coded) else column
    if all(id is None for id in given):
        if not total_bytes(keys):
            return [None] * len(keys), {}
        from_keys = AsciiIds.if_all(keys)
        if from_keys:
            return from_keys, {}
    ids = list(column)
    if keys_fit and all(ids) and _all_plain(ids):  # no key is needed
        return ids, {}
    rejections = {}
    if any(keys):
        rejections = _reject_long_keys(keys)
        ids = _fill_from_keys(ids, keys)
    if not _all_plain(ids):
        for index, id in enumerate(ids):
            try:
                if values.as_name(id) is None:
                    ids[index] = None
            except values.BadValueError as bad:
                error = f"the id (field {field!r}, else the key) {bad}"
                rejections.setdefault(index, Rejection(bad.reason, error))
    return ids, rejections


def _reject_long_keys(keys: Sequence[bytes | None]) -> dict[int, Rejection]:
    """Reject each message whose key is over the limit, since its prediction would repeat it."""
    if max(map(len, filter(None, keys))) <= MAX_KEY_BYTES:
        return {}
    too_long = Rejection("too_large", f"the key is over {MAX_KEY_BYTES:,} bytes long")
    return {at: too_long for at, key in enumerate(keys) if key and len(key) > MAX_KEY_BYTES}


def _fill_from_keys(ids: list[Any], keys: Sequence[bytes | None]) -> list[Any]:
    """Replace each missing id by its message's key as text, with invalid UTF-8 escaped."""
    if ids.count(None) == len(ids) and all(keys):  # as below, but faster
        return list(map(bytes.decode, filter(None, keys), repeat("utf-8"), repeat(_ESCAPE)))
    pairs = zip(ids, keys, strict=True)
    return [key.decode("utf-8", _ESCAPE) if key and id in (None, "") else id for id, key in pairs]


def _all_plain(ids: list[Any]) -> bool:
    """Tell whether all ids are valid as they are, so that none need be checked alone.

    The check is quick, and may say no to good ones.
    """
    types = set(map(type, ids))
    if types == {str}:
        short = max(map(len, ids)) <= values.MAX_NAME_LENGTH
        return short and "".join(ids).isascii() and all(map(str.strip, ids))
    if types == {int}:
        return bool(max(map(abs, ids)) <= values.MAX_NUMBER)
    return types == {type(None)}
