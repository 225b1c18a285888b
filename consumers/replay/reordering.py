"""`--shuffle` and `--sort`: a file's records in another order. They are all held in memory."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Self

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.columns import Column
from stream_nb.records.messages import NO_MESSAGES, concatenate_messages
from stream_nb.records.values import json_number

from .pieces import Piece, filled

MOST_RECORDS, MOST_BYTES = 1_000_000, 256 * 2**20
_PIECE_RECORDS = 16_000


class Reordered:
    """Each record keeps its line's number. Rows that the reader refused come first."""

    def __init__(self, pieces: Iterable[Piece], option: str) -> None:
        held, self.records, size = [], 0, 0
        for piece in pieces:
            self.records, size = self.records + len(piece), size + piece.size
            if self.records > MOST_RECORDS or size > MOST_BYTES:
                raise InputError(
                    f"{option} holds the file in memory, up to {MOST_RECORDS:,} records and"
                    f" {MOST_BYTES >> 20} MiB of values. {option[2:].title()} this one beforehand"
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
        whole = cls(pieces, "--shuffle")
        whole._order = np.random.default_rng(seed).permutation(len(whole._messages))
        return whole

    @classmethod
    def by_time(cls, pieces: Iterable[Piece], field: str) -> Self:
        """Ties keep their order, and a record without a time stays behind its neighbour."""
        whole = cls(pieces, "--sort")
        stamps = np.concatenate([[], *(piece.stamps(field, {}) for piece in whole._pieces())])
        whole._order = np.argsort(filled(np.nan, stamps), kind="stable")
        return whole

    def __iter__(self) -> Iterator[Piece]:
        yield Piece(NO_MESSAGES, self._refused)
        yield from self._pieces()

    def _pieces(self) -> Iterator[Piece]:
        for start in range(0, len(self._order), _PIECE_RECORDS):
            messages = self._messages.take(self._order[start : start + _PIECE_RECORDS])
            yield Piece(messages, envelope=self._envelope)


def _joined(parts: Sequence[Column]) -> Column:
    """A column may be all numbers in one piece, and hold text in the next."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    lists = (map(json_number, p.tolist()) if isinstance(p, np.ndarray) else p for p in parts)
    return list(chain.from_iterable(lists))
