"""Lazy decay: a term's counts catch up with the model's clock only when it is touched."""

from stream_nb.jit import inlined
from stream_nb.model.adaptive.state import FADING, MEMORIES, NEGLIGIBLE, OLDEST, Terms


@inlined
def age_of(terms: Terms, slot: int, now: int) -> int:
    return min(max(now - terms.touched[slot], 0), OLDEST)


@inlined
def fade(terms: Terms, slot: int, now: int, classes: int) -> None:
    age = age_of(terms, slot, now)
    terms.touched[slot] = now
    for c in range(classes):
        for memory in range(1, MEMORIES):
            faded = terms.cells[slot, c, memory] * FADING[age, memory]
            terms.cells[slot, c, memory] = faded if faded > NEGLIGIBLE else 0.0


@inlined
def count(terms: Terms, slot: int, c: int, amount: float, now: int, classes: int) -> None:
    fade(terms, slot, now, classes)
    for memory in range(1, MEMORIES):
        terms.cells[slot, c, memory] += amount
