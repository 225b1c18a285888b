"""The types in which kernels take bytes. Importing them does not load numba."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Octets = NDArray[np.uint8]


class Spans(NamedTuple):
    """Many byte strings in one buffer: string i is `data[starts[i] : starts[i] + sizes[i]]`."""

    data: Octets
    starts: NDArray[np.int64]
    sizes: NDArray[np.int64]
