"""Converting Python dicts and pandas frames to batches. One bad value refuses the whole call."""

import sys
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.batch import Batch, Indices
from stream_nb.records.columns import Column
from stream_nb.records.fields import field_values, outer_names, values_within
from stream_nb.records.schema import Schema
from stream_nb.records.sources import read_batch
from stream_nb.records.times import TimeReaders

if TYPE_CHECKING:
    import pandas as pd


def named_row(x: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the row with its keys as strings, since features are named by strings."""
    if not hasattr(x, "items"):
        raise InputError(f"a row must be a dict of features, not a {type(x).__name__}")
    return {str(name): value for name, value in x.items()}


def row_batch(
    schema: Schema,
    x: Mapping[str, Any],
    time_field: str | None,
    readers: TimeReaders,
    y: object = None,
    w: object = None,
) -> Batch:
    """Return a dict as a batch of one row, with the label `y` and the weight `w` if given.

    Raise InputError, which names the field, for a bad value.
    """
    labels = None if y is None else _nones_for_missing([y])
    weights = None if w is None else _nones_for_missing([w])
    batch, rejections = read_batch(
        schema,
        lambda name: _nones_for_missing(field_values([x], name)),
        _now(1),
        time_field,
        readers,
        labels=labels,
        weights=weights,
    )
    if rejections:
        raise InputError(rejections[0].error)
    return batch


def frame_batch(
    schema: Schema,
    frame: "pd.DataFrame",
    time_field: str | None,
    readers: TimeReaders,
    y: Iterable[Any] | None = None,
    w: Iterable[Any] | None = None,
) -> Batch:
    """Return a pandas frame as a batch, or raise InputError for its first bad row.

    The labels `y` and weights `w` pair with the rows by position, not by index.
    """
    import pandas as pd

    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"rows must be a pandas DataFrame, not a {type(frame).__name__}")
    frame = frame.set_axis(list(map(str, frame.columns)), axis="columns")
    labels = None if y is None else _nones_for_missing(y)
    weights = None if w is None else _nones_for_missing(w)
    for what, column in (("labels", labels), ("weights", weights)):
        if column is not None and len(column) != len(frame):
            raise InputError(f"there are {len(frame):,} rows and {len(column):,} {what}")
    batch, rejections = read_batch(
        schema,
        lambda name: _column(frame, name),
        _now(len(frame)),
        time_field,
        readers,
        labels=labels,
        weights=weights,
    )
    if rejections:
        row = min(rejections)
        raise InputError(f"in the row at position {row}, {rejections[row].error}")
    return batch


def now_ms() -> int:
    """Return the time in milliseconds since the Unix epoch."""
    return time.time_ns() // 10**6


def _now(rows: int) -> Indices:
    """Return the present time for each row, which serves where there is no time field."""
    return np.full(rows, now_ms())


def _column(frame: "pd.DataFrame", name: str) -> Column:
    """Return a field's values from a frame, all None if it has no such column.

    A dotted name that is not itself a column reaches into a column of dicts. A numeric column stays
    an array, which is faster to read.
    """
    source = next((outer for outer in outer_names(name) if outer in frame), name)
    if source not in frame:
        return [None] * len(frame)
    column = frame[source]
    if column.ndim > 1:
        raise InputError(f"more than one column is named {source!r}")
    if source != name:
        return _nones_for_missing(values_within(column, source, name))
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return np.asarray(column)
    return _nones_for_missing(column.tolist())


def none_if_missing(value: object) -> object:
    """Return None for pandas's `NA` and `NaT`, and any other value as it is."""
    return _nones_for_missing((value,))[0]


def _nones_for_missing(values: Iterable[Any]) -> list[Any]:
    """Return the values as a list, with None for pandas's `NA` and `NaT`.

    Those exist only once pandas is imported, so this does not import it.
    """
    pandas = sys.modules.get("pandas")
    if pandas:
        return [None if value is pandas.NA or value is pandas.NaT else value for value in values]
    return list(values)
