"""Any number of categories, tokens or classes, in a fixed number of bins."""

import zlib
from collections.abc import Sequence

import numpy as np

from stream_nb.errors import quote
from stream_nb.records.batch import Codes, recode

BINS = 64
MISSING_BIN = BINS - 1
_OWN_BINS = 32
_NAME_LENGTH = 40


class TermBins:
    """The first terms to appear get a bin each, and later ones share the rest by their hash."""

    def __init__(self) -> None:
        self.own: list[tuple[int, str]] = []  # each one's hash, and its name for a message
        self._bins: dict[int, int] = {}

    def admit(self, hashed: int, name: str) -> None:
        if hashed not in self._bins and len(self.own) < _OWN_BINS:
            self._bins[hashed] = len(self.own)
            self.own.append((hashed, name[:_NAME_LENGTH]))

    def of(self, codes: Codes, names: Sequence[str]) -> Codes:
        """Each code's bin."""
        hashes = list(map(zlib.crc32, map(str.encode, names)))
        bins = self._bins
        if len(self.own) < _OWN_BINS and not bins.keys() >= set(hashes):
            used, first = np.unique(codes[codes >= 0], return_index=True)
            for code in used[np.argsort(first)].tolist():
                self.admit(hashes[code], names[code])
        shared = MISSING_BIN - _OWN_BINS
        return recode(codes, [bins.get(h, _OWN_BINS + h % shared) for h in hashes]) % BINS

    def name(self, bin: int, codes: Codes, names: Sequence[str]) -> str:
        """What is in a bin. For a shared one, its commonest term among `codes`."""
        if bin < len(self.own):
            return quote(self.own[bin][1])
        inside = codes[self.of(codes, names) == bin]
        if not len(inside):
            return "a group of rarer values"
        return f"{quote(names[int(np.bincount(inside).argmax())])} and some rarer values"
