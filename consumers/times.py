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
