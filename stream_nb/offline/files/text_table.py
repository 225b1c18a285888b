"""Turning the text cells of a CSV file or a sheet into chunks of typed columns."""

from collections.abc import Iterator, Sequence
from functools import reduce
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.offline.files.cells import CellReader, choose_readers, is_number, without_missing
from stream_nb.offline.files.chunks import TableChunk
from stream_nb.offline.files.layout import Layout
from stream_nb.offline.files.totals import TOTAL, ColumnSums
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Rejection

SAMPLE_BYTES = 1 << 20
MAX_SAMPLE_BYTES = 64 << 20
# What str.strip removes, so that Arrow trims a cell just as `Row.trimmed` does.
_PADDING = "".join(filter(str.isspace, map(chr, range(ord("\N{IDEOGRAPHIC SPACE}") + 1))))


class Block(NamedTuple):
    """Consecutive rows of a table as columns of trimmed text, before any cell is given a type."""

    lines: Indices
    columns: list[pa.Array]
    rejected: dict[int, Rejection]  # by line; not in `columns`

    @classmethod
    def of(cls, lines: Sequence[int], rows: Sequence[list[str]], width: int) -> "Block":
        """Turn rows of `width` cells into columns."""
        # One conversion for all cells costs far less than one for each column.
        cells = trimmed(pa.array(rows, pa.list_(pa.string())).flatten())
        columns = [cells.take(np.arange(place, len(cells), width)) for place in range(width)]
        return cls(np.array(lines, np.int64), columns, {})

    def without(self, unwanted: Sequence[str]) -> "Block":
        """Return the block without the rows whose cells are exactly `unwanted`."""
        if not pc.equal(self.columns[0], unwanted[0]).true_count:
            return self
        differs = reduce(pc.or_, map(pc.not_equal, self.columns, unwanted))
        keep = differs.to_numpy(zero_copy_only=False)
        return Block(self.lines[keep], [each.filter(keep) for each in self.columns], self.rejected)


def trimmed(cells: pa.Array) -> pa.Array:
    """Return cells without the spaces around them."""
    return pc.utf8_trim(cells, _PADDING)


def ragged(cells: int, width: int) -> Rejection:
    """Return the rejection of a row with the wrong number of cells."""
    return Rejection("ragged_row", f"the row has {cells} cells, but the table has {width} columns")


def read_table(
    blocks: Iterator[Block], layout: Layout, delimiter: str, decimal: str | None, notes: list[str]
) -> tuple[list[str], Iterator[TableChunk]]:
    """Return the columns' names, and chunks of their values.

    The first blocks settle how each column is read. What was decided is added to `notes`, and
    later chunks may add more.
    """
    # Blank rows, the header, and its repeats in files that were joined together.
    blank = [""] * len(layout.names)
    header = layout.header or blank
    not_records = blank, header, ["\ufeff" + header[0], *header[1:]]
    blocks = (reduce(Block.without, not_records, block) for block in blocks)
    aside: list[Block] = []
    blocks = _without_last_total(blocks, aside)

    held, is_whole = _sample(blocks, len(header))
    if not (aside or any(len(block.lines) or block.rejected for block in held)):
        notes.append("the file has a header, but no rows")
    lines = np.concatenate([block.lines for block in held])
    columns = [pa.concat_arrays(parts) for parts in zip(*(b.columns for b in held), strict=True)]
    while len(columns) > layout.width and not _is_filled(columns[-1]):
        columns.pop()
    names = layout.names[: len(columns)]
    notes += [f"a column without a name is read as {name!r}" for name in names[layout.width :]]

    chosen = choose_readers(dict(zip(names, columns, strict=True)), lines, delimiter, decimal)
    readers = dict(zip(names, chosen, strict=True))
    for name, reader in readers.items():
        if reader.kind == "any" and is_whole:  # nothing but "NA" and its like
            reader.kind = "numbers"
        if reader.kind == "codes":
            notes.append(f"column {name!r} holds codes, whose digits are kept as text")
    if any(reader.decimal == "," for reader in readers.values()):
        notes.append("numbers have a decimal comma: 1,5 is one and a half")
    first = [_chunk(block, readers, notes) for block in held]
    rest = (_chunk(block, readers, notes) for block in blocks)
    chunks = _with_last_row(chain(first, rest), aside, readers, notes)
    return names, (chunk for chunk in chunks if len(chunk.lines) or chunk.rejected)


def _sample(blocks: Iterator[Block], width: int) -> tuple[list[Block], bool]:
    """Return the first blocks, which settle the columns' types, and whether they are all.

    Only a column's other values tell whether its "none" is a word or a missing number, so the
    sample runs on while a column has shown nothing else.
    """
    held = []
    size = 0
    open_columns = dict.fromkeys(range(width), False)  # each, and whether it has such a word
    for block in blocks:
        held.append(block)
        open_columns = {
            at: has_word or _is_filled(block.columns[at])
            for at, has_word in open_columns.items()
            if not len(without_missing(block.columns[at]))
        }
        size += sum(column.nbytes for column in block.columns)
        if size >= (MAX_SAMPLE_BYTES if any(open_columns.values()) else SAMPLE_BYTES):
            return held, False
    return held, True


def _is_filled(cells: pa.Array) -> bool:
    """Tell whether any cell holds something."""
    return bool(pc.not_equal(cells, "").true_count)


def _chunk(block: Block, readers: dict[str, CellReader], notes: list[str]) -> TableChunk:
    """Convert a block's text to values, and add to `notes` what the user should know of it."""
    columns = {}
    remarks = []
    for (name, reader), cells in zip(readers.items(), block.columns, strict=False):
        reader.require_unambiguous(name, cells, block.lines)
        columns[name] = reader.column(cells)
        remarks += [f"in column {name!r}, {word} means a missing value" for word in reader.markers]
    for place, cells in enumerate(block.columns[len(readers) :], len(readers) + 1):
        if _is_filled(cells):
            remarks.append(
                f"column {place} has no name and starts empty, so its cells are left out"
            )
    notes[:] = dict.fromkeys(notes + remarks)  # each once
    return TableChunk(block.lines, columns, block.rejected)


def _without_last_total(blocks: Iterator[Block], aside: list[Block]) -> Iterator[Block]:
    """Yield the blocks, but put the table's last row `aside` if it looks like a row of totals."""
    for block in blocks:
        if aside and len(block.lines):
            yield aside.pop()
        if _ends_like_totals(block):
            aside.append(Block(block.lines[-1:], [cells[-1:] for cells in block.columns], {}))
            yield Block(block.lines[:-1], [cells[:-1] for cells in block.columns], block.rejected)
        else:
            yield block


def _ends_like_totals(block: Block) -> bool:
    """Tell whether the last row is numbers after a word such as "Total", which no other row has."""
    filled = [(cell, cells) for cells in block.columns for cell in cells[-1:].tolist() if cell]
    if len(filled) < 2 or not TOTAL.fullmatch(filled[0][0]):
        return False
    return pc.equal(*filled[0]).true_count == 1 and all(is_number(cell) for cell, _ in filled[1:])


def _with_last_row(
    chunks: Iterator[TableChunk],
    aside: list[Block],
    readers: dict[str, CellReader],
    notes: list[str],
) -> Iterator[TableChunk]:
    """Yield the chunks, and then the row `aside`, unless it holds a column's sum."""
    sums = ColumnSums()
    yield from sums.adding(chunks)
    for block in aside:
        row = _chunk(block, readers, notes)
        if sums.are_in(row):
            notes.append(f"line {row.lines[0]} is a row of totals, and was skipped")
        else:
            notes.append(f"line {row.lines[0]} is read as a record. If it holds totals, remove it")
            yield row
