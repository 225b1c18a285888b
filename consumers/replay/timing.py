"""When a replay's labels arrive, and where its scores begin."""

import re
import time
from dataclasses import dataclass

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.times import TimeReader, parse_duration

from ..config.moments import parse_moment
from .pieces import Piece

_MAX_DELAY_RECORDS = 10**9
_RECORD_NUMBER = re.compile(r"\d{1,18}")  # fits 64 bits


def parse_delay(text: str) -> Delay:
    """Parse `--label-delay`, which is a number of records or a duration.

    >>> parse_delay("1000").text, parse_delay("2s").amount
    ('1,000 records', 2000)
    """
    if _RECORD_NUMBER.fullmatch(text) and int(text) <= _MAX_DELAY_RECORDS:
        records = int(text)
        return Delay(records, False, "1 record" if records == 1 else f"{records:,} records")
    try:
        return Delay(round(parse_duration(text) * 1000), True, text.strip())
    except InputError:
        raise InputError(
            f"--label-delay is {quote(text)}; give a number of records up to"
            f' {_MAX_DELAY_RECORDS:,}, or a duration such as "30m" or "7d"'
        ) from None


@dataclass(frozen=True)
class ScoreFrom:
    """Where a replay's scores begin: at a record's number, or at the first to reach a time."""

    value: int
    by_time: bool

    @classmethod
    def parse(cls, text: str) -> "ScoreFrom":
        """Parse `--score-from`. Plain digits are a record's number, and anything else a time."""
        if _RECORD_NUMBER.fullmatch(text):
            return cls(int(text), False)
        try:
            return cls(parse_moment(text, time.time()), True)
        except InputError as error:
            raise InputError(f"--score-from: {error}, nor a record's number") from None

    def split(
        self, piece: Piece, first: int, field: str | None, reader: TimeReader
    ) -> tuple[Piece, Piece] | None:
        """Split a piece into its unscored and scored records, or return None if none is scored.

        `first` is the number of the piece's first record. Without a `field`, the messages' own
        times count.
        """
        if not self.by_time:
            count = max(self.value - first, 0)
            return piece.split(count) if count < len(piece) else None
        reached = np.flatnonzero(piece.record_times(field, reader) >= self.value)
        if not len(reached):
            return None
        offset = piece.messages.offsets[reached[0]]
        refused = sum(row.message.offset < offset for row in piece.refused)
        return piece.split(int(reached[0] + refused))
