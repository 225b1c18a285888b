"""A record's fields to a batch, with what its derived features will be computed from."""

import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from itertools import compress
from typing import Any

import crc32c
import numpy as np

from stream_nb.records import values
from stream_nb.records.batch import MISSING, Batch, Codes, Floats, Indices, Mask
from stream_nb.records.columns import Coded, Column, Field, Rejection, build_batch
from stream_nb.records.derivations import Derivation, value_column
from stream_nb.records.schema import Schema
from stream_nb.records.times import TimeReader, TimeReaders

NO_KEY = 0  # the hash of a missing key
_KEY_MIXER = 0x2545F4914F6CDD1D  # the multiplier of xorshift64*
_NO_TIMESTAMP = -1  # Kafka's
_HOUR_MS = 3_600_000
_THURSDAY = 3  # the weekday of 1 January 1970
_CALENDAR = {
    "hour": [str(hour) for hour in range(24)],
    "weekday": ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"],
}


def read_batch(
    schema: Schema,
    column: Callable[[str], Column],
    times: Indices,
    time_field: str | None,
    readers: TimeReaders | None = None,
    **roles: Any,
) -> tuple[Batch, dict[int, Rejection]]:
    """Validate records' fields into a batch, with their times and the inputs of derived features.

    Return it with each bad row's first fault, as `build_batch` does, which takes `roles`. A row
    that lacks `time_field` keeps its entry in `times`. Features of the record's times are
    derived here, and those of a key's history stay missing until a `History` fills them in.
    """
    rows = len(times)
    if not (time_field or schema.derives):
        plain = {feature.name: column(feature.name) for feature in schema.features}
        return build_batch(schema, rows, plain, times=times, **roles)
    column = cache(column)
    features = {
        feature.name: _missing(feature.kind, rows) if feature.derivation else column(feature.name)
        for feature in schema.features
    }
    batch, rejections = build_batch(schema, rows, features, **roles)

    def field(name: str) -> Field:
        return Field(name, column(name), rejections)

    readers = TimeReaders() if readers is None else readers
    timed = dict.fromkeys(filter(None, (time_field, *schema.time_fields)))
    moments: dict[str | None, Floats] = {n: field_times(field(n), readers[n]) for n in timed}
    if time_field:
        times = with_defaults(moments[time_field], times)
    moments[None] = np.where(times == _NO_TIMESTAMP, np.nan, times)  # the record's own
    for at, feature in enumerate(schema.numeric):
        if feature.derivation and not feature.derivation.by:
            elapsed = moments[feature.derivation.of] - moments[feature.derivation.since]
            batch.numbers[:, at] = elapsed / 1000
    raw = _history_inputs(schema, field)
    terms = list(batch.terms)
    for at, feature in enumerate(schema.categorical):
        if feature.derivation and not feature.derivation.by:
            batch.categories[:, at] = _calendar(feature.derivation, moments[feature.derivation.of])
            terms[at] = _CALENDAR[feature.derivation.derive]
    return replace(batch, terms=tuple(terms), times=times, raw=raw), rejections


def _history_inputs(schema: Schema, field: Callable[[str], Field]) -> dict[str, Any]:
    """Read the hashed keys and the numbers that a history derives from, each column only once."""
    hashed = cache(lambda name: hash_keys(field(name)))
    raw: dict[str, Any] = {}
    for derivation in schema.of_history.values():
        if derivation.key_column not in raw:
            raw[derivation.key_column] = combine_keys(list(map(hashed, derivation.key_fields)))
        name = derivation.value_field
        if name and value_column(name) not in raw:
            raw[value_column(name)] = field(name).numbers()
    return raw


def field_times(field: Field, reader: TimeReader) -> Floats:
    """Read a field as times in milliseconds, with NaN where one is missing or rejected."""
    codes, given = _given_values(field.column)
    times = reader.read_all(given)
    if times is None:
        return np.asarray(field.each(reader.read), np.float64)
    return np.append(times, np.nan)[codes]


def _given_values(column: Column) -> tuple[Codes, Column]:
    """Return each row's code and the values, which for a coded column are those that are not null.

    So a few rows without the field, such as late labels, do not put the others on a slow path.
    """
    if not isinstance(column, Coded):
        return np.arange(len(column), dtype=np.int32), column
    given = np.array([value is not None for value in column.values], np.bool_)
    codes = np.where(given, given.cumsum(dtype=np.int32) - 1, MISSING)
    return codes[column.codes], list(compress(column.values, given.tolist()))


def with_defaults(times: Floats, defaults: Indices) -> Indices:
    """Return times as whole milliseconds, with its default in place of each that is missing."""
    return np.where(np.isnan(times), defaults, times).astype(np.int64)


def without_evidence(batch: Batch, time_field: str | None = None) -> Mask:
    """Mark the rows that have no value for any feature, nor for any to be derived from.

    Such a row is a late label, an empty record or a mistake, and the decoder must find out which.
    """
    given = [
        at
        for at, feature in enumerate(batch.schema.categorical)
        if not feature.derivation or set(feature.derivation.time_fields) - {time_field}
    ]
    if batch.numbers.size and not np.isnan(batch.numbers[:, 0]).any():  # as is usual
        return np.zeros(len(batch), np.bool_)
    blank = np.isnan(batch.numbers).all(axis=1) & (batch.categories[:, given] < 0).all(axis=1)
    for bag in batch.bags:
        blank &= np.diff(bag.starts) == 0
    for column in batch.raw.values():
        blank &= np.isnan(column) if column.dtype.kind == "f" else column == NO_KEY
    return np.asarray(blank)


def _missing(kind: str, rows: int) -> Column:
    """Return a column of missing values, to hold a derived feature's place until it is known."""
    return np.full(rows, np.nan) if kind == "gaussian" else [None] * rows


def hash_keys(field: Field) -> Indices:
    """Hash each value of a key's field to 64 bits, and a missing one to NO_KEY.

    A history keeps only these hashes, so stored histories depend on the function never changing.
    """
    codes, given = _given_values(field.column)
    if _are_short_ascii(given):  # a short cut, since none can be bad or need normalising
        names = list(map(str.strip, given))
    else:
        codes, names = field.names()
    return hash_names([*names, ""])[codes]  # the last is for MISSING; both checksums give it 0


def hash_names(names: Iterable[str]) -> Indices:
    """Return each name's hash as a key. A boolean's spellings have one hash."""
    keys = _checksums(names)
    for other, key in RESPELLED_KEYS.items():
        keys[keys == other] = key
    return keys


def _are_short_ascii(column: Column) -> bool:
    """Tell whether every value is an ASCII string within the length limit of a name."""
    if isinstance(column, np.ndarray) or set(map(type, column)) != {str}:
        return False
    return "".join(column).isascii() and max(map(len, column)) <= values.MAX_NAME_LENGTH


def _checksums(names: Iterable[str]) -> Indices:
    """Return a 64-bit hash of each name: CRC-32 in the high half, and CRC-32C in the low."""
    encoded = list(map(str.encode, names))
    high = np.fromiter(map(zlib.crc32, encoded), np.int64)
    low = np.fromiter(map(crc32c.crc32c, encoded), np.int64)
    return (high << 32) | low


# From the hash of each other spelling of a boolean, such as `True`, to the hash of `true`.
RESPELLED_KEYS: dict[int, int] = dict(
    _checksums(pair).tolist() for pair in values.RESPELLED.items()
)


def combine_keys(parts: list[Indices]) -> Indices:
    """Mix the hashes of a key's fields into one, which is NO_KEY if any field is missing."""
    keys = parts[0]
    for part in parts[1:]:
        keys = np.where((keys == NO_KEY) | (part == NO_KEY), NO_KEY, key_prefixes(keys) + part)
    return keys


def key_prefixes(keys: Indices) -> Indices:
    """Return the numbers to which the hash of one more field is added, to make longer keys."""
    return (keys ^ (keys >> 29)) * _KEY_MIXER


def _calendar(derivation: Derivation, times: Floats) -> Codes:
    """Return each time's hour (0 to 23) or weekday (0 for Monday), in the feature's time zone."""
    local = np.nan_to_num(times).astype(np.int64)
    if derivation.zone:
        import pyarrow as pa  # slow to import
        import pyarrow.compute as pc

        zoned = pa.array(local, pa.timestamp("ms", derivation.zone))
        local = pc.local_timestamp(zoned).cast(pa.int64()).to_numpy()
    hours = local // _HOUR_MS
    codes = hours % 24 if derivation.derive == "hour" else (hours // 24 + _THURSDAY) % 7
    return np.where(np.isnan(times), MISSING, codes).astype(np.int32)
