"""The messages of the two topics behind the late-label join."""

from collections.abc import Callable, Iterator, Mapping
from itertools import pairwise

import msgspec
import numpy as np

from stream_nb.join import format_1
from stream_nb.join.arrivals import Items
from stream_nb.join.outages import OutageState
from stream_nb.join.slots import Slots, checksums_of
from stream_nb.sealed import ENTRY_BYTES, SealedFormat

# A step takes whole messages, and each small label in one may bring a huge event off the disk.
_FORWARD_ITEMS = 250
_CHANGED_IDS = 2000


class Forward(msgspec.Struct, omit_defaults=True):
    """On `<name>.join`: events and labels on their way to the owner of their ids."""

    partitions: int
    contexts: dict[int, bytes]
    packed: bytes = b""
    items: list[format_1.Event | format_1.Label] = []

    def unpack(self) -> Slots:
        """Return its items as slots, whichever version wrote them."""
        return format_1.pack_items(self.items) if self.items else Slots.unpack(self.packed)


class StoreChange(msgspec.Struct, omit_defaults=True):
    """On `<name>.waiting`: what an owner did to its store, which these alone rebuild."""

    contexts: dict[int, bytes]
    size: int  # slots in the store after the change, to notice a lost message
    packed: bytes = b""
    puts: list[format_1.Slot] = []
    deletes: list[str] = []
    outages: OutageState | None = None  # with `otherwise`; the last one counts

    def data(self) -> bytes:
        """Return its slots in packed form, whichever version wrote them."""
        return self.packed or format_1.pack_changes(self.puts, self.deletes).data


FORWARD = SealedFormat("join message", b"SNBJ", 3, Forward)
CHANGES = SealedFormat("waiting-store change", b"SNBW", 3, StoreChange)


def by_partition(items: Items, partitions: int) -> Iterator[tuple[int, Slots]]:
    """Yield the number of each join partition that has some of these ids, and its packed items."""
    numbers = checksums_of(items.ids) % partitions
    order = numbers.argsort(kind="stable")
    bounds = numbers[order].searchsorted(np.arange(partitions + 1)).tolist()
    packed = Slots.pack(items.heads.take(order), *(part[order] for part in items[1:]))
    for number, (start, end) in enumerate(pairwise(bounds)):
        if start < end:
            yield number, packed.cut(start, end)


def forward_messages(
    items: Slots, contexts: Mapping[int, bytes], partitions: int
) -> Iterator[bytes]:
    """Yield the messages that carry one partition's packed items to the join."""

    def seal(used: dict[int, bytes], packed: bytes) -> bytes:
        return FORWARD.seal(Forward(partitions, used, packed))

    return _in_messages(items, _FORWARD_ITEMS, contexts, seal)


def change_messages(
    changed: Slots, contexts: Mapping[int, bytes], size: int, outages: OutageState | None
) -> Iterator[bytes]:
    """Yield the messages that log a store's changed slots, which must be packed."""

    def seal(used: dict[int, bytes], packed: bytes) -> bytes:
        return CHANGES.seal(StoreChange(used, size, packed, outages=outages))

    return _in_messages(changed, _CHANGED_IDS, contexts, seal)


def _in_messages(
    slots: Slots,
    most: int,
    contexts: Mapping[int, bytes],
    seal: Callable[[dict[int, bytes], bytes], bytes],
) -> Iterator[bytes]:
    """Yield sealed messages of `most` slots each, or of fewer where Kafka could not take that."""
    for start in range(0, len(slots), most):
        part = slots.cut(start, start + most)
        used = {key: contexts[key] for key in set(part.heads["context"].tolist()) if key}
        message = seal(used, part.data)
        if len(message) <= ENTRY_BYTES or len(part) < 2:
            yield message
        else:
            fewer = max(1, len(part) // (len(message) // ENTRY_BYTES + 2))
            yield from _in_messages(part, fewer, contexts, seal)
