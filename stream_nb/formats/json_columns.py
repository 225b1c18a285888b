"""JSON messages to columns. One that the kernel cannot judge goes to the careful parser alone."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

import msgspec
import numpy as np

from stream_nb.formats import json_kernel as kernel
from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.json_kernel import NONE, Found, Plan
from stream_nb.formats.json_values import parse_all, parse_each
from stream_nb.formats.parsed import MAX_RECORD_BYTES, Parsed, Wanted
from stream_nb.kernels.buffers import Spans
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Coded, Column, Numbers
from stream_nb.records.fields import NO_TYPES, field_values


class JsonColumns:
    def __init__(self, wanted: Wanted) -> None:
        numeric = [name for name in wanted.names if name in wanted.numeric]
        self._columns = {
            name: at for at, name in enumerate(dict.fromkeys([*numeric, *wanted.names]))
        }
        self._plan, self._id = _plan(list(self._columns), len(numeric)), wanted.id

    def read(self, messages: Sequence[bytes | None]) -> Parsed:
        types = [NO_TYPES] * len(messages)
        if not self._columns:
            rows, rejections = parse_all(list(messages))
            return Parsed(partial(field_values, rows), lambda: rows, rejections, types)
        blobs = Blobs.of(messages)
        found = self._scan(blobs.spans)
        left = np.flatnonzero(~found.judged)
        found.numbers[:, left], found.sizes[:, left] = np.nan, 0
        rows, rejections = parse_all(list(blobs[left])) if len(left) else ([], {})

        @cache
        def column(name: str) -> Column:
            at, careful = self._columns[name], field_values(rows, name)
            if at < self._plan.numeric:
                given = zip(left.tolist(), careful, strict=True)
                others = {row: value for row, value in given if value is not None}
                return Numbers(found.numbers[at], others) if others else found.numbers[at]
            at -= self._plan.numeric
            texts = Blobs(blobs.data, found.starts[at], found.sizes[at])
            if name == self._id and (words := AsciiIds.if_all_quoted(texts)):
                return words
            codes, values = _distinct(texts.spans)
            if not len(left):
                return Coded(codes, values)
            codes[left] = len(values) + np.arange(len(left))
            return Coded(codes, values + careful)

        rejections = {left.item(at): why for at, why in rejections.items()}
        return Parsed(column, cache(lambda: parse_each(list(messages))), rejections, types)

    def _scan(self, messages: Spans) -> Found:
        plan, count, columns = self._plan, len(messages.sizes), len(self._columns)
        bounds = np.zeros((2, columns - plan.numeric, count), np.int64)
        found = Found(np.empty(count, np.bool_), np.full((plan.numeric, count), np.nan), *bounds)
        scratch = np.empty(2 * len(plan.keys) + columns + 3 * kernel.MAX_DEPTH + 2, np.int64)
        kernel.scan(plan, messages, MAX_RECORD_BYTES, found, scratch)
        return found


def _distinct(values: Spans) -> tuple[Any, list[Any]]:
    count, size = len(values.sizes), int(values.sizes.sum())
    if size == 0:
        return np.zeros(count, np.int32), [None]
    codes, slots = np.empty(count, np.int32), np.full(2 << count.bit_length(), NONE, np.int32)
    out = np.empty(size + count + len("[null]"), np.uint8)
    array = out[: kernel.distinct(values, codes, slots, out)].tobytes()
    with suppress(ValueError):
        return codes, msgspec.json.decode(array)
    return codes, json.loads(array)  # which also reads NaN, and half a surrogate pair


def _plan(names: list[str], numeric: int) -> Plan:
    objects: dict[tuple[str, ...], int] = {(): 0}
    roles: dict[tuple[str, ...], list[int]] = {}  # by path: a column, and an object
    for column, name in enumerate(names):
        parts = name.split(".", kernel.MAX_DEPTH)
        for depth in range(len(parts)):  # at each, the rest of the name may be one key
            path = tuple(parts[:depth])
            if path:
                roles.setdefault(path, [NONE, NONE])[1] = objects.setdefault(path, len(objects))
            roles.setdefault((*path, ".".join(parts[depth:])), [NONE, NONE])[0] = column
    keys: list[tuple[int, ...]] = []
    text, slots = bytearray(), np.full(8 << len(roles).bit_length(), NONE)
    for path, role in roles.items():
        for spelling in _spellings(path[-1]):
            parent = objects[path[:-1]]
            slot = kernel.hash_of.py_func(spelling, parent)  # type: ignore[attr-defined]
            while slots[slot % len(slots)] != NONE:
                slot += 1
            slots[slot % len(slots)] = len(keys)
            keys.append((parent, len(text), len(spelling), *role))
            text += spelling
    return Plan(
        np.array(keys, np.int64).reshape(-1, 5), np.frombuffer(text, np.uint8), slots, numeric
    )


def _spellings(key: str) -> Iterator[bytes]:
    """As encoders write it: with and without escapes for what is not ASCII."""
    both = (json.dumps(key, ensure_ascii=escaping)[1:-1] for escaping in (False, True))
    return iter({text.encode(errors="backslashreplace") for text in both})
