"""Many byte strings in one buffer, for compiled code to read and write."""

from collections.abc import Iterator, Sequence
from typing import Any, Self, overload

import numpy as np

from stream_nb.kernels.buffers import Spans
from stream_nb.records.batch import Codes, Indices

NULL = -1  # as a size


class Blobs(Sequence[Any]):
    """It reads as a list of bytes or None, and makes those objects only if it is read so."""

    def __init__(self, data: bytes, starts: Indices, sizes: Indices) -> None:
        self.data, self.starts, self.sizes = data, starts, sizes
        self._listed: list[Any] | None = None

    @classmethod
    def of(cls, items: Sequence[bytes | None]) -> "Blobs":
        if isinstance(items, Blobs):
            return items
        whole: Any = [item or b"" for item in items] if None in items else items
        sizes = np.fromiter(map(len, whole), np.int64, len(whole))
        blobs = Blobs(b"".join(whole), sizes.cumsum() - sizes, sizes)
        if whole is not items:
            sizes[[item is None for item in items]] = NULL
        return blobs

    @classmethod
    def of_lines(cls, data: bytes) -> "Blobs":
        """Each ends in a line break."""
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        starts = np.concatenate([[0], ends + 1])[:-1]
        return Blobs(data, starts, ends - starts)

    @classmethod
    def nulls(cls, count: int) -> Self:
        return cls(b"", np.zeros(count, np.int64), np.full(count, NULL))

    @classmethod
    def concatenate(cls, parts: Sequence["Blobs"]) -> Self:
        """It copies only the stretch of each buffer that is in use."""
        stretches, starts, size = [], [], 0
        for part in filter(len, parts):
            first, end = int(part.starts.min()), int((part.starts + part.sizes.clip(0)).max())
            stretches.append(memoryview(part.data)[first:end])
            starts.append(part.starts + (size - first))
            size += end - first
        sizes = np.concatenate([part.sizes for part in parts])
        return cls(b"".join(stretches), np.concatenate(starts) if starts else sizes, sizes)

    @property
    def spans(self) -> Spans:
        bounds = map(np.ascontiguousarray, (self.starts, self.sizes))
        return Spans(np.frombuffer(self.data, np.uint8), *bounds)

    def __len__(self) -> int:
        return len(self.sizes)

    @overload
    def __getitem__(self, index: int) -> Any: ...

    @overload
    def __getitem__(self, index: slice | Indices | Codes) -> Self: ...

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | np.ndarray):
            return type(self)(self.data, self.starts[index], self.sizes[index])
        start, size = self.starts.item(index), self.sizes.item(index)
        return None if size == NULL else self._read([self.data[start : start + size]])[0]

    def __iter__(self) -> Iterator[Any]:
        if self._listed is None:
            data, ends = self.data, (self.starts + self.sizes.clip(0)).tolist()
            pieces = [
                data[start:end] for start, end in zip(self.starts.tolist(), ends, strict=True)
            ]
            self._listed = self._read(pieces)
            for index in np.flatnonzero(self.sizes == NULL).tolist():
                self._listed[index] = None
        return iter(self._listed)

    def __contains__(self, item: object) -> bool:
        return bool((self.sizes == NULL).any()) if item is None else item in iter(self)

    def _read(self, pieces: list[bytes]) -> list[Any]:
        """What its items are, in a subclass."""
        return pieces


def sizes_of(items: Sequence[bytes | None]) -> Indices:
    """0 for None."""
    if isinstance(items, Blobs):
        return items.sizes.clip(0)
    return np.fromiter((len(item or b"") for item in items), np.int64, len(items))


def total_bytes(items: Sequence[bytes | None]) -> int:
    if isinstance(items, Blobs):
        return int(items.sizes.clip(0).sum())
    return sum(map(len, filter(None, items)))
