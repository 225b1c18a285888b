"""A record's fields to a batch, with what its derived features will be computed from."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from typing import Any

import crc32c
import numpy as np

from stream_nb.records import values
from stream_nb.records.batch import MISSING, Batch, Codes, Indices, Mask
from stream_nb.records.columns import Column, Field, Rejection, build_batch
from stream_nb.records.derivations import Derivation, value_column
from stream_nb.records.schema import Schema
from stream_nb.records.times import as_time, read_times

NO_KEY = 0
_CALENDAR = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}


def read_batch(
    schema: Schema,
    column: Callable[[str], Column],
    times: Indices,
    time_field: str | None,
    **roles: Any,
) -> tuple[Batch, dict[int, Rejection]]:
    """As `build_batch`, which takes `roles`. A row that lacks `time_field` keeps its `times`.

    Features of a key's history stay missing until a `History` fills them in.
    """
    rows = len(times)
    if not (time_field or schema.derives):
        plain = {feature.name: column(feature.name) for feature in schema.features}
        return build_batch(schema, rows, plain, times=times, **roles)
    column = cache(column)
    features = {
        feature.name: column(feature.name)
        if not feature.derivation
        else _missing(feature.kind, rows)
        for feature in schema.features
    }
    batch, rejections = build_batch(schema, rows, features, **roles)
    if time_field:
        times = field_times(Field(time_field, column(time_field), rejections), times)

    hashed = cache(lambda name: _hashed(Field(name, column(name), rejections)))
    raw: dict[str, Any] = {}
    for derivation in schema.of_history.values():
        if derivation.key_column not in raw:
            raw[derivation.key_column] = _combined(list(map(hashed, derivation.key_fields)))
        if (name := derivation.value_field) and value_column(name) not in raw:
            raw[value_column(name)] = Field(name, column(name), rejections).numbers()
    terms = list(batch.terms)
    for at, feature in enumerate(schema.categorical):
        if feature.derivation and not feature.derivation.by:
            batch.categories[:, at] = _calendar(feature.derivation, times)
            terms[at] = _CALENDAR[feature.derivation.derive]
    return replace(batch, terms=tuple(terms), times=times, raw=raw), rejections


def field_times(field: Field, defaults: Indices) -> Indices:
    """Read a field as times in milliseconds. A row without a readable one keeps its default."""
    own = read_times(field.column)
    if own is None:
        own = np.array(field.each(as_time), float)
    return np.where(np.isnan(own), defaults, own).astype(np.int64)


def without_evidence(batch: Batch) -> Mask:
    """The rows that have no value for any feature, nor for any to be derived from."""
    given = [at for at, feature in enumerate(batch.schema.categorical) if not feature.derivation]
    if batch.numbers.size and not np.isnan(batch.numbers[:, 0]).any():  # as is usual
        return np.zeros(len(batch), np.bool_)
    blank = np.isnan(batch.numbers).all(axis=1) & (batch.categories[:, given] < 0).all(axis=1)
    for bag in batch.bags:
        blank &= np.diff(bag.starts) == 0
    for column in batch.raw.values():
        blank &= np.isnan(column) if column.dtype.kind == "f" else column == NO_KEY
    return np.asarray(blank)


def _missing(kind: str, rows: int) -> Column:
    return np.full(rows, np.nan) if kind == "gaussian" else [None] * rows


def _hashed(field: Field) -> Indices:
    """64 bits for each name, by two different checksums. Stored histories depend on it."""
    column: Any = field.column
    types = set() if isinstance(column, np.ndarray) else set(map(type, column))
    if (
        types == {str}
        and "".join(column).isascii()
        and max(map(len, column)) <= values.MAX_NAME_LENGTH
    ):
        codes, names = np.arange(len(column), dtype=np.int32), list(map(str.strip, column))
    else:
        codes, names = field.names()
    keys = _checksums([*names, ""])  # the last is for MISSING; both give it 0
    for other, key in RESPELLED_KEYS.items():
        keys[keys == other] = key
    return keys[codes]


def _checksums(names: Iterable[str]) -> Indices:
    encoded = list(map(str.encode, names))
    high, low = (np.fromiter(map(f, encoded), np.int64) for f in (zlib.crc32, crc32c.crc32c))
    return (high << 32) | low


RESPELLED_KEYS: dict[int, int] = dict(
    _checksums(pair).tolist() for pair in values.RESPELLED.items()
)


def _combined(parts: list[Indices]) -> Indices:
    keys = parts[0]
    for part in parts[1:]:
        mixed = (keys ^ (keys >> 29)) * 0x2545F4914F6CDD1D + part
        keys = np.where((keys == NO_KEY) | (part == NO_KEY), NO_KEY, mixed)
    return keys


def _calendar(derivation: Derivation, times: Indices) -> Codes:
    local = times
    if derivation.zone:
        import pyarrow as pa  # slow to import
        import pyarrow.compute as pc

        zoned = pa.array(times, pa.timestamp("ms", derivation.zone))
        local = pc.local_timestamp(zoned).cast(pa.int64()).to_numpy()
    hours = local // 3_600_000
    codes = hours % 24 if derivation.derive == "hour" else (hours // 24 + 3) % 7
    return np.where(times == -1, MISSING, codes).astype(np.int32)  # Kafka's "no timestamp"
