"""32-bit floats as JSON would hold them, in compiled code."""

import math

import numpy as np

from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Floats

_EXACT_POWERS = tuple(float(10**power) for power in range(23))


@compiled
def as_written(single: float) -> float:
    """The shortest decimal that gives this 32-bit float: 0.1, and not 0.10000000149."""
    if not 1e-13 < abs(single) < 1e21:  # where the powers of ten below are exact
        return single
    magnitude = math.floor(math.log10(abs(single)))
    for digits in range(9):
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
    for at in range(len(singles)):
        singles[at] = as_written(singles[at])
