"""The sparse table of terms by classes, as kernels use it. term_table.py reshapes it.

A term has a *cell* for each class that has met it, and its cells lie together in a *block*, in
order of class. A block that must grow moves to the end of the pool. So does one that a copy of the
model shares, before it is written to. A missing cell means the same as one of zeros.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.jit import compiled, inlined
from stream_nb.records.batch import Codes, Floats, Indices

START, SIZE, ROOM = range(3)  # the columns of `TermTable.blocks`
# The items of `TermTable.usage`: the pool's cells that are taken, and those that a copy shares.
USED, SHARED = range(2)
# The most that one row's term can take of the pool, in cells a class: a move, and then doublings.
MOST_TAKEN = 4


class TermTable(NamedTuple):
    """The counts of categories and tokens, and what adaptive mode keeps beside them."""

    blocks: Codes  # (slots, 3) where each term's cells lie in the pool
    touched: Indices  # (slots,) the model version at which its fading counts were current
    accumulator: NDArray[np.float32]  # (slots,) of its direct scores
    owners: Codes  # (pool,) each cell's class
    counts: Floats  # (pool,)
    memories: NDArray[np.float32]  # (pool, 4) a direct score and fading counts; classic: (pool, 0)
    usage: Indices


@inlined
def block_of(table: TermTable, slot: int) -> tuple[int, int]:
    """Return a term's first cell, and the one after its last."""
    start = int(table.blocks[slot, START])
    return start, start + table.blocks[slot, SIZE]


@inlined
def _place_of(table: TermTable, slot: int, c: int) -> tuple[int, bool]:
    """Return where a class's cell belongs in a term's block, and whether it is there."""
    low, end = block_of(table, slot)
    if low + c < end and table.owners[low + c] == c:  # a common term has a cell for every class
        return low + c, True
    high = end
    while low < high:
        middle = (low + high) >> 1
        if table.owners[middle] < c:
            low = middle + 1
        else:
            high = middle
    return low, low < end and table.owners[low] == c


@inlined
def find_cell(table: TermTable, slot: int, c: int) -> int:
    """Return the cell of a term and a class, or -1 if there is none."""
    cell, found = _place_of(table, slot, c)
    return cell if found else -1


@inlined
def total_count(table: TermTable, slot: int, least: float) -> float:
    """Return `least` plus a term's counts in all classes."""
    start, end = block_of(table, slot)
    for cell in range(start, end):
        least += table.counts[cell]
    return least


@inlined
def unshare(table: TermTable, slot: int) -> None:
    """Make a term's cells safe to write to, by moving them if a copy of the model reads them."""
    if table.blocks[slot, START] < table.usage[SHARED]:
        _move_block(table, slot, int(table.blocks[slot, ROOM]))


@inlined
def claim_cell(table: TermTable, slot: int, c: int, classes: int) -> int:
    """Return the writable cell of a term and a class, made if need be. Its other cells may move."""
    unshare(table, slot)
    cell, found = _place_of(table, slot, c)
    if found:
        return cell
    return _insert_cell(table, slot, c, cell - table.blocks[slot, START], classes)


@compiled
def _insert_cell(table: TermTable, slot: int, c: int, place: int, classes: int) -> int:
    """Put a cell of zeros at this place in a term's block, and return it."""
    size = table.blocks[slot, SIZE]
    if size == table.blocks[slot, ROOM]:
        _move_block(table, slot, min(max(2 * size, 1), classes))
    start, end = block_of(table, slot)
    cell = start + place
    for later in range(end, cell, -1):
        _copy_cell(table, later - 1, later)
    table.blocks[slot, SIZE] += 1
    table.owners[cell] = c
    table.counts[cell] = 0
    for memory in range(table.memories.shape[1]):
        table.memories[cell, memory] = 0
    return cell


@compiled
def _move_block(table: TermTable, slot: int, room: int) -> None:
    """Move a term's cells to a block of this size at the end of the pool."""
    start, end = block_of(table, slot)
    target = table.usage[USED]
    for offset in range(end - start):
        _copy_cell(table, start + offset, target + offset)
    table.blocks[slot, START] = target
    table.blocks[slot, ROOM] = room
    table.usage[USED] += room


@inlined
def _copy_cell(table: TermTable, source: int, target: int) -> None:
    """Overwrite one cell with another."""
    table.owners[target] = table.owners[source]
    table.counts[target] = table.counts[source]
    for memory in range(table.memories.shape[1]):
        table.memories[target, memory] = table.memories[source, memory]
