"""Kernels run as plain Python, where every index is checked."""

import numpy as np

from stream_nb.kernels import spans as spans_kernel


class _Checked(np.ndarray):
    """It also refuses what numpy would count from the end, and gives integers that never wrap."""

    def __getitem__(self, index):
        assert isinstance(index, slice) or min(index if type(index) is tuple else [index]) >= 0
        item = super().__getitem__(index)
        return item if isinstance(item, np.ndarray) else item.item()

    def __setitem__(self, index, value):
        assert isinstance(index, slice) or min(index if type(index) is tuple else [index]) >= 0
        if type(value) is int and self.dtype == np.int64:
            value = (value + 2**63) % 2**64 - 2**63  # as compiled code stores it
        super().__setitem__(index, value)


def _checked(value):
    if isinstance(value, np.ndarray):
        return value.view(_Checked)
    return type(value)(*map(_checked, value)) if hasattr(value, "_fields") else value


def _stretch(data, start, size):
    assert 0 <= start <= start + size <= len(data)
    return data[start : start + size]


def _copy_bytes(data, start, size, out, to):
    _stretch(out, to, size)[:] = _stretch(data, start, size)
    return to + size


def _same_bytes(one, start, other, other_start, size):
    return bytes(_stretch(one, start, size)) == bytes(_stretch(other, other_start, size))


def interpret(monkeypatch, module):
    """For the rest of the test, the module's kernels raise on an index out of bounds."""
    in_place_of_c = {"copy_bytes": _copy_bytes, "same_bytes": _same_bytes}
    for each in (spans_kernel, module):
        for name, kernel in vars(each).copy().items():
            if function := in_place_of_c.get(name) or getattr(kernel, "py_func", None):
                monkeypatch.setattr(each, name, lambda *given, f=function: f(*map(_checked, given)))
