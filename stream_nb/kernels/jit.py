"""How every kernel is compiled."""

import gc
import inspect
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
from numba.core import config
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from stream_nb.kernels.cache import KernelCache
from stream_nb.kernels.lowering import ScalarCompiler, VectorCompiler, remembering_call_types

P = ParamSpec("P")
R = TypeVar("R")

# With NUMBA_BOUNDSCHECK=1, a kernel raises IndexError where it would reach outside an array.
CHECKING_BOUNDS = bool(config.BOUNDSCHECK)  # type: ignore[attr-defined]

# Without numba's runtime (_nrt), passing arrays between kernels costs no atomic reference counts.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "_nrt": False}
_OPTIONS |= {"nopython": True, "no_cfunc_wrapper": True}

# Patterns, since parsing every imported file would slow every start.
_IMPORT = re.compile(r"^import ([\w.]+)", re.MULTILINE)
_FROM_IMPORT = re.compile(r"^from ([\w.]+) import (\([^)]*\)|.*)", re.MULTILINE)


class _Kernel(CPUDispatcher):
    """A kernel that Python calls."""

    def __init__(self, function: Any) -> None:
        super().__init__(function, targetoptions=_OPTIONS, pipeline_class=ScalarCompiler)
        self._claim = ExitStack()
        with suppress(RuntimeError):  # no folder is writable, so each process compiles for itself
            self._cache = KernelCache(function, self._claim)

    def compile(self, signature: Any) -> Any:
        """Load or compile the kernel, and then give up any claim to it."""
        with global_compiler_lock, self._claim, remembering_call_types(), _without_gc():
            return super().compile(signature)


class _Helper(CPUDispatcher):
    """A kernel's helper, which has no machine code of its own, and which Python cannot call."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        """Compile the helper for a call, taking a constant as any other value of its type."""
        return super().get_call_template(tuple(map(numba.types.unliteral, args)), kws)

    def add_overload(self, result: Any) -> None:
        """Keep a compiled specialisation, for callers to link in."""
        self.overloads[result.signature.args] = result
        self.targetctx.insert_user_function(result.fndesc, result.fndesc, [result.library])

    def get_overload(self, signature: Any) -> Any:
        """Return the key under which `add_overload` registered a specialisation."""
        result: Any = self.overloads[tuple(signature)]
        return result.fndesc


@contextmanager
def _without_gc() -> Iterator[None]:
    """Pause the garbage collector, which would walk the compiler's objects over and over."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def entry_point(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a kernel that Python calls, to be compiled on first use and cached on disk."""
    # numba files its cache under this name. It would notice edits to the kernel's own file only.
    function.__qualname__ += f"_{_fingerprint(function.__module__):08x}"
    return cast(Callable[P, R], _Kernel(function))


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Decorate a helper that only kernels call, to be compiled in strict IEEE arithmetic.

    Like every kernel, it may not allocate arrays.
    """
    return _part(function, forceinline=False)  # or it would inherit its caller's setting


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


def _part(
    function: Callable[P, R], pipeline_class: type = ScalarCompiler, **options: Any
) -> Callable[P, R]:
    """Compile a kernel's helper, without the wrapper that lets Python call it."""
    options = _OPTIONS | options | {"no_cpython_wrapper": True}
    helper = _Helper(function, targetoptions=options, pipeline_class=pipeline_class)
    return cast(Callable[P, R], helper)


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
