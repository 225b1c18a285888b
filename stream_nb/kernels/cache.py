"""The kernels' machine code on disk, which several processes may fill at once."""

import fcntl
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from numba.core.caching import FunctionCache

from stream_nb.kernels.progress import report_compiling

_RETRY_SECONDS = 0.1


class KernelCache(FunctionCache):
    """One kernel's cache. A process that misses it either compiles, or waits for one that does."""

    def __init__(self, function: Any, claim: ExitStack) -> None:
        super().__init__(function)  # type: ignore[no-untyped-call]
        self._claim = claim  # to be closed once the kernel is saved, or has failed

    def load_overload(self, sig: object, target_context: object) -> object:
        """Return the cached kernel, or else None and hold the claim to compile it."""
        kernel = self._load(sig, target_context)
        if kernel is None:
            with suppress(OSError):  # without locks, the work is merely done twice
                self._await_claim()
            kernel = self._load(sig, target_context)
        return kernel

    def _load(self, sig: object, target_context: object) -> object:
        """Return the cached kernel or None, without first importing all that numba can compile.

        Those imports, SciPy among them, would add half to a start's processor time, and 48 MB.
        """
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)  # type: ignore[no-untyped-call]
        return None

    def _await_claim(self) -> None:
        """Lock a file beside the kernel's. The system frees it if this process is killed."""
        path = Path(self._cache_file._index_path).with_suffix(".lock")
        lock = self._claim.enter_context(path.open("a"))
        while True:
            with suppress(BlockingIOError):
                return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            report_compiling()
            time.sleep(_RETRY_SECONDS)
