"""How every kernel is compiled."""

import inspect
import re
import sys
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import config
from numba.core.caching import FunctionCache

from stream_nb.kernels.lowering import ScalarCompiler, VectorCompiler

P = ParamSpec("P")
R = TypeVar("R")

# With NUMBA_BOUNDSCHECK=1, a kernel raises IndexError where it would reach outside an array.
CHECKING_BOUNDS = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]

# Without numba's runtime (_nrt), passing arrays between kernels costs no atomic reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_OPTIONS["pipeline_class"] = ScalarCompiler

# Patterns, since parsing every imported file would slow every start.
_IMPORT = re.compile(r"^import ([\w.]+)", re.MULTILINE)
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class _QuickCache(FunctionCache):
    """A cache that loads a kernel without first importing all that numba can compile.

    Those imports, SciPy among them, would add half to a start's processor time, and 48 MB.
    """

    def load_overload(self, sig: object, target_context: object) -> object:
        """Return the cached kernel or None, without refreshing numba's compiler registries."""
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a kernel that Python calls, to be compiled on first use and cached on disk."""
    # numba files its cache under this name. It would notice edits to the kernel's own file only.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        kernel._cache = _QuickCache(function)  # type: ignore[no-untyped-call]
    return cast(Callable[P, R], kernel)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a helper that only kernels call, to be compiled in strict IEEE arithmetic.

    Like every kernel, it may not allocate arrays.
    """
    return _part(function)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a kernel's helper that runs often, to be compiled into its callers.

    A real call would copy the descriptor of every array among its arguments.
    """
    return _part(function, forceinline=True)


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate an inlined helper whose loops are long enough to be worth vectorising."""
    return _part(function, forceinline=True, pipeline_class=VectorCompiler)


def compiled_sum(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate an inlined helper whose sum may be reordered to suit the processor's vectors."""
    return _part(function, forceinline=True, fastmath={"reassoc"}, pipeline_class=VectorCompiler)


def _part(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile a kernel's helper, without the wrappers that let Python and C call it."""
    options = _OPTIONS | options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[P, R], numba.njit(**options)(function))


@cache
def _fingerprint(module: str) -> int:
    """Return a checksum of the source of a module and of all of this package that it imports.

    A kernel's machine code takes in functions, constants and types from those modules, so its cache
    must be renewed when any of them changes, or when bounds checking is switched.
    """
    reached = {module}
    pending = [module]
    while pending:
        new = _imports_of(pending.pop()) - reached
        reached |= new
        pending += new
    sources = "".join(map(_source_of, sorted(reached)))
    return zlib.crc32(sources.encode(), int(CHECKING_BOUNDS))


@cache
def _imports_of(module: str) -> set[str]:
    """Return the modules of this package that a loaded module imports at its top level."""
    source = _source_of(module)
    names = set(_IMPORT.findall(source))
    for written, members in _FROM_IMPORT.findall(source):
        origin = resolve_name(written, sys.modules[module].__package__)
        names.add(origin)
        names.update(f"{origin}.{member}" for member in re.findall(r"\w+", members))
    return {name for name in names if name.startswith("stream_nb.") and name in sys.modules}


@cache
def _source_of(module: str) -> str:
    """Return the source text of a loaded module."""
    return Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")
