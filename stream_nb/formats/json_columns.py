"""JSON messages to columns. One that the kernel does not accept goes to the careful parser."""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations
from typing import Any

import msgspec
import numpy as np

from stream_nb.formats import json_kernel as kernel
from stream_nb.formats.ascii_ids import AsciiIds
from stream_nb.formats.json_kernel import Found, Plan
from stream_nb.formats.json_tokens import NONE
from stream_nb.formats.json_values import parse_all, parse_each
from stream_nb.formats.parsed import MAX_RECORD_BYTES, Parsed, Wanted
from stream_nb.kernels.buffers import Spans
from stream_nb.records.batch import Codes
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Coded, Column, Numbers
from stream_nb.records.fields import MAX_DOTS, NO_TYPES, field_values

_Place = tuple[str, ...]  # of an object: the parts of its dotted name


@dataclass
class _KeyUse:
    """What a JSON key is wanted for: a column's value, an object that holds more, or both."""

    column: int = NONE
    child: int = NONE


class JsonColumns:
    """Reads the wanted fields of JSON messages as columns, without making an object of each."""

    def __init__(self, wanted: Wanted) -> None:
        numeric = [name for name in wanted.names if name in wanted.numeric]
        names = list(dict.fromkeys([*numeric, *wanted.names]))
        self._columns = {name: at for at, name in enumerate(names)}
        self._plan = _make_plan(names, len(numeric))
        self._id = wanted.id

    def read(self, messages: Sequence[bytes | None]) -> Parsed:
        """Scan the messages with the kernel, and give those that it leaves to the careful parser.

        So one odd message does not slow the others. A column is built when it is first asked for.
        """
        types = [NO_TYPES] * len(messages)
        if not self._columns:
            rows, rejections = parse_all(list(messages))
            return Parsed(partial(field_values, rows), lambda: rows, rejections, types)
        blobs = Blobs.of(messages)
        found = self._scan(blobs.spans)
        left = np.flatnonzero(~found.accepted)
        found.numbers[:, left] = np.nan
        found.sizes[:, left] = 0
        rows, rejections = parse_all(list(blobs[left])) if len(left) else ([], {})

        @cache
        def column(name: str) -> Column:
            """Merge what the kernel and the careful parser found for one field."""
            at = self._columns[name]
            careful = field_values(rows, name)
            if at < self._plan.numeric:
                given = zip(left.tolist(), careful, strict=True)
                others = {row: value for row, value in given if value is not None}
                return Numbers(found.numbers[at], others) if others else found.numbers[at]
            at -= self._plan.numeric
            texts = Blobs(blobs.data, found.starts[at], found.sizes[at])
            ids = AsciiIds.if_all_quoted(texts) if name == self._id else None
            if ids:
                return ids
            codes, values = _dictionary_encode(texts.spans)
            if not len(left):
                return Coded(codes, values)
            codes[left] = len(values) + np.arange(len(left))
            return Coded(codes, values + careful)

        rejections = {left.item(at): why for at, why in rejections.items()}
        return Parsed(column, cache(lambda: parse_each(list(messages))), rejections, types)

    def _scan(self, messages: Spans) -> Found:
        """Allocate the kernel's results, with every value missing, and run it on the messages."""
        plan = self._plan
        count = len(messages.sizes)
        columns = len(self._columns)
        starts, sizes = np.zeros((2, columns - plan.numeric, count), np.int64)
        numbers = np.full((plan.numeric, count), np.nan)
        found = Found(np.empty(count, np.bool_), numbers, starts, sizes)
        kernel.scan(plan, messages, MAX_RECORD_BYTES, found, kernel.scratch_for(plan, columns))
        return found


def _dictionary_encode(values: Spans) -> tuple[Codes, list[Any]]:
    """Parse each distinct JSON value once. Return every value's code, and the parsed values.

    A category repeats in many messages, so this is far less work. Code 0 is an absent value.
    """
    count = len(values.sizes)
    size = int(values.sizes.sum())
    if size == 0:
        return np.zeros(count, np.int32), [None]
    codes = np.empty(count, np.int32)
    slots = np.full(2 << count.bit_length(), NONE, np.int32)  # a power of 2, under half full
    out = np.empty(size + count + len("[null]"), np.uint8)  # each value takes a comma
    end = kernel.distinct(values, codes, slots, out)
    array = out[:end].tobytes()
    with suppress(ValueError):
        return codes, msgspec.json.decode(array)
    return codes, json.loads(array)  # which also reads NaN, and half a surrogate pair


def _make_plan(names: list[str], numeric: int) -> Plan:
    """Build the kernel's hash table of wanted JSON keys. The first `numeric` names are numbers."""
    uses = _key_uses(names)
    keys: list[tuple[int, ...]] = []
    text = bytearray()
    slots = np.full(8 << len(uses).bit_length(), NONE)  # a power of 2, and mostly empty
    for (parent, key), use in uses.items():
        for spelling in _spellings(key):
            slot = kernel.hash_of.py_func(spelling, parent)  # type: ignore[attr-defined]
            while slots[slot % len(slots)] != NONE:
                slot += 1
            slots[slot % len(slots)] = len(keys)
            keys.append((parent, len(text), len(spelling), use.column, use.child))
            text += spelling
    table = np.array(keys, np.int64).reshape(-1, kernel.KEY_COLUMNS)
    return Plan(table, np.frombuffer(text, np.uint8), slots, numeric)


def _key_uses(names: list[str]) -> dict[tuple[int, str], _KeyUse]:
    """List every JSON key that can lead to a wanted field, with the number of its object.

    Any dot may mean nesting or be part of a key, so "a.b" is a key, and also "b" within "a".
    """
    uses: dict[tuple[int, str], _KeyUse] = {}
    objects: dict[_Place, int] = {(): kernel.ROOT}
    for column, name in enumerate(names):
        parts = tuple(name.split(".", MAX_DOTS))
        for start, end in combinations(range(len(parts) + 1), 2):
            key = ".".join(parts[start:end])
            use = uses.setdefault((objects[parts[:start]], key), _KeyUse())
            if end == len(parts):
                use.column = column
            else:
                use.child = objects.setdefault(parts[:end], len(objects))
    return uses


def _spellings(key: str) -> Iterator[bytes]:
    """Return the bytes that encoders write for a key: with and without escapes for non-ASCII."""
    both = (json.dumps(key, ensure_ascii=escaping)[1:-1] for escaping in (False, True))
    return iter({text.encode(errors="backslashreplace") for text in both})
