"""The messages of the two topics behind the late-label join."""

import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from stream_nb.join.joiner import Event, Label
from stream_nb.join.store import Slot

from .envelope import Envelope
from .learning_log import ENTRY_BYTES

T = TypeVar("T")

# A step takes whole messages, and each small label in one may bring a huge event off the disk.
_FORWARD_ITEMS = 250


class Forward(msgspec.Struct):
    """On `<name>.join`: events and labels on their way to the owner of their ids."""

    partitions: int
    contexts: dict[int, bytes]
    items: list[Event | Label]


class Changes(msgspec.Struct):
    """On `<name>.waiting`: what an owner did to its store, which these alone rebuild."""

    contexts: dict[int, bytes]
    puts: list[tuple[str, int, int, int, str | None, int, Any, int]]  # slots
    deletes: list[str]
    size: int  # slots in the store after the step, to notice a lost message


FORWARD = Envelope("join message", b"SNBJ", 1, Forward)
CHANGES = Envelope("waiting-store change", b"SNBW", 1, Changes)


def forward_messages(
    items: Sequence[Event | Label], contexts: dict[int, bytes], partitions: int
) -> Iterator[tuple[int, bytes]]:
    """Each with its partition."""
    shares = defaultdict(list)
    for item in items:
        shares[zlib.crc32(item.id.encode()) % partitions].append(item)

    def seal(part: list[Event | Label]) -> bytes:
        return FORWARD.seal(Forward(partitions, contexts, part))

    for partition, share in shares.items():
        for start in range(0, len(share), _FORWARD_ITEMS):
            for message in _fitted(share[start : start + _FORWARD_ITEMS], seal):
                yield partition, message


def change_messages(
    changed: Mapping[str, Slot | None], contexts: Mapping[int, bytes], size: int
) -> Iterator[bytes]:
    def seal(part: list[tuple[str, Slot | None]]) -> bytes:
        puts: list[Any] = [(*slot[:-1], 0) for _, slot in part if slot]
        used = {key: contexts[key] for key in {slot.context for _, slot in part if slot} if key}
        return CHANGES.seal(Changes(used, puts, [id for id, slot in part if not slot], size))

    return _fitted(list(changed.items()), seal)


def _fitted(items: list[T], seal: Callable[[list[T]], bytes]) -> Iterator[bytes]:
    message = seal(items)
    if len(message) <= ENTRY_BYTES or len(items) < 2:
        yield message
        return
    size = max(1, len(items) // (len(message) // ENTRY_BYTES + 2))
    for start in range(0, len(items), size):
        yield from _fitted(items[start : start + size], seal)
