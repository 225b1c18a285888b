"""Telling whether a column holds times, and in which format."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.autoconfig.sample import thin
from stream_nb.records.batch import Floats
from stream_nb.records.columns import Column, Field, Rejection
from stream_nb.records.sources import field_times
from stream_nb.records.time_formats import SPREADSHEET, date_order, number_format, text_formats
from stream_nb.records.times import TimeReader
from stream_nb.records.values import is_missing_word

_NEARLY_ALL = 0.9
_MAX_PARTS = 100  # of a file, which are held in memory meanwhile
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIME_WORDS = {"date", "datetime", "timestamp", "ts", "at", "epoch", "created", "updated"}
_SPREADSHEET_WORDS = {"on", "time", "day", "when"}
_FIRST_EPOCH_SECONDS = 1e8  # 1973. Smaller numbers are offsets.

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"[12]\d{3}"
_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_NTH = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_DAYS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",  # 2024-01-31
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}",  # 31.01.2024 or 1/31/2024
    rf"{_DAY}[-/]{_DAY}[-/]\d\d|\d\d[-/]{_MONTH}[-/]{_DAY}",  # 1/31/24 or 24-01-31
    rf"(?=.{{8}}){_DAY}\.{_MONTH}\.\d\d",  # in full, unlike a version such as 3.1.12
    rf"{_NTH}[-/ ]?{_NAME}[-/, ]*(?:{_YEAR}|\d\d)",  # 31st Jan 2024
    rf"{_NTH}[-/ ](?:de )?[^\W\d_]{{3,10}}\.?[-/ ](?:de )?(?:19|20)\d\d",  # in any language
    rf"{_NAME}[-/ ]+{_NTH}(?:[-/, ]+(?:{_YEAR}|\d\d)|(?= \d\d:))",  # January 31, 2024
    rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}|{_YEAR}年{_MONTH}月{_DAY}日",
)
_MONTHS = rf"(?:19|20)\d\d[-/]{_MONTH}|{_MONTH}/(?:19|20)\d\d|{_NAME}[- ](?:{_YEAR}|\d\d)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_CLOCK = r"(?:[T :]|, | at )\d\d?:\d\d[\d:.,]*[\w\s:+-]{0,16}"

# Text that looks like a date, even if it cannot be read.
_DATE = re.compile(rf"(?:{_WEEKDAY})?(?:{'|'.join(_DAYS)})(?:{_CLOCK}|Z)?|{_MONTHS}", re.IGNORECASE)


class TimeFormat(NamedTuple):
    """How a column's times are written, or why they cannot be read."""

    format: str | None = None  # for `record.time_format`; ISO 8601 and epoch time need none
    problem: str | None = None  # a sentence with the cause and the remedy
    ambiguous: bool = False  # the problem is a choice of two formats, which more rows may settle


def holds_times(words: Sequence[str], values: Sequence[Any]) -> bool:
    """Tell whether a column holds times, even ones that cannot be read.

    `words` are those of its name. Numbers may be amounts, so most need a word such as "date".
    """
    sample = _sample(values)
    numbers = _numbers(sample)
    if numbers is not None:
        return _are_times(numbers, words)
    texts = [value.strip() for value in sample if isinstance(value, str)]
    dated = sum(map(_looks_like_date, texts)) + sum(isinstance(value, date) for value in sample)
    return dated >= _NEARLY_ALL * len(sample)


def time_format_of(name: str, values: Sequence[Any], given: str | None = None) -> TimeFormat:
    """Return the format of a column that is meant to hold times, unless the user has `given` one.

    >>> time_format_of("at", ["04/03/2024", "13/03/2024"]).format
    '%d/%m/%Y'
    """
    sample = _sample(values)
    formats = [given] if given else _likely_formats(sample)
    readings = {each: read_times(sample, each) for each in formats}
    unread = {each: int(np.isnan(times).sum()) for each, times in readings.items()}
    best = [each for each in formats if unread[each] == min(unread.values())]
    if unread[best[0]] > len(sample) / 2:
        faults: dict[int, Rejection] = {}
        field_times(Field(name, sample, faults), TimeReader(given or best[0]))
        return TimeFormat(problem=faults[min(faults)].error)
    if best == [SPREADSHEET] and not (given or _has_times_of_day(sample)):
        problem = (
            f"field {name!r} has numbers such as {quote(sample[0])}, which may be a spreadsheet's"
            " dates or offsets in seconds. Give --time-format spreadsheet or seconds, or set"
            " record.time_format"
        )
        return TimeFormat(problem=problem, ambiguous=True)
    if len(best) > 1:
        best = _one_place_for_the_year({each: readings[each] for each in best})
    if len(best) > 1:
        problem = (
            f"field {name!r} has dates such as {quote(sample[0])}, and none shows whether the day"
            f' or the month comes first. Give --time-format "{best[0]}" or "{best[1]}", or set'
            " record.time_format"
        )
        return TimeFormat(problem=problem, ambiguous=True)
    return TimeFormat(best[0])


def file_time_format(name: str, parts: Iterable[Column]) -> str | None:
    """Return the format of a file's times, from the first of their `parts` that leaves no doubt.

    Raise InputError if it stays in doubt.
    """
    found = TimeFormat()
    for values in islice(parts, _MAX_PARTS):
        if sample := _sample(values):
            found = time_format_of(name, sample)
            if not found.ambiguous:
                break
    if found.ambiguous:
        raise InputError(found.problem)
    return found.format


def shared_format(formats: Iterable[str | None]) -> str | None:
    """Return the format to configure for several fields: the first that values cannot do without.

    A date with its month's name, or with its year in front, is read under any format.
    """
    first = None
    for each in filter(None, formats):
        if not re.search("%[bB]|^%Y", each):
            return each
        first = first or each
    return first


def format_note(time_format: str) -> str:
    """Tell the user which format a file's times were found to have."""
    return f'times are read as with record.time_format = "{time_format}"'


def read_times(values: Sequence[Any], time_format: str | None) -> Floats:
    """Return values as milliseconds since 1970, with NaN for missing or unreadable ones."""
    return field_times(Field("", values, {}), TimeReader(time_format))


def _sample(values: Column) -> Sequence[Any]:
    """Return an even sample of the distinct plain values that are not missing."""
    listed = values.tolist() if isinstance(values, np.ndarray) else values
    plain = (value for value in listed if not isinstance(value, dict | list | None))
    return thin([v for v in dict.fromkeys(plain) if v == v and not is_missing_word(v)])


def _looks_like_date(text: str) -> bool:
    """Tell whether a text is a date, be it one that cannot be read."""
    if _DATE.fullmatch(text):
        return True
    has_clock = ":" in text and (_ISO_DATE.match(text) or text_formats(text))
    return bool(has_clock) and not np.isnan(read_times([text], None)[0])


def _numbers(sample: Sequence[Any]) -> Floats | None:
    """Return the sample's numbers other than 0, or None unless it is nearly all numbers."""
    numbers = Field("", sample, {}).numbers()
    numbers = numbers[~np.isnan(numbers)]
    return numbers[numbers != 0] if len(numbers) >= _NEARLY_ALL * len(sample) else None


def _number_format(numbers: Floats) -> str | None:
    """Return the format in which the numbers are dates, or "seconds" for small offsets."""
    if not len(numbers):
        return None
    ((found, count),) = Counter(map(number_format, numbers.tolist())).most_common(1)
    if found and count >= (1 if found == SPREADSHEET else _NEARLY_ALL) * len(numbers):
        return found
    return "seconds" if numbers.min() >= 0 and numbers.max() < _FIRST_EPOCH_SECONDS else None


def _has_times_of_day(sample: Sequence[Any]) -> bool:
    """Tell whether the numbers' fractions are a day's whole seconds, and not milliseconds."""
    numbers = Field("", sample, {}).numbers()

    def are_whole(counts: Floats, tolerance: float) -> bool:
        return not (np.abs(counts - counts.round()) > tolerance).any()

    return are_whole(numbers * 86_400, 0.05) and not are_whole(numbers * 1000, 1e-4)


def _are_times(numbers: Floats, words: Sequence[str]) -> bool:
    """Tell whether numbers are dates or timestamps, going by their column's name too."""
    named = not _TIME_WORDS.isdisjoint(words)
    found = _number_format(numbers)
    if found == SPREADSHEET:
        return named or not _SPREADSHEET_WORDS.isdisjoint(words[-1:])
    if found or not len(numbers):
        return found not in ("seconds", None)
    # Seconds since 1970, down to nanoseconds: 2001 to 2039, or wider if the name agrees.
    first, last = (_FIRST_EPOCH_SECONDS, 4.2e9) if named else (1e9, 2.2e9)
    units = (1, 1e3, 1e6, 1e9)
    return any(first * unit <= numbers.min() and numbers.max() <= last * unit for unit in units)


def _likely_formats(sample: Sequence[Any]) -> list[str | None]:
    """Return the formats that the commonest shape among the values may have."""
    numbers = _numbers(sample)
    if numbers is not None:
        return [_number_format(numbers)]
    texts = (value.strip() for value in sample if isinstance(value, str))
    shapes = Counter(() if _ISO_DATE.match(text) else tuple(text_formats(text)) for text in texts)
    # A spreadsheet turns only some of a column's dates into ISO 8601, so those do not count.
    del shapes[()]
    return list(shapes.most_common(1)[0][0]) if shapes else [None]


def _one_place_for_the_year(readings: dict[str | None, Floats]) -> list[str | None]:
    """Return the formats that are left once a year of two digits is put first or last.

    It is taken to be where it gives the shorter span: 13/03/24 and 14/03/24 are a day apart.
    """
    spans = {each: np.ptp(times[~np.isnan(times)]) for each, times in readings.items()}
    first = [each for each in readings if date_order(each or "") == "ymd"]
    last = [each for each in readings if each not in first]
    if first and last and spans[first[0]] < min(map(spans.__getitem__, last)):
        return first
    return last or first
