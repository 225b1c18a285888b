"""`--shuffle` and `--sort`: a file's records in another order. They are all held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Self

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.columns import Column
from stream_nb.records.messages import NO_MESSAGES, concatenate_messages
from stream_nb.records.times import TimeReader
from stream_nb.records.values import json_number

from .pieces import Piece, forward_fill

MAX_RECORDS = 1_000_000
MAX_BYTES = 256 * 2**20
_PIECE_RECORDS = 16_000


class Reordered:
    """A whole file's records in memory, to be read in another order.

    Each record keeps its line's number. Rows that the reader refused come first.
    """

    def __init__(self, pieces: Iterable[Piece], option: str) -> None:
        """Read all pieces, up to the limits on memory. The error for those names `option`."""
        self.records = 0
        held = []
        size = 0
        for piece in pieces:
            self.records += len(piece)
            size += piece.size
            if self.records > MAX_RECORDS or size > MAX_BYTES:
                verb = option.removeprefix("--").title()
                raise InputError(
                    f"{option} holds the file in memory, up to {MAX_RECORDS:,} records and"
                    f" {MAX_BYTES >> 20} MiB of values. {verb} this one beforehand"
                )
            held.append(piece)
        self._refused = [row for piece in held for row in piece.refused]
        parts = [piece.messages for piece in held if len(piece.messages)]
        self._messages = concatenate_messages([replace(part, table=None) for part in parts])
        if tables := [part.table for part in parts if part.table is not None]:
            columns = {name: _joined([table[name] for table in tables]) for name in tables[0]}
            self._messages = replace(self._messages, table=columns)
        self._envelope = held[0].envelope if held else None
        self._order = np.arange(len(self._messages))

    @classmethod
    def shuffled(cls, pieces: Iterable[Piece], seed: int) -> Self:
        """Return the records in a random order, which the seed repeats."""
        whole = cls(pieces, "--shuffle")
        whole._order = np.random.default_rng(seed).permutation(len(whole._messages))
        return whole

    @classmethod
    def by_time(cls, pieces: Iterable[Piece], field: str, reader: TimeReader) -> Self:
        """Return the records sorted by the time in `field`.

        Ties keep their order, and a record without a time stays behind its neighbour.
        """
        whole = cls(pieces, "--sort")
        parts = [piece.stamps(field, reader, {}) for piece in whole._pieces()]
        stamps = np.concatenate([[], *parts])
        whole._order = np.argsort(forward_fill(np.nan, stamps), kind="stable")
        return whole

    def __iter__(self) -> Iterator[Piece]:
        yield Piece(NO_MESSAGES, self._refused)
        yield from self._pieces()

    def _pieces(self) -> Iterator[Piece]:
        """Yield the records in their present order, in pieces small enough for a step."""
        for start in range(0, len(self._order), _PIECE_RECORDS):
            messages = self._messages.take(self._order[start : start + _PIECE_RECORDS])
            yield Piece(messages, envelope=self._envelope)


def _joined(parts: Sequence[Column]) -> Column:
    """Concatenate a column's parts: as an array if all are numbers, and otherwise as a list."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    lists = (map(json_number, p.tolist()) if isinstance(p, np.ndarray) else p for p in parts)
    return list(chain.from_iterable(lists))
