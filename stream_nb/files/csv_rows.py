"""Delimited text to chunks of columns."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_nb.errors import InputError
from stream_nb.files.chunks import MAX_LINE_BYTES, TableChunk, line_too_long
from stream_nb.files.csv_dialect import Sample
from stream_nb.files.csv_layout import CsvOptions, Layout, find_layout
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Rejection

SAMPLE_LINES = 1000
_SAMPLE_CHARACTERS = 1 << 20
# What str.strip removes, so that both parsers trim alike.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001))))


class _Text:
    """Whole lines of checked UTF-8, counted. Any style of line end becomes a line feed."""

    def __init__(self, stream: IO[bytes]) -> None:
        # Bad bytes are carried along until their line is known.
        self._file = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
        self._returned = io.StringIO()
        self.line = 1  # the next to be read

    def read(self, size: int = 0) -> str:
        """At least `size` characters, and on to the end of a line."""
        text = self._returned.read(size) + self._returned.readline()
        if not text:
            text = self._file.read(size)
            rest = self._file.readline(MAX_LINE_BYTES + 1)
            if len(rest) > MAX_LINE_BYTES:
                raise line_too_long(self.line + text.count("\n"))
            text += rest
            if ("\0" in text or not text.isascii()) and (
                bad := re.search("[\0\udc80-\udcff]", text)
            ):
                line = self.line + text.count("\n", 0, bad.start())
                fault = "has a NUL byte" if bad[0] == "\0" else "is not UTF-8 text"
                raise InputError(f'line {line} {fault}. Save the file as "CSV UTF-8"')
            if text and not text.endswith("\n"):
                text += "\n"
        self.line += text.count("\n")
        return text

    def unread(self, lines: Sequence[str]) -> None:
        self._returned = io.StringIO("".join(lines))
        self.line -= len(lines)


def read_csv(
    stream: IO[bytes], options: CsvOptions, notes: list[str], chunk_bytes: int
) -> tuple[list[str], Iterator[TableChunk]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    text = _Text(stream)
    sample: list[str] = []
    size = 0
    while len(sample) < SAMPLE_LINES and size < _SAMPLE_CHARACTERS and (line := text.read()):
        sample.append(line)
        size += len(line)
    layout = find_layout(Sample(sample, is_whole_file=not line), options, notes)
    text.unread(sample[layout.first_line - 1 :])
    if layout.header:
        next(layout.dialect.rows(iter(text.read, ""), text.line))
    return layout.names, _chunks(text, layout, chunk_bytes)


def _chunks(text: _Text, layout: Layout, size: int) -> Iterator[TableChunk]:
    while True:
        start = text.line
        block = text.read(size)
        if not block:
            return
        rejected: dict[int, Rejection] = {}
        columns = _split_regular(block, layout)
        if columns and len(columns[0]) == text.line - start:
            lines = np.arange(start, text.line)
        else:
            lines, columns = _split_any(block, start, text, layout, rejected)
        lines, columns = _without_filler(lines, columns, layout)
        for name, cells, raw in zip(layout.names, layout.cells, columns, strict=True):
            cells.require_unambiguous(name, raw, lines)
        values = (cells.column(raw) for cells, raw in zip(layout.cells, columns, strict=True))
        if len(lines) or rejected:
            yield TableChunk(lines, dict(zip(layout.names, values, strict=True)), rejected)


def _split_regular(block: str, layout: Layout) -> list[pa.Array] | None:
    """Arrow's fast parser. It forgives bad quotes and counts no lines, so it gets neither."""
    delimiter, quoted = layout.dialect
    if block.startswith("\ufeff"):  # Arrow would drop it here, but not further into a block
        return None
    if quoted and '"' in block:
        mark = f"\\x{ord(delimiter):02x}"
        regular = f'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[\n{mark}])*$'
        if not pc.match_substring_regex(block, regular).as_py():
            return None
    data = block.encode()
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                column_names=layout.names, use_threads=False, block_size=len(data) + 1
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, quote_char='"' if quoted else False, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(layout.names, pa.string()), check_utf8=False
            ),
        )
    except pa.ArrowInvalid:  # rows of unequal length
        return None
    return [pc.utf8_trim(column.combine_chunks(), _PADDING) for column in table.columns]


def _split_any(
    block: str, start: int, text: _Text, layout: Layout, rejected: dict[int, Rejection]
) -> tuple[Indices, list[pa.Array]]:
    """Row by row, reading past the block's end if a quoted cell runs on."""
    width = len(layout.names)
    pending = io.StringIO(block)
    lines, rows = [], []
    for row in layout.dialect.rows(chain(pending, _overflow(text)), start):
        if row.fits(width):
            lines.append(row.line)
            rows.append(row.cells)
        elif any(row.cells):
            error = f"the row has {len(row.cells)} cells, but the table has {width} columns"
            rejected[row.line] = Rejection("ragged_row", error)
        if pending.tell() == len(block):
            break
    columns = [pa.array([row[column] for row in rows], pa.string()) for column in range(width)]
    return np.array(lines, np.int64), columns


def _overflow(text: _Text) -> Iterator[str]:
    size = 0
    while size <= MAX_LINE_BYTES and (line := text.read()):
        size += len(line)
        yield line


def _without_filler(
    lines: Indices, columns: list[pa.Array], layout: Layout
) -> tuple[Indices, list[pa.Array]]:
    """Leave out blank rows, and the repeated header of files that were joined together."""
    fillers = [[""] * len(columns)]
    if layout.header:
        fillers += [layout.header, ["\ufeff" + layout.header[0], *layout.header[1:]]]
    for filler in fillers:
        if pc.equal(columns[0], filler[0]).true_count:
            keep = reduce(pc.or_, map(pc.not_equal, columns, filler))
            lines = lines[keep.to_numpy(zero_copy_only=False)]
            columns = [column.filter(keep) for column in columns]
    return lines, columns
