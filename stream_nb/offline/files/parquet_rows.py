"""Reading Parquet, into columns that hold only JSON values."""

import base64
from collections.abc import Iterator
from datetime import timedelta
from decimal import Decimal
from itertools import islice
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import TableChunk, require_distinct
from stream_nb.records.columns import Column
from stream_nb.records.values import EXACT_INTEGERS, json_number

_CHUNK_CELLS = 1 << 17


def read_parquet(stream: IO[bytes]) -> tuple[list[str], Iterator[TableChunk]]:
    """Return a Parquet file's column names, and its rows in chunks."""
    try:
        file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 16, pre_buffer=False)
    except (pa.ArrowException, OSError) as error:
        raise _damaged(error) from None
    names = [name.strip() for name in file.schema_arrow.names]
    require_distinct(names)
    return names, _chunks(file, names)


def _chunks(file: pyarrow.parquet.ParquetFile, names: list[str]) -> Iterator[TableChunk]:
    """Yield the file's rows, numbered from 1, in chunks of about `_CHUNK_CELLS` cells."""
    row = 1
    try:
        for batch in file.iter_batches(_CHUNK_CELLS // (len(names) + 1) + 1, use_threads=False):
            columns = dict(zip(names, map(_column, batch.columns), strict=True))
            yield TableChunk(np.arange(row, row + len(batch)), columns)
            row += len(batch)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise _damaged(error) from None


def _damaged(error: Exception) -> InputError:
    """Return the user's error for a file that Arrow could not read."""
    return InputError(f"it cannot be read as Parquet ({error}). Copy or export it again")


def _column(array: pa.Array) -> Column:
    """Return numbers as a float array, and anything else as JSON values.

    Integers too large for a float to hold exactly, such as ids, stay integers.
    """
    if pa.types.is_floating(array.type) or pa.types.is_integer(array.type):
        numbers: np.ndarray = array.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if pa.types.is_floating(array.type) or not (np.abs(numbers) >= EXACT_INTEGERS).any():
            return numbers
    return _values(array)


def _values(array: pa.Array) -> list[Any]:
    """Return an Arrow array of any type as JSON values, as the record would have them in Kafka.

    Structs and maps become objects, and times become ISO 8601 text.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _values(array.dictionary_decode())
    if pa.types.is_struct(kind):
        rows = zip(*map(_values, array.flatten()), strict=True)
        names = [field.name for field in kind]
        return [
            dict(zip(names, row, strict=True)) if valid else None
            for row, valid in zip(rows, array.is_valid().to_pylist(), strict=True)
        ]
    if pa.types.is_map(kind):
        pairs = _values(array.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
        key = kind.key_field.name
        item = kind.item_field.name
        return [None if row is None else {str(p[key]): p[item] for p in row} for row in pairs]
    if pa.types.is_nested(kind):
        items = iter(_values(array.flatten()))
        lengths = pc.list_value_length(array).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if pa.types.is_timestamp(kind):
        # Arrow stores a zoned time as UTC; dropping the zone needs no time zone database.
        texts = array.cast(pa.timestamp(kind.unit)).cast(pa.string()).to_pylist()
        zone = "Z" if kind.tz else ""
        return [None if text is None else text.replace(" ", "T") + zone for text in texts]
    if pa.types.is_date(kind) or pa.types.is_time(kind):
        array = array.cast(pa.string())
    elif pa.types.is_duration(kind):
        array = array.cast(pa.duration("us"), safe=False)
    elif pa.types.is_floating(kind):
        array = array.cast(pa.float64())
    return list(map(_json_value, array.to_pylist()))


def _json_value(value: object) -> object:
    """Return one of Arrow's Python values as a JSON value.

    A duration becomes seconds, a decimal that no float holds becomes text, and binary data Base64.
    """
    if value is None or isinstance(value, str | int | list):
        return value
    if isinstance(value, float):
        return json_number(value)
    if isinstance(value, timedelta):
        return json_number(value.total_seconds())
    if isinstance(value, Decimal):
        exact = abs(value) < EXACT_INTEGERS and Decimal(repr(float(value))) == value
        return json_number(float(value)) if exact else format(value, "f")
    if isinstance(value, bytes):
        try:
            return value.decode()  # older writers store text as plain bytes
        except UnicodeDecodeError:
            return base64.b64encode(value).decode()
    return str(value)
