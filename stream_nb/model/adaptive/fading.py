"""Lazy decay: a term's counts catch up with the model's clock only when it is touched."""

import numpy as np

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import Lanes, doubles, put, quad, singles
from stream_nb.model.adaptive.state import FADES, FADING, NEGLIGIBLE, OLDEST, Terms
from stream_nb.model.term_cells import TermTable, block_of, find_cell
from stream_nb.records.batch import Indices

_FLOORS = np.where(FADES, NEGLIGIBLE, -np.inf)  # a cell's direct score is no count


@inlined
def age_of(touched: Indices, slot: int, now: int) -> int:
    """Return the number of labels since a term was last faded, as an index into `FADING`."""
    return min(max(now - touched[slot], 0), OLDEST)


@inlined
def _faded(cell: Lanes, fading: Lanes) -> Lanes:
    """Return a cell times the fading factors, with 0 for its negligible counts."""
    faded = cell * singles(fading)
    return faded * (faded > singles(quad(_FLOORS, (0,))))


@inlined
def fade(terms: Terms, slot: int, now: int, classes: int) -> None:
    """Bring a term's counts up to the model version `now`: count *= 2 ** (-age / half-life).

    Negligible counts become 0. The direct score, which shares the cell, does not change.
    """
    fading = quad(FADING, (age_of(terms.touched, slot, now), 0))
    terms.touched[slot] = now
    for c in range(classes):
        put(terms.cells, (slot, c, 0), _faded(quad(terms.cells, (slot, c, 0)), fading))


@inlined
def add_count(terms: Terms, slot: int, c: int, amount: float, now: int, classes: int) -> None:
    """Fade a term's counts, then add `amount` to class `c`'s count at each fading memory."""
    fade(terms, slot, now, classes)
    counts = doubles(quad(terms.cells, (slot, c, 0))) + amount * quad(FADES, (0,))
    put(terms.cells, (slot, c, 0), counts)


@inlined
def add_term_count(terms: TermTable, slot: int, c: int, amount: float, now: int) -> None:
    """Do as `add_count` for a category or token, whose cell for class `c` was just claimed."""
    fading = quad(FADING, (age_of(terms.touched, slot, now), 0))
    terms.touched[slot] = now
    start, end = block_of(terms, slot)
    for cell in range(start, end):
        put(terms.memories, (cell, 0), _faded(quad(terms.memories, (cell, 0)), fading))
    cell = find_cell(terms, slot, c)
    counts = doubles(quad(terms.memories, (cell, 0))) + amount * quad(FADES, (0,))
    put(terms.memories, (cell, 0), counts)
