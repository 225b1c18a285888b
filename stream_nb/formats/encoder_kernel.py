"""Predictions as JSON, put together in compiled code from pieces that are JSON already."""

from typing import NamedTuple

import numpy as np

from stream_nb.kernels.buffers import Octets, Spans
from stream_nb.kernels.jit import entry_point, inlined
from stream_nb.kernels.spans import copy_bytes
from stream_nb.records.batch import Codes, Floats, Indices

_ID_KEY, _VERSION_KEY = range(2)  # the first of `Pieces.texts`
# The rows of `Pieces.fields`. Those up to SOURCE are indices of texts, and a source may be empty.
PREDICTED, LABEL, SOURCE, OFFSET, VERSION, KNOWN = range(6)

_COMMA, _BRACE, _ZERO = b",}0"
_GAPS = np.array([1750, 701, 301, 132, 57, 23, 10, 4, 1])  # Ciura's, for Shellsort


class Pieces(NamedTuple):
    texts: Spans
    fields: Indices  # by field, then by row
    ranked: Indices  # for each row, the texts of its classes; it names the first KNOWN
    probabilities: Spans  # one for each of `ranked`
    ids: Spans
    explanations: Spans  # each with its key and a comma before it


@entry_point
def sort_rows(table: Floats, order: Codes, values: Floats, columns: Indices) -> None:
    """Sort each row of `table` into `values`, largest first, with equal ones as `order` lists them.

    `columns` gets each value's place in `order`. NumPy's `argsort` is slow on many short rows.
    """
    count, width = values.shape
    for row in range(count):
        for column in range(width):
            values[row, column] = table[row, order[column]]
            columns[row, column] = column
    for gap in _GAPS:
        for row in range(count if gap < width else 0):
            for start in range(gap, width):
                value = values[row, start]
                column = columns[row, start]
                to = start
                while to >= gap and (
                    values[row, to - gap] < value
                    or (values[row, to - gap] == value and columns[row, to - gap] > column)
                ):
                    values[row, to] = values[row, to - gap]
                    columns[row, to] = columns[row, to - gap]
                    to -= gap
                values[row, to] = value
                columns[row, to] = column


@entry_point
def write_predictions(pieces: Pieces, out: Octets, ends: Indices) -> int:
    """Write the predictions end to end, note where each ends, and return their total size.

    What does not fit in `out` is counted but not written, so an empty `out` measures them.
    """
    texts = pieces.texts
    fields = pieces.fields
    to = 0
    for row in range(len(ends)):
        to = _write_span(texts, _ID_KEY, out, to)
        to = _write_span(pieces.ids, row, out, to)
        to = _write_span(texts, fields[PREDICTED, row], out, to)
        for rank in range(fields[KNOWN, row]):
            if rank:
                to = _write_byte(_COMMA, out, to)
            to = _write_span(texts, pieces.ranked[row, rank], out, to)
            to = _write_span(pieces.probabilities, row * pieces.ranked.shape[1] + rank, out, to)
        to = _write_span(texts, _VERSION_KEY, out, to)
        to = _write_integer(fields[VERSION, row], out, to)
        if texts.sizes[fields[SOURCE, row]]:
            to = _write_span(texts, fields[SOURCE, row], out, to)
            to = _write_integer(fields[OFFSET, row], out, to)
            to = _write_byte(_BRACE, out, to)
        to = _write_span(texts, fields[LABEL, row], out, to)
        to = _write_span(pieces.explanations, row, out, to)
        to = _write_byte(_BRACE, out, to)
        ends[row] = to
    return to


@inlined
def _write_span(spans: Spans, index: int, out: Octets, to: int) -> int:
    """Write a span if it fits, and return the end offset. A null is empty."""
    size: int = max(spans.sizes[index], 0)
    if size and to + size <= len(out):
        copy_bytes(spans.data, spans.starts[index], size, out, to)
    return to + size


@inlined
def _write_byte(byte: int, out: Octets, to: int) -> int:
    """Write a byte if it fits, and return the end offset."""
    if to < len(out):
        out[to] = byte
    return to + 1


@inlined
def _write_integer(number: int, out: Octets, to: int) -> int:
    """Write a non-negative integer as digits if they fit, and return the end offset."""
    ten = np.uint64(10)
    rest = np.uint64(number)
    end = to + 1
    leading = rest // ten
    while leading:
        end += 1
        leading //= ten
    if end <= len(out):
        for at in range(end - 1, to - 1, -1):
            out[at] = np.uint64(_ZERO) + rest % ten
            rest //= ten
    return end
