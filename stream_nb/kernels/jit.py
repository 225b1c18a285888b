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
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """A kernel that Python calls: compiled on first use, and cached on disk."""
    # numba files its cache under this name. It would notice edits to the kernel's own file only.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    kernel = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
        kernel._cache = _QuickCache(function)  # type: ignore[no-untyped-call]
    return cast(Callable[P, R], kernel)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """A part of a kernel, in strict IEEE arithmetic. It may not allocate arrays."""
    return _part(function)


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """For a part that runs per feature: a real call would copy every array's descriptor."""
    return _part(function, forceinline=True)


def vectorised(function: Callable[P, R]) -> Callable[P, R]:
    """For a part whose loops are long enough to be worth vectorising or unrolling."""
    return _part(function, forceinline=True, pipeline_class=VectorCompiler)


def compiled_sum(function: Callable[P, R]) -> Callable[P, R]:
    """For a sum that may be added up in the order that suits the processor's vectors."""
    return _part(function, forceinline=True, fastmath={"reassoc"}, pipeline_class=VectorCompiler)


def _part(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    options = _OPTIONS | options | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Callable[P, R], numba.njit(**options)(function))


@cache
def _fingerprint(module: str) -> int:
    """A checksum of all that a module's machine code can depend on.

    A kernel takes in functions, constants and types from the modules that its own imports,
    directly or not.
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
    """The modules of this package that a loaded module imports at its top level."""
    source = _source_of(module)
    names = set(_IMPORT.findall(source))
    for written, members in _FROM_IMPORT.findall(source):
        origin = resolve_name(written, sys.modules[module].__package__)
        names.add(origin)
        names.update(f"{origin}.{member}" for member in re.findall(r"\w+", members))
    return {name for name in names if name.startswith("stream_nb.") and name in sys.modules}


@cache
def _source_of(module: str) -> str:
    return Path(inspect.getfile(sys.modules[module])).read_text(encoding="utf-8")
