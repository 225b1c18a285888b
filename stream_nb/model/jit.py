"""How every kernel is compiled.

numba's cache notices only edits to a kernel's own file. After changing an option here, delete the
`.nbi` and `.nbc` files in `__pycache__`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

# Without numba's runtime (_nrt), passing arrays between kernels costs no atomic reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile on first use, with strict IEEE arithmetic. The function may not allocate arrays."""
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        kernel.enable_caching()
    return cast(Callable[P, R], kernel)
