"""32-bit floats as JSON would hold them, so that a record means the same in every format."""

import math

import numpy as np

from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Floats

_EXACT_POWERS = tuple(float(10**power) for power in range(23))
_MAX_DIGITS = 9  # significant ones, which are enough to tell any two 32-bit floats apart


@compiled
def as_written(single: float) -> float:
    """Return the shortest decimal that gives this 32-bit float: 0.1, and not 0.10000000149.

    It rounds to one significant digit, then two and so on, until the result converts back.
    """
    if not 1e-13 < abs(single) < 1e21:  # where the powers of ten below are exact
        return single
    magnitude = math.floor(math.log10(abs(single)))
    for digits in range(_MAX_DIGITS):
        power = _EXACT_POWERS[abs(digits - magnitude)]
        if digits >= magnitude:
            rounded = np.rint(single * power) / power
        else:
            rounded = np.rint(single / power) * power
        if np.float32(rounded) == single:
            return float(rounded)
    return single


@entry_point
def rewrite_as_written(singles: Floats) -> None:
    """Replace each widened 32-bit float, in place, by the shortest decimal that gives it."""
    for at in range(len(singles)):
        singles[at] = as_written(singles[at])
