"""Slots packed in a buffer: the one form that they have in a step, in Kafka and on disk.

Each is a head of fixed size, then its id, its label and its payload. An *item* on its way to the
join has the same form: it is the slot that its id would get if it were new.
"""

import secrets
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.join import slots_kernel as kernel
from stream_nb.join.slots_kernel import HEAD_BYTES, NONE, Records
from stream_nb.records.batch import Codes, Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.values import respelled

HEAD = np.dtype(
    [
        ("state", "<i4"),
        ("id_size", "<i4"),
        ("label_size", "<i4"),  # -1 for none, also once a tombstone has taken it back
        ("payload_size", "<i4"),  # an event; or in a label's item, its message, for a dead letter
        ("deadline", "<i8"),  # in an item: when its wait begins
        ("time", "<i8"),  # the label's if there is one, else the event's
        ("stated", "<i8"),  # the time of the latest label or tombstone, or NEVER
        ("context", "<i8"),  # the event's
        # These two mean nothing to another owner.
        ("born", "<i8"),  # the join's progress when the id arrived
        ("origin", "<i8"),  # from where on the log of changes is needed to have this slot again
    ]
)
_OPAQUE_HEAD = np.dtype(f"V{HEAD_BYTES}")  # which numpy copies much faster
_CRC_TABLE = np.array([zlib.crc32(bytes([byte]), 2**32 - 1) ^ 2**32 - 1 for byte in range(256)])
_SEED = secrets.randbits(63)  # so that no choice of ids can crowd a hash table


@dataclass(frozen=True)
class Slots:
    """A batch of slots in one buffer, each with what the join knows of one id."""

    data: bytes  # it may hold other slots too
    starts: Indices
    heads: Records  # a copy

    @staticmethod
    def pack(heads: Records, ids: Blobs, labels: Blobs, payloads: Blobs) -> "Slots":
        """Lay slots end to end in a new buffer. The sizes in `heads` are filled in."""
        heads["id_size"] = ids.sizes
        heads["label_size"] = labels.sizes
        heads["payload_size"] = np.maximum(payloads.sizes, 0)
        packed = side_by_side(rows_of(heads), ids, labels, payloads)
        return Slots(packed.data, packed.starts, heads)

    @staticmethod
    def at(data: bytes, starts: Indices) -> "Slots":
        """Return the slots that start at these offsets of a buffer."""
        return Slots(data, starts, records_at(data, starts, HEAD))

    @staticmethod
    def leading(data: bytes) -> tuple["Slots", int]:
        """Return the whole slots that `data` begins with, and where the last one ends."""
        starts = np.empty(len(data) // HEAD_BYTES + 1, np.int64)
        count = kernel.find_slots(_at_each_byte(data, HEAD), len(data), starts)
        return Slots.at(data, starts[:count]), starts.item(count)

    @staticmethod
    def unpack(data: bytes) -> "Slots":
        """Return the slots of a buffer. Raises ValueError unless they fill it exactly."""
        slots, end = Slots.leading(data)
        if end < len(data):
            raise ValueError("its slots are cut short")
        return slots

    @staticmethod
    def concatenate(parts: Sequence["Slots"]) -> "Slots":
        parts = [part for part in parts if part]
        if len(parts) < 2:
            return parts[0] if parts else NO_SLOTS
        starts = []
        size = 0
        for part in parts:
            starts.append(part.starts + size)
            size += len(part.data)
        heads = np.concatenate([part.heads.view(_OPAQUE_HEAD) for part in parts]).view(HEAD)
        return Slots(b"".join([part.data for part in parts]), np.concatenate(starts), heads)

    def __len__(self) -> int:
        return len(self.starts)

    def take(self, rows: Indices | slice) -> "Slots":
        return Slots(self.data, self.starts[rows], self.heads.view(_OPAQUE_HEAD)[rows].view(HEAD))

    def cut(self, start: int, end: int) -> "Slots":
        """Return these rows of packed slots, in a buffer that holds only them."""
        first = self.starts[start]
        last = self.starts[end] if end < len(self) else None
        return Slots(self.data[first:last], self.starts[start:end] - first, self.heads[start:end])

    def packed(self) -> "Slots":
        """Return a copy in a buffer of its own, with any change that was made to `heads`."""
        return Slots.pack(self.heads, self.ids, self.labels, self.payloads)

    @cached_property
    def ids(self) -> Blobs:
        return self._part(self.starts + HEAD_BYTES, "id_size")

    @cached_property
    def labels(self) -> Blobs:
        return self._part(self.ids.starts + self.ids.sizes, "label_size")

    @cached_property
    def payloads(self) -> Blobs:
        return self._part(self.labels.starts + np.maximum(self.labels.sizes, 0), "payload_size")

    @cached_property
    def sizes(self) -> Indices:
        return self.payloads.starts + self.payloads.sizes - self.starts

    def coded_labels(self) -> tuple[Codes, list[str]]:
        """Return each slot's label as an index into a list of names. All must have one."""
        codes, distinct = factorized(self.labels)
        return codes, [name.decode() for name in distinct]

    def _part(self, starts: Indices, size: str) -> Blobs:
        return Blobs(self.data, starts, self.heads[size].astype(np.int64))


NO_SLOTS = Slots(b"", np.empty(0, np.int64), np.empty(0, HEAD))


def rows_of(table: NDArray[Any]) -> Blobs:
    """Return the bytes of each row of an array, as one byte string a row."""
    width = table[:1].nbytes
    return Blobs(table.tobytes(), np.arange(len(table)) * width, np.full(len(table), width))


def side_by_side(*parts: Blobs) -> Blobs:
    """Join the parts of each row end to end, in a new buffer. A null counts as empty.

    >>> list(side_by_side(Blobs.of([b"a", b"b"]), Blobs.of([None, b"c"])))
    [b'a', b'bc']
    """
    sizes = np.maximum([part.sizes for part in parts], 0).sum(axis=0)
    starts = sizes.cumsum() - sizes
    out = np.empty(int(sizes.sum()), np.uint8)
    places = starts.copy()
    for part in parts:
        kernel.copy_to(part.spans, out, places)
    return Blobs(out.tobytes(), starts, sizes)


def checksums_of(blobs: Blobs) -> Indices:
    """Return `zlib.crc32` of each byte string."""
    checksums = np.empty(len(blobs), np.int64)
    kernel.checksum_spans(blobs.spans, _CRC_TABLE, checksums)
    return checksums


def hashes_of(blobs: Blobs) -> NDArray[np.uint32]:
    """Return a hash of each byte string. It is seeded, so it holds only within this process."""
    hashes = np.empty(len(blobs), np.uint32)
    kernel.hash_spans(blobs.spans, _SEED, hashes)
    return hashes


def first_equals(blobs: Blobs) -> Indices:
    """Return, for each byte string, the index of the first equal one, or -1 for a null.

    >>> first_equals(Blobs.of([b"a", None, b"", b"a", None])).tolist()
    [0, -1, 2, 0, -1]
    """
    table = np.full(2 << len(blobs).bit_length(), NONE)
    firsts = np.empty(len(blobs), np.int64)
    kernel.find_firsts(blobs.spans, hashes_of(blobs), table, firsts)
    return firsts


def first_equal_labels(labels: Blobs, aliases: Mapping[str, str]) -> Indices:
    """Find the first equal of each label, taking a stored name for the present one."""
    firsts = first_equals(labels)
    by_name: dict[str, int] = {}
    for first in np.flatnonzero(firsts == np.arange(len(firsts))).tolist():
        name = respelled(labels[first].decode())
        earlier = by_name.setdefault(aliases.get(name, name), first)
        if earlier != first:
            firsts[firsts == first] = earlier
    return firsts


def factorized(blobs: Blobs) -> tuple[Codes, Blobs]:
    """Return an index for each byte string, and the distinct strings. None may be null."""
    firsts = first_equals(blobs)
    new = firsts == np.arange(len(blobs))
    return (new.cumsum(dtype=np.int32) - 1)[firsts], blobs[np.flatnonzero(new)]


def records_at(data: bytes, starts: Indices, dtype: np.dtype[Any]) -> Records:
    """Return a copy of the structured records that start at these offsets of a buffer."""
    return _at_each_byte(data, np.dtype(f"V{dtype.itemsize}"))[starts].view(dtype)


def _at_each_byte(data: bytes, dtype: np.dtype[Any]) -> Records:
    """Return a view in which element `i` is the record that would start at byte `i`."""
    return np.ndarray(max(len(data) - dtype.itemsize + 1, 0), dtype, data, strides=(1,))
