"""Blocks of text cells, from a CSV file or a sheet, to chunks of values."""

import re
from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.offline.files.cells import Cells, choose_cells, values_of
from stream_nb.offline.files.chunks import TableChunk
from stream_nb.offline.files.layout import Layout, Row
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Rejection

SAMPLE_BYTES = 1 << 20
MAX_SAMPLE_BYTES = 64 << 20
_TOTAL = re.compile(r"(?i)(grand )?totals?:?|sum(me)?:?|gesamt:?")


class Block(NamedTuple):
    lines: Indices
    columns: list[pa.Array]  # of trimmed text
    rejected: dict[int, Rejection]

    @classmethod
    def of(cls, rows: Sequence[Row], layout: Layout) -> "Block":
        size, kept, rejected = len(layout.names), [], {}
        for row in rows:
            if layout.fits(row):
                kept.append(row)
                row.cells.extend([""] * (size - len(row.cells)))
            else:
                error = f"the row has {len(row.cells)} cells, but the table has {size} columns"
                rejected[row.line] = Rejection("ragged_row", error)
        columns = [pa.array([row.cells[at] for row in kept], pa.string()) for at in range(size)]
        return cls(np.array([row.line for row in kept], np.int64), columns, rejected)

    def without(self, filler: Sequence[str]) -> "Block":
        if not pc.equal(self.columns[0], filler[0]).true_count:
            return self
        keep = reduce(pc.or_, map(pc.not_equal, self.columns, filler)).to_numpy(False)
        return Block(self.lines[keep], [each.filter(keep) for each in self.columns], self.rejected)


def read_table(
    blocks: Iterator[Block], layout: Layout, delimiter: str, decimal: str | None, notes: list[str]
) -> tuple[list[str], Iterator[TableChunk]]:
    """The columns' names, and their values. Later chunks may add to the notes."""
    # Blank rows, the header, and its repeats in files that were joined together.
    header = layout.header or [""] * len(layout.names)
    fillers = [""] * len(header), header, ["\ufeff" + header[0], *header[1:]]
    blocks = (reduce(Block.without, fillers, block) for block in blocks)
    held, is_whole = _sample(blocks, len(header))
    columns = [pa.concat_arrays(parts) for parts in zip(*(b.columns for b in held), strict=True)]
    width = len(columns)
    while width > layout.width and not _is_filled(columns[width - 1]):
        width -= 1
    names, lines = layout.names[:width], np.concatenate([block.lines for block in held])
    if not any(len(block.lines) or block.rejected for block in held):
        notes.append("the file has a header, but no rows")
    notes += [f"a column without a name is read as {name!r}" for name in names[layout.width :]]
    chosen = choose_cells(dict(zip(names, columns, strict=False)), lines, delimiter, decimal)
    readers = dict(zip(names, chosen, strict=True))
    for name, cells in readers.items():
        if cells.kind == "any" and is_whole:  # nothing but "NA" and its like
            cells.kind = "numbers"
        if cells.kind == "codes":
            notes.append(f"column {name!r} holds codes, whose digits are kept as text")
    if any(cells.decimal == "," for cells in readers.values()):
        notes.append("numbers have a decimal comma: 1,5 is one and a half")
    first = [_chunk(block, readers, notes) for block in held]
    chunks = chain(first, (_chunk(block, readers, notes) for block in blocks))
    return names, (chunk for chunk in chunks if len(chunk.lines) or chunk.rejected)


def _sample(blocks: Iterator[Block], width: int) -> tuple[list[Block], bool]:
    """The first blocks, and whether they are all.

    Only a column's other values tell whether its "none" is a word or a missing number, so the
    sample runs on while a column has shown nothing else.
    """
    held, size = [], 0
    open_columns = dict.fromkeys(range(width), False)  # each, and whether it has such a word
    for block in blocks:
        held.append(block)
        open_columns = {
            at: has_word or _is_filled(block.columns[at])
            for at, has_word in open_columns.items()
            if not len(values_of(block.columns[at]))
        }
        size += sum(column.nbytes for column in block.columns)
        if size >= (MAX_SAMPLE_BYTES if any(open_columns.values()) else SAMPLE_BYTES):
            return held, False
    return held, True


def _is_filled(cells: pa.Array) -> bool:
    return bool(pc.not_equal(cells, "").true_count)


def _chunk(block: Block, readers: dict[str, Cells], notes: list[str]) -> TableChunk:
    columns, news = {}, []
    for (name, cells), raw in zip(readers.items(), block.columns, strict=False):
        cells.require_unambiguous(name, raw, block.lines)
        columns[name] = cells.column(raw)
        news += [f"in column {name!r}, {word} means a missing value" for word in cells.markers]
    for place, raw in enumerate(block.columns[len(readers) :], len(readers) + 1):
        if _is_filled(raw):
            news.append(f"column {place} has no name and starts empty, so its cells are left out")
    last = next((c for raw in block.columns for c in raw[-1:].tolist() if c), "")
    if _TOTAL.fullmatch(last) and sum(pc.equal(c, last).true_count for c in block.columns) == 1:
        news.append(f"line {block.lines[-1]}, {last!r}, is read as a record. Remove any totals")
    notes[:] = dict.fromkeys(notes + news)
    return TableChunk(block.lines, columns, block.rejected)
