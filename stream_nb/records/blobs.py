"""Many byte strings in one buffer, for compiled code to read and write."""

from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from stream_nb.kernels.buffers import Spans
from stream_nb.records.batch import Codes, Indices

NULL = -1  # as a size


class Blobs(Sequence[Any]):
    """A sequence of byte strings or None, held as spans of one buffer.

    Kernels read the buffer directly. Python objects are made only if the items are asked for.
    """

    def __init__(self, data: bytes, starts: Indices, sizes: Indices) -> None:
        self.data = data
        self.starts = starts
        self.sizes = sizes
        self._listed: list[Any] | None = None

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> "Blobs":
        """Copy byte strings into one buffer, unless they are in one already."""
        if isinstance(items, Blobs):
            return items
        has_nulls = None in items
        pieces: Any = [item or b"" for item in items] if has_nulls else items
        sizes = np.fromiter(map(len, pieces), np.int64, len(pieces))
        starts = sizes.cumsum() - sizes
        if has_nulls:
            sizes[[item is None for item in items]] = NULL
        return Blobs(b"".join(pieces), starts, sizes)

    @classmethod
    def of_lines(cls, data: bytes) -> "Blobs":
        """Split a buffer into its lines without copying. Each must end in a line break."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        starts = np.concatenate([[0], ends + 1])[:-1]
        return Blobs(data, starts, ends - starts)

    @classmethod
    def nulls(cls, count: int) -> Self:
        """Return a sequence of so many Nones."""
        return cls(b"", np.zeros(count, np.int64), np.full(count, NULL))

    @classmethod
    def concatenate(cls, parts: Sequence["Blobs"]) -> Self:
        """Join sequences into one buffer, copying only the stretch of each that is in use."""
        stretches = []
        starts = []
        size = 0
        for part in filter(len, parts):
            first = int(part.starts.min())
            end = int((part.starts + part.sizes.clip(0)).max())
            stretches.append(memoryview(part.data)[first:end])
            starts.append(part.starts + (size - first))
            size += end - first
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(b"".join(stretches), np.concatenate(starts) if starts else sizes, sizes)

    @property
    def spans(self) -> Spans:
        """The buffer and the items' bounds, as the arrays that a kernel takes."""
        bounds = map(np.ascontiguousarray, (self.starts, self.sizes))
        return Spans(np.frombuffer(self.data, np.uint8), *bounds)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> Any: ...

    @overload
    def __getitem__(self, index: slice | Indices | Codes) -> Self: ...

    def __getitem__(self, index: Any) -> Any:
        """Return one item, or for a slice or an array of indices a view of the same buffer."""
        if isinstance(index, slice | np.ndarray):
            return type(self)(self.data, self.starts[index], self.sizes[index])
        start = self.starts.item(index)
        size = self.sizes.item(index)
        return None if size == NULL else self._read([self.data[start : start + size]])[0]

    def __iter__(self) -> Iterator[Any]:
        """Iterate over the items, which are made on the first pass and kept for later ones."""
        if self._listed is None:
            data = self.data
            ends = self.starts + self.sizes.clip(0)
            bounds = zip(self.starts.tolist(), ends.tolist(), strict=True)
            self._listed = self._read([data[start:end] for start, end in bounds])
            for index in np.flatnonzero(self.sizes == NULL).tolist():
                self._listed[index] = None
        return iter(self._listed)

    def __contains__(self, item: object) -> bool:
        """Tell whether the item is present. Looking for None makes no objects."""
        return bool((self.sizes == NULL).any()) if item is None else item in iter(self)

    def _read(self, pieces: list[bytes]) -> list[Any]:
        """Turn byte strings into this sequence's items. A subclass may decode them."""
        return pieces


def sizes_of(items: Sequence[bytes | None]) -> Indices:
    """Return each item's size in bytes, which is 0 for None."""
    if isinstance(items, Blobs):
        return items.sizes.clip(0)
    return np.fromiter((len(item or b"") for item in items), np.int64, len(items))


def total_bytes(items: Sequence[bytes | None]) -> int:
    """Return the size of all the items together."""
    if isinstance(items, Blobs):
        return int(items.sizes.clip(0).sum())
    return sum(map(len, filter(None, items)))
