"""Lazy decay: a term's counts catch up with the model's clock only when it is touched."""

import numpy as np

from stream_nb.kernels.jit import inlined
from stream_nb.kernels.lanes import doubles, put, quad
from stream_nb.model.adaptive.state import FADES, FADING, NEGLIGIBLE, OLDEST, Terms

_FLOORS = np.where(FADES, NEGLIGIBLE, -np.inf)  # a cell's direct score is no count


@inlined
def age_of(terms: Terms, slot: int, now: int) -> int:
    return min(max(now - terms.touched[slot], 0), OLDEST)


@inlined
def fade(terms: Terms, slot: int, now: int, classes: int) -> None:
    fading = quad(FADING, (age_of(terms, slot, now), 0))
    terms.touched[slot] = now
    for c in range(classes):
        faded = doubles(quad(terms.cells, (slot, c, 0))) * fading
        put(terms.cells, (slot, c, 0), faded * (faded > quad(_FLOORS, (0,))))


@inlined
def count(terms: Terms, slot: int, c: int, amount: float, now: int, classes: int) -> None:
    fade(terms, slot, now, classes)
    counts = doubles(quad(terms.cells, (slot, c, 0))) + amount * quad(FADES, (0,))
    put(terms.cells, (slot, c, 0), counts)
