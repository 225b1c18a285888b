"""Durations and moments as people write them."""

from datetime import UTC, date, datetime

from stream_nb.errors import InputError, quote
from stream_nb.records.times import DURATION, parse_duration


def parse_moment(value: str | date, now: float) -> int:
    """Milliseconds since the epoch, for an ISO 8601 time (UTC unless it says) or an age."""
    text = str(value).strip()
    if DURATION.fullmatch(text):
        return max(0, round((now - parse_duration(text)) * 1000))
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f'{quote(text)} is not a time such as "2026-01-31T12:00:00Z" or an age such as "7d"'
        ) from None
    return max(0, round(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))


def parse_record_time(value: object, field: str) -> int | None:
    """Milliseconds, from ISO 8601 text or from seconds or milliseconds since the epoch.

    >>> [parse_record_time(value, "at") for value in (12.5, 1_600_000_000_000, "1970-01-02", None)]
    [12500, 1600000000000, 86400000, None]
    """
    if value is None or value == "":
        return None
    if isinstance(value, int | float) and 0 <= value < 1e15:
        return round(value * 1000 if value < 1e11 else value)
    try:
        return parse_moment(datetime.fromisoformat(str(value)), now=0)
    except ValueError:
        raise InputError(
            f"field {field!r} is {quote(value)}, not ISO 8601 or seconds or milliseconds since 1970"
        ) from None
