"""Naming a number's bin in an explanation, such as "13.5 < x <= 24.5"."""

import math
from functools import lru_cache

_FEWEST_DIGITS = 6
_ALL_DIGITS = 17  # enough to write any float64 exactly
_NEARLY_ZERO = 1e-299  # the edge just below 0 lies within this


def range_name(low: float, high: float, x: float | None = None) -> str:
    """Name the bin `low < x <= high`, with edges rounded only so far that it still holds `x`.

    >>> range_name(13.5, 24.5), range_name(24.999999975, math.inf)
    ('13.5 < x <= 24.5', 'x >= 25')
    >>> range_name(0.12345671, 1, x=0.12345672), range_name(math.nan, math.nan, x=20)
    ('0.1234567 < x <= 1', 'x = 20')
    """
    has_an_edge = low > -math.inf or high < math.inf  # false for NaN too
    if x is not None and not has_an_edge:
        return f"x = {_written(x)}"
    for digits in range(_FEWEST_DIGITS, _ALL_DIGITS + 1):
        name, least, most = _rounded_range(low, high, digits)
        if least <= most and (x is None or least <= x <= most):
            break
    return name


def named_edge(edge: float) -> float:
    """Return the greatest number that a range's name puts below this edge, after its rounding.

    >>> named_edge(0.12345621)
    0.123456
    """
    return _rounded_range(-math.inf, edge, _FEWEST_DIGITS)[2]


@lru_cache(maxsize=4096)
def _rounded_range(low: float, high: float, digits: int) -> tuple[str, float, float]:
    """Return a bin's name with its edges rounded, and the least and greatest number it covers."""
    start = _rounded(low, digits)
    end = _rounded(high, digits)
    # A rounded edge is itself a likely value, so it stays on its own side of the real edge.
    with_start = start > low
    with_end = end <= high
    up_to_end = f"x {'<=' if with_end else '<'} {_written(end)}"
    if low == -math.inf:
        name = up_to_end
    elif high == math.inf:
        name = f"x {'>=' if with_start else '>'} {_written(start)}"
    elif start == end:
        name = f"x = {_written(start)}"
    else:
        name = f"{_written(start)} {'<=' if with_start else '<'} {up_to_end}"
    least = start if with_start else math.nextafter(start, math.inf)
    most = end if with_end else math.nextafter(end, -math.inf)
    return name, least, most


def _rounded(edge: float, digits: int) -> float:
    """Round an edge to this many significant digits, but never within its whole part."""
    if digits < _ALL_DIGITS and abs(edge) < _NEARLY_ZERO:
        return 0.0
    # Whole digits stay, or the bins of a timestamp would all look alike.
    return round(edge, 0) if abs(edge) >= 10**digits else float(f"{edge:.{digits}g}")


def _written(number: float) -> str:
    """Return a number's shortest text, with no ".0" and no minus sign on a zero."""
    return repr(number + 0.0).removesuffix(".0")
