"""Reading version 1 of the join's messages, which has an object for each id, as packed slots.

Its labels have no time of their own, so any correction replaces them. Its events lack the keys
that a `label_share` counts by, so they count in none.
"""

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np

from stream_nb.join.clock import NEVER
from stream_nb.join.origins import pack_origins
from stream_nb.join.rules_kernel import EARLY, GONE, WAITING
from stream_nb.join.slots import HEAD, Slots
from stream_nb.records.blobs import Blobs
from stream_nb.records.messages import Messages, Partition


class Event(msgspec.Struct, array_like=True, tag=0, gc=False):
    """An event on its way to the join."""

    id: str
    time: int
    context: int
    event: bytes


class Label(msgspec.Struct, array_like=True, tag=1, gc=False):
    """A late label on its way to the join."""

    id: str
    time: int
    since: int  # when its own wait for its event begins
    label: str | None
    origin: Any  # its Message, for a dead letter


class Served(msgspec.Struct, array_like=True, gc=False):
    """An event's features and served prediction: the bytes of `Event.event` or `Slot.event`."""

    numbers: bytes  # float64
    terms: tuple[Any, ...]
    weight: float
    predicted: int
    known: int
    probabilities: bytes  # float32
    evidence: bytes


class Slot(msgspec.Struct, array_like=True, gc=False):
    """All that the join knew of one id."""

    id: str
    state: int
    deadline: int
    time: int
    label: str | None
    context: int
    event: bytes | None


def pack_items(items: Sequence[Event | Label]) -> Slots:
    """Convert a join message's events and labels to today's packed items."""

    def as_slot(item: Event | Label) -> Slot:
        if isinstance(item, Event):
            return Slot(item.id, WAITING, item.time, item.time, None, item.context, item.event)
        topic, number, offset, key, value = item.origin
        (origin,) = pack_origins(
            Messages.of(Partition(topic, number), [offset], [0], [key], [value])
        )
        return Slot(item.id, EARLY, item.since, item.time, item.label, 0, origin)

    return pack_changes(list(map(as_slot, items)), [])


def pack_changes(puts: Sequence[Slot], deletes: Sequence[str]) -> Slots:
    """Convert a change of the store to today's packed slots. A deleted id becomes GONE."""
    slots = [*puts, *(Slot(id, GONE, 0, 0, None, 0, None) for id in deletes)]
    heads = np.zeros(len(slots), HEAD)
    for name in ("state", "deadline", "time", "context"):
        heads[name] = [getattr(slot, name) for slot in slots]
    heads["stated"] = NEVER
    return Slots.pack(
        heads,
        Blobs.of([slot.id.encode() for slot in slots]),
        Blobs.of([slot.label.encode() if slot.label else None for slot in slots]),
        Blobs.of([slot.event for slot in slots]),
    )
