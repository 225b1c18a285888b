"""Durations and moments as people write them."""

import re
from datetime import UTC, date, datetime

from stream_nb.errors import InputError, quote

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_DURATION = re.compile(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_SECONDS)})")


def parse_duration(text: object) -> float:
    """Seconds.

    >>> parse_duration("1.5h")
    5400.0
    """
    match = _DURATION.fullmatch(text.strip()) if isinstance(text, str) else None
    if not match:
        raise InputError(f'{quote(text)} is not a duration such as "30s", "5m", "6h" or "7d"')
    return float(match[1]) * _SECONDS[match[2]]


def parse_moment(value: str | date, now: float) -> int:
    """Milliseconds since the epoch, for an ISO 8601 time (UTC unless it says) or an age."""
    text = str(value).strip()
    if _DURATION.fullmatch(text):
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
