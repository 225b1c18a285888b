"""Any number of categories, tokens or classes, in a fixed number of bins."""

import zlib
from collections.abc import Sequence

import numpy as np

from stream_nb.errors import quote
from stream_nb.records.batch import Codes, Indices

BINS = 64
MISSING_BIN = BINS - 1
_OWN_BINS = 32
_NAME_LENGTH = 40
_ERASED = "(erased)"


def erase_names(own: list[tuple[int, str]], hashes: Indices) -> None:
    """Blank the names of erased terms in a `TermBins.own`. They keep their bins, so none moves."""
    erased = set(((hashes >> 32) % 2**32).tolist())  # a key's hash begins with the CRC-32
    own[:] = [(hashed, _ERASED if hashed in erased else name) for hashed, name in own]


class TermBins:
    """The first terms to appear get a bin each, and later ones share the rest by their hash."""

    def __init__(self) -> None:
        self.own: list[tuple[int, str]] = []  # each one's hash, and its name for a message
        self._bins: dict[int, int] = {}

    def admit(self, hashed: int, name: str) -> None:
        """Give a term a bin of its own, if it has none and one is free."""
        if hashed not in self._bins and len(self.own) < _OWN_BINS:
            self._bins[hashed] = len(self.own)
            self.own.append((hashed, name[:_NAME_LENGTH]))

    def of(self, codes: Codes, names: Sequence[str]) -> Codes:
        """Return each code's bin, and admit new terms in the order of their first rows."""
        hashes = list(map(zlib.crc32, map(str.encode, names)))
        bins = self._bins
        if len(self.own) < _OWN_BINS and not bins.keys() >= set(hashes):
            used, first = np.unique(codes[codes >= 0], return_index=True)
            for code in used[np.argsort(first)].tolist():
                self.admit(hashes[code], names[code])
        shared = MISSING_BIN - _OWN_BINS
        by_code = [bins.get(hashed, _OWN_BINS + hashed % shared) for hashed in hashes]
        return np.array([*by_code, MISSING_BIN], np.int32).take(codes)  # a missing value is -1

    def name(self, bin: int, codes: Codes, names: Sequence[str]) -> str:
        """Return what a message calls a bin. A shared bin goes by its commonest term in `codes`."""
        if bin < len(self.own):
            return quote(self.own[bin][1])
        inside = codes[self.of(codes, names) == bin]
        if not len(inside):
            return "a group of rarer values"
        return f"{quote(names[int(np.bincount(inside).argmax())])} and some rarer values"
