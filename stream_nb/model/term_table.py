"""Building, reshaping and reading a `TermTable`, which its kernels cannot do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.model.term_cells import SHARED, SIZE, START, USED, TermTable
from stream_nb.records.batch import Floats, Indices, Mask

_POOL = ("owners", "counts", "memories")
_BY_SLOT = ("blocks", "touched", "accumulator")
_LEAST_SPARE = 4096  # cells


def table_of(
    sizes: NDArray[Any], owners: NDArray[Any], counts: Floats, memories: NDArray[Any]
) -> TermTable:
    """Return a table without spare room, from each term's number of cells and those in order."""
    return TermTable(
        blocks=np.stack([sizes.cumsum() - sizes, sizes, sizes], axis=1).astype(np.int32),
        touched=np.zeros(len(sizes), np.int64),
        accumulator=np.zeros(len(sizes), np.float32),
        owners=owners.astype(np.int32, copy=False),
        counts=counts,
        memories=memories,
        usage=np.array([len(owners), 0]),
    )


def empty_table(memories: int) -> TermTable:
    """Return a table without terms, whose cells have this many memories."""
    nothing = np.zeros(0, np.int64)
    return table_of(nothing, nothing, np.zeros(0), np.zeros((0, memories), np.float32))


def cells_of(table: TermTable, slots: Indices) -> tuple[Indices, Indices]:
    """Return these terms' cells in order: for each, its term's place in `slots`, and the cell."""
    sizes = table.blocks[slots, SIZE]
    terms = np.repeat(np.arange(len(slots)), sizes)
    cells = np.repeat(table.blocks[slots, START] - (sizes.cumsum() - sizes), sizes)
    cells += np.arange(len(cells))
    return terms, cells


def selected(table: TermTable, slots: Indices, classes: Mask | None = None) -> TermTable:
    """Return a new table of these terms, without spare room or cells of zeros.

    With `classes`, only those that it marks stay, and they are renumbered without gaps.
    """
    terms, cells = cells_of(table, slots)
    kept = table.counts[cells] != 0
    if table.memories.shape[1]:  # fading counts come only with a count, but a direct score may not
        kept |= table.memories[cells, 0] != 0
    if classes is not None:
        kept &= classes[table.owners[cells]]
    cells = cells[kept]
    owners = table.owners[cells]
    return table_of(
        np.bincount(terms[kept], minlength=len(slots)),
        owners if classes is None else (classes.cumsum() - 1)[owners],
        table.counts[cells],
        table.memories.take(cells, 0),
    )._replace(touched=table.touched[slots], accumulator=table.accumulator[slots])


def with_spare_cells(table: TermTable, needed: int) -> TermTable:
    """Return the table in a new pool without gaps, with half as much again free, plus `needed`."""
    _, cells = cells_of(table, np.arange(len(table.blocks)))
    capacity = len(cells) + len(cells) // 2 + needed + _LEAST_SPARE
    pool = {}
    for name in _POOL:
        old = getattr(table, name)
        pool[name] = np.zeros((capacity, *old.shape[1:]), old.dtype)
        old.take(cells, 0, pool[name][: len(cells)], "clip")  # the default mode would buffer it
    sizes = table.blocks[:, SIZE]
    blocks = np.stack([sizes.cumsum() - sizes, sizes, sizes], axis=1).astype(np.int32)
    return table._replace(blocks=blocks, usage=np.array([len(cells), 0]), **pool)


def with_slots(table: TermTable, slots: int) -> TermTable:
    """Return the table with room for this many terms."""
    arrays = {name: getattr(table, name) for name in _BY_SLOT}
    return table._replace(
        **{name: enlarged(array, slots, *array.shape[1:]) for name, array in arrays.items()}
    )


def shared_copy(table: TermTable) -> TermTable:
    """Return a copy that shares the table's cells, none of which will be written to again.

    The copy has no spare cells, so it gets a pool of its own before it learns.
    """
    used = table.usage[SHARED] = table.usage[USED]
    pool = {name: getattr(table, name)[:used] for name in _POOL}
    own = {name: getattr(table, name).copy() for name in (*_BY_SLOT, "usage")}
    return TermTable(**pool, **own)


def summed(table: TermTable, others: list[tuple[TermTable, Indices, Indices]]) -> TermTable:
    """Return the table with the cells of other tables added to it, without spare cells.

    Each other table comes with the slot here of each of its terms, and likewise for its classes.
    Its terms' ages and accumulators replace those here.
    """
    terms, cells = cells_of(table, np.arange(len(table.blocks)))
    keys = [(terms << 32) | table.owners[cells]]
    counts = [table.counts[cells]]
    memories = [table.memories[cells]]
    touched = table.touched.copy()
    accumulator = table.accumulator.copy()
    for other, slots, classes in others:
        terms, cells = cells_of(other, np.arange(len(slots)))
        keys.append((slots[terms] << 32) | classes[other.owners[cells]])
        counts.append(other.counts[cells])
        memories.append(other.memories.take(cells, 0))
        touched[slots] = other.touched
        accumulator[slots] = other.accumulator
    every = np.concatenate(keys)
    order = every.argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(every[order], prepend=-1))
    distinct = every[order[firsts]]
    return table_of(
        np.bincount(distinct >> 32, minlength=len(touched)),
        distinct & 0xFFFF_FFFF,
        np.add.reduceat(np.concatenate(counts)[order], firsts),
        np.add.reduceat(np.concatenate(memories).take(order, 0), firsts),
    )._replace(touched=touched, accumulator=accumulator)


def term_counts(table: TermTable, slots: Indices, classes: Mask | None = None) -> Floats:
    """Return each of these terms' count in all classes together, or in those that a mask marks."""
    terms, cells = cells_of(table, slots)
    counts = table.counts[cells]
    if classes is not None:
        counts *= classes[table.owners[cells]]
    return np.bincount(terms, counts, len(slots)).astype(np.float64)


def class_counts(table: TermTable, slots: Indices, classes: int) -> Floats:
    """Return each class's count of these terms together."""
    _, cells = cells_of(table, slots)
    return np.bincount(table.owners[cells], table.counts[cells], classes).astype(np.float64)


def dense(table: TermTable, values: NDArray[Any], slots: Indices, classes: int) -> NDArray[Any]:
    """Return these terms' `values`, the table's counts or memories, as (terms, classes, ...)."""
    terms, cells = cells_of(table, slots)
    found = np.zeros((len(slots), classes, *values.shape[1:]), values.dtype)
    found[terms, table.owners[cells]] = values[cells]
    return found


def enlarged(array: NDArray[Any], *shape: int) -> NDArray[Any]:
    """Return a copy of the array, padded with zeros to this shape."""
    larger = np.zeros(shape, array.dtype)
    larger[tuple(map(slice, array.shape))] = array
    return larger
