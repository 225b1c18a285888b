"""Durations and records' times, as people and programs write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime
from numbers import Real
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.records.values import BadValueError

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
DURATION = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_SECONDS)})")
# Debezium writes 2023-11-21Z. Python refuses that, and takes an offset there for a time of day.
_ZONED_DATE = re.compile(r"\A(\d{4}-\d\d-\d\d)(Z|[+-]\d\d:\d\d)\Z")
_FIRST_MILLISECONDS = 1e11  # smaller numbers are seconds
LAST_MILLISECONDS = 253_402_300_800_000  # the year 10000


def parse_duration(text: object) -> float:
    """Read a duration such as "30s" or "7d" as seconds, or raise InputError.

    >>> parse_duration("1.5h")
    5400.0
    """
    match = DURATION.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match:
        raise InputError(f'{quote(text)} is not a duration such as "30s", "5m", "6h" or "7d"')
    return float(match[1]) * _SECONDS[match[2]]


def as_time(value: object) -> float:
    """Read a record's time as milliseconds since 1970, or NaN if it is missing.

    It may be ISO 8601 (UTC unless it says), a date or datetime, or seconds or milliseconds since
    1970, which are told apart by their size.

    >>> [as_time(value) for value in (12.5, "1600000000000", "1970-01-02", None)]
    [12500.0, 1600000000000.0, 86400000.0, nan]
    """
    moment = value.strip() if isinstance(value, str) else value
    if moment is None or moment == "" or moment != moment:  # NaN and NaT differ from themselves
        return np.nan
    with suppress(ValueError, OverflowError):
        if isinstance(moment, str):
            may_be_date = len(moment) == len("20260131")
            numeric = re.fullmatch(r"\d+(\.\d+)?", moment) and not may_be_date
            moment = float(moment) if numeric else _parse_iso(moment)
        if isinstance(moment, np.datetime64):
            moment = moment.astype("datetime64[ms]").item()
        if isinstance(moment, date):
            exact = moment if isinstance(moment, datetime) else datetime(*moment.timetuple()[:3])
            return float(round(exact.replace(tzinfo=exact.tzinfo or UTC).timestamp() * 1000))
        if isinstance(moment, Real) and not isinstance(moment, bool):
            number = float(moment)
            if 0 <= number < LAST_MILLISECONDS:
                return float(round(number * 1000 if number < _FIRST_MILLISECONDS else number))
    problem = "is not a time: ISO 8601, or seconds or milliseconds since 1970"
    raise BadValueError("bad_value", value, problem)


def _parse_iso(text: str) -> datetime:
    """Parse ISO 8601. A date with a zone is midnight in that zone."""
    zoned = _ZONED_DATE.match(text)
    return datetime.fromisoformat(f"{zoned[1]}T00:00{zoned[2]}" if zoned else text)


def read_times(column: Any) -> Any:
    """Read a whole column of times at once, as `as_time` would, which is much faster.

    This takes numbers in range, or ISO 8601 with zones. For any other column return None, and the
    caller must read it value by value.
    """
    types = {float} if isinstance(column, np.ndarray) else set(map(type, column))
    with suppress(ValueError, OverflowError, TypeError):
        if types <= {int, float}:
            numbers = np.asarray(column)
            if numbers.dtype.kind not in "iuf":
                return None
            if not ((numbers < 0) | (numbers >= LAST_MILLISECONDS)).any():
                return np.round(numbers * np.where(numbers < _FIRST_MILLISECONDS, 1000.0, 1.0))
        elif types == {str}:
            moments = list(map(datetime.fromisoformat, column))
            if all(moment.tzinfo for moment in moments):
                return np.round(np.fromiter(map(datetime.timestamp, moments), float) * 1000)
    return None
