"""What kernels may be passed, and what commands show while they compile."""

from types import SimpleNamespace

import numba
import numpy as np

from stream_nb.consumers.runtime.compiling import showing_progress
from stream_nb.drift.windows import Windows
from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.kernels.progress import report_compiling
from stream_nb.kernels.references import Reference


def test_progress_is_shown_at_once_and_then_every_few_seconds():
    lines = []
    clock = SimpleNamespace(monotonic=iter([10, 11, 13, 15, 17]).__next__)
    with showing_progress(lines.append, clock):
        assert not lines
        for _ in range(5):
            report_compiling()
    report_compiling()
    assert lines[0].startswith("compiling the kernels")
    assert lines[1:] == ["still compiling, after 3 s", "still compiling, after 7 s"]


@compiled
def _add(windows, column, amount):
    windows.current[0, column] += amount
    return windows.reference[0, column]


@entry_point
def _add_twice(windows):
    _add(windows, 0, 2)
    return _add(windows, 1, 3) + windows.roughness[0, -1]


def test_a_large_tuple_goes_by_reference_though_its_arrays_overlap():
    windows = Windows.empty(1, 2, 1)
    windows = windows._replace(reference=windows.current)
    windows.roughness[0, -1] = 10
    assert isinstance(numba.typeof(windows), Reference)
    assert _add_twice(windows) == 13
    np.testing.assert_equal(windows.current, [[2, 3]])
    assert len(_add.signatures) <= 1  # none, if its caller came from the cache
