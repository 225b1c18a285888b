"""When a replay's labels arrive, and where its scores begin."""

import time
from dataclasses import dataclass

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.times import parse_duration

from ..config.moments import parse_moment
from .pieces import Piece

_MOST_RECORDS = 10**9


def parse_delay(text: str) -> Delay:
    """A number of records, or a duration.

    >>> parse_delay("1000").text, parse_delay("2s").amount
    ('1,000 records', 2000)
    """
    if text.isdecimal() and len(text) <= 10 and (records := int(text)) <= _MOST_RECORDS:
        return Delay(records, False, f"{records:,} record{'s' * (records != 1)}")
    try:
        return Delay(round(parse_duration(text) * 1000), True, text.strip())
    except InputError:
        raise InputError(
            f"--label-delay is {quote(text)}; give a number of records up to {_MOST_RECORDS:,},"
            ' or a duration such as "30m" or "7d"'
        ) from None


@dataclass(frozen=True)
class ScoreFrom:
    """A record's number, or else a time: scores begin with the first record at or after it."""

    value: int
    by_time: bool

    @classmethod
    def parse(cls, text: str) -> "ScoreFrom":
        if text.isdecimal() and len(text) < 19:
            return cls(int(text), False)
        try:
            return cls(parse_moment(text, time.time()), True)
        except InputError as error:
            raise InputError(f"--score-from: {error}, nor a record's number") from None

    def split(self, piece: Piece, first: int, field: str | None) -> tuple[Piece, Piece] | None:
        """What comes before it and the rest, if it lies in this piece.

        `first` is the piece's first number. Without a `field`, the messages' own times count.
        """
        if not self.by_time:
            count = max(self.value - first, 0)
            return piece.split(count) if count < len(piece) else None
        reached = np.flatnonzero(piece.record_times(field) >= self.value)
        if not len(reached):
            return None
        offset = piece.messages.offsets[reached[0]]
        refused = sum(row.message.offset < offset for row in piece.refused)
        return piece.split(int(reached[0] + refused))
