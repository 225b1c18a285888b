"""Moments as people write them: a time, or an age."""

from datetime import UTC, date, datetime

from stream_nb.errors import InputError, quote
from stream_nb.records.times import DURATION, parse_duration


def parse_moment(value: str | date, now: float) -> int:
    """Convert an ISO 8601 time, or an age such as "7d", to milliseconds since 1970.

    A time without a zone is in UTC. An age counts back from `now`, which is in seconds.
    """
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
