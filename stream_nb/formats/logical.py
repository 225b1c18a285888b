"""Decimals, times and bytes of binary formats, converted to what JSON would hold.

A time outside the years 1 to 9999 raises OverflowError.
"""

import math
from base64 import b64encode
from datetime import UTC, date, datetime, timedelta

_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _EPOCH.replace(tzinfo=UTC)
_MAX_DECIMAL_BYTES = 512
_MAX_SCALE = 1000

Bytes = bytes | memoryview


def decimal_number(unscaled: Bytes, scale: int) -> int | float:
    """Return `unscaled / 10**scale`, where `unscaled` is a signed, big-endian integer.

    A number far too long to compute quickly becomes infinity, which validation then rejects.

    >>> decimal_number(bytes([0xFB, 0x2E]), 2), decimal_number(bytes([7]), 0)
    (-12.34, 7)
    """
    if len(unscaled) > _MAX_DECIMAL_BYTES or abs(scale) > _MAX_SCALE:
        return math.inf
    whole = int.from_bytes(unscaled, signed=True)
    power = int(10 ** abs(scale))
    try:
        return whole / power if scale > 0 else whole * power
    except OverflowError:
        return math.inf


def timestamp_text(count: int, per_second: int, *, zoned: bool = True) -> str:
    """Write a count of ticks since 1970 in ISO 8601, marked as UTC if it is `zoned`.

    >>> timestamp_text(1500, 1000)
    '1970-01-01T00:00:01.500000+00:00'
    """
    since = timedelta(0, 0, count * 10**6 // per_second)
    return ((_UTC_EPOCH if zoned else _EPOCH) + since).isoformat()


def time_of_day_text(count: int, per_second: int) -> str:
    """Write a count of ticks since midnight as an ISO 8601 time of day."""
    return timestamp_text(count, per_second, zoned=False).partition("T")[2]


def date_text(days: int) -> str:
    """Write a count of days since 1970 as an ISO 8601 date."""
    return (date(1970, 1, 1) + timedelta(days)).isoformat()


def base64_text(data: Bytes) -> str:
    """Write bytes in Base64, since JSON cannot hold them as they are."""
    return b64encode(data).decode()
