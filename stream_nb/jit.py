"""How every kernel is compiled."""

import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba

P = ParamSpec("P")
R = TypeVar("R")

# Without numba's runtime (_nrt), passing arrays between kernels costs no atomic reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that Python calls: compiled on first use, and cached on disk."""
    # numba's cache notices edits to the function's own file only, not to those of its callees.
    here = Path(__file__)
    patterns = ["model/kernel.py", "model/adaptive/*.py"]
    if ".features." in function.__module__:
        patterns = ["features/*.py"]
    sources = [here, *(path for each in patterns for path in sorted(here.parent.glob(each)))]
    function.__qualname__ += f"_{zlib.crc32(b''.join(map(Path.read_bytes, sources))):08x}"
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        kernel.enable_caching()
    return cast(Callable[P, R], kernel)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a kernel, in strict IEEE arithmetic. It may not allocate arrays."""
    return _part(function)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For a part that runs per feature: a real call would copy every array's descriptor."""
    return _part(function, forceinline=True)


def compiled_sum(function: Callable[P, R]) -> Callable[P, R]:
    """For a sum that may be added up in the order that suits the processor's vectors."""
    return _part(function, forceinline=True, fastmath={"reassoc"})


def _part(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    options |= _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[P, R], numba.njit(**options)(function))
