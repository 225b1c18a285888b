"""Durations and records' times, as people and programs write them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache
from itertools import repeat
from numbers import Real
from operator import itemgetter, sub
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.records.time_formats import (
    COUNTS,
    DIGITS,
    SPREADSHEET,
    date_order,
    digits_format,
    number_format,
    text_formats,
)
from stream_nb.records.values import BadValueError, is_missing_word

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
DURATION = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_SECONDS)})")
# Debezium writes 2023-11-21Z. Python refuses that, and takes an offset there for a time of day.
_ZONED_DATE = re.compile(r"\A(\d{4}-\d\d-\d\d)(Z|[+-]\d\d:\d\d)\Z")
# What BigQuery, PostgreSQL, Go and Java add to ISO 8601: a space before the offset, a zone's name.
_NAMED_ZONE = re.compile(r"(?: ?(Z|[+-]\d\d:?\d\d)(?: [A-Z]{3,5}|\[[\w/+-]+\])?| ?(?:UTC|GMT))\Z")
_NUMERAL = re.compile(r"-?\d+(\.\d+)?")
# What follows the year and the date. Python would take other texts for ISO 8601 too.
_MARKS = itemgetter(slice(4, 11, 6))
_ISO_MARKS = {"-", "-T", "- "}
_LONGEST_TEXT = 100
_LAST_MILLISECONDS = 253_402_300_800_000  # the year 10000
# A count since 1970 has the first unit whose limit it is below: seconds, down to nanoseconds.
_UNIT_LIMITS = np.array([0, 1e11, _LAST_MILLISECONDS, 1e16, 1e17, 1e19])
_UNIT_MS = np.array([np.nan, 1000, 1, 1e-3, np.nan, 1e-6, np.nan])


def parse_duration(text: object) -> float:
    """Read a duration such as "30s" or "7d" as seconds, or raise InputError.

    >>> parse_duration("1.5h")
    5400.0
    """
    match = DURATION.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match:
        raise InputError(f'{quote(text)} is not a duration such as "30s", "5m", "6h" or "7d"')
    return float(match[1]) * _SECONDS[match[2]]


class TimeReader:
    """Reads one field's times as milliseconds since 1970, in UTC unless they say.

    Whatever is not in `time_format` is still read if it can mean only one time, as ISO 8601 does.
    A number such as 20240304 is a date, until most of the field's numbers so far have been none.
    From then on all are counts. 45355.625 is a spreadsheet's date only under a format of dates.

    >>> [TimeReader().read(value) for value in (12.5, "1600000000000", 19700102, None)]
    [12500.0, 1600000000000.0, 86400000.0, nan]
    """

    def __init__(self, time_format: str | None = None) -> None:
        self._format = time_format
        self._lead_of_dates = 0  # over the other numbers; once it is negative, it stays so
        self.may_be_spreadsheet = False

    def read(self, value: object) -> float:
        """Read one time, or NaN if it is missing. Raise BadValueError if it is no time."""
        moment = value.strip() if isinstance(value, str) else value
        # NaN and NaT differ from themselves.
        if moment is None or is_missing_word(moment) or moment != moment:
            return np.nan
        with suppress(ValueError, OverflowError):
            if isinstance(moment, str) and len(moment) <= _LONGEST_TEXT:
                if _NUMERAL.fullmatch(moment):
                    return self._read_number(float(moment), moment)
                return _read_text(moment, self._format)
            if isinstance(moment, np.datetime64):
                moment = moment.astype("datetime64[ms]").item()
            if isinstance(moment, date):
                return _milliseconds(moment)
            if isinstance(moment, Real | Decimal) and not isinstance(moment, bool):
                return self._read_number(float(moment), repr(float(moment)).removesuffix(".0"))
        raise BadValueError("bad_value", value, self._problem(moment))

    def read_all(self, column: Any) -> Any:
        """Read a whole column at once, as `read` would, which is much faster.

        This takes counts since 1970, or ISO 8601. For any other column return None, and the caller
        must read it value by value.
        """
        types = {float} if isinstance(column, np.ndarray) else set(map(type, column))
        with suppress(ValueError, OverflowError, TypeError):
            if types <= {int, float} and (self._lead_of_dates < 0 or self._format in COUNTS):
                numbers = np.asarray(column)
                if numbers.dtype.kind in "iuf" and self._format not in DIGITS.values():
                    times = _read_counts(numbers, self._format)
                    return times if (np.isnan(times) == np.isnan(numbers)).all() else None
            elif types == {str} and not self._format and set(map(_MARKS, column)) <= _ISO_MARKS:
                moments = list(map(datetime.fromisoformat, column))
                epoch = datetime(1970, 1, 1, tzinfo=moments[0].tzinfo and UTC)
                elapsed = map(sub, moments, repeat(epoch))  # fails if only some have a zone
                return np.round(np.fromiter(map(timedelta.total_seconds, elapsed), float) * 1000)
        return None

    def _read_number(self, number: float, digits: str) -> float:
        """Read a number as a date or as a count, or raise ValueError."""
        time_format = self._format
        if time_format and time_format == digits_format(digits):
            return _parse(digits, time_format)
        if time_format and time_format not in (*COUNTS, *DIGITS.values()):
            with suppress(ValueError):
                return _parse(digits, time_format)
        if time_format not in COUNTS and self._lead_of_dates >= 0 and number:  # 0 may mean "none"
            time_format = number_format(number)
            if time_format == SPREADSHEET and not self._format:
                self.may_be_spreadsheet = True
                time_format = None
            self._lead_of_dates += 1 if time_format else -1
            if time_format in DIGITS.values():
                return _parse(f"{number:.0f}", time_format)
        time = float(_read_counts(np.float64(number), time_format))
        if np.isnan(time):
            raise ValueError
        return time

    def _problem(self, moment: object) -> str:
        """Say why a value is no time, and what to do about it."""
        if self._format:
            return f"is not a time in record.time_format, {self._format!r}, nor in ISO 8601"
        short = isinstance(moment, str) and len(moment) <= _LONGEST_TEXT
        formats = text_formats(str(moment)) if short else []
        if len(formats) > 1:
            return (
                "is not a time until it is known whether the day or the month comes first. Set"
                f' record.time_format to "{formats[0]}" or "{formats[1]}"'
            )
        return (
            "is not a time: ISO 8601, or seconds or milliseconds since 1970. For another format,"
            " set record.time_format"
        )


class TimeReaders(dict[str, TimeReader]):
    """A reader for each field of a stream that holds times, made when it is first asked for."""

    def __init__(self, time_format: str | None = None) -> None:
        self._format = time_format

    def __missing__(self, field: str) -> TimeReader:
        return self.setdefault(field, TimeReader(self._format))

    def warnings(self) -> list[str]:
        """Name each field whose first number was read as seconds, but may be a spreadsheet's."""
        return [
            f"the numbers in {quote(field)} are read as seconds. Set record.time_format to"
            ' "seconds" if they are, or to "spreadsheet" if they are its dates'
            for field, reader in list(self.items())
            if reader.may_be_spreadsheet
        ]


def _read_counts(numbers: Any, time_format: str | None) -> Any:
    """Return counts as times, with NaN for any out of range. Without a unit, their size tells."""
    times = numbers * _UNIT_MS[_UNIT_LIMITS.searchsorted(numbers, "right")]
    if time_format in COUNTS:
        unit, origin = COUNTS[time_format]
        in_range = np.abs(numbers) < (_LAST_MILLISECONDS - origin) / unit
        # A day's fraction is inexact, so that 15:00 may be a little before it: round to seconds.
        places = -3 if time_format == SPREADSHEET else 0
        counted = np.round(np.where(in_range, numbers, 0.0) * unit + origin, places)
        times = np.where(in_range, counted, times)
    return np.round(times)


@lru_cache(maxsize=4096)
def _read_text(text: str, time_format: str | None) -> float:
    """Read a text in the format, as ISO 8601, or in the one format that has its shape.

    Where its shape leaves day and month in doubt, they come in the order of `time_format`.
    """
    if time_format:
        with suppress(ValueError):
            return _parse(text, time_format)
    with suppress(ValueError):
        zoned = _ZONED_DATE.match(text)  # it is midnight in that zone
        iso = f"{zoned[1]}T00:00{zoned[2]}" if zoned else _NAMED_ZONE.sub(r"\1", text)
        return _milliseconds(datetime.fromisoformat(iso))
    formats = text_formats(text)
    if len(formats) > 1:
        formats = [each for each in formats if date_order(each) == date_order(time_format or "")]
    if not formats:
        raise ValueError
    return _parse(text, formats[0])


@lru_cache(maxsize=4096)
def _parse(text: str, time_format: str) -> float:
    """Read a text in a strptime format, or raise ValueError."""
    return _milliseconds(datetime.strptime(text, time_format))


def _milliseconds(moment: date) -> float:
    """Return a date or datetime as milliseconds since 1970. One without a zone is in UTC."""
    exact = moment if isinstance(moment, datetime) else datetime(*moment.timetuple()[:3])
    return float(round(exact.replace(tzinfo=exact.tzinfo or UTC).timestamp() * 1000))
