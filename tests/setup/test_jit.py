"""How kernels are cached, and how their bounds are checked, in a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import stream_nb

PACKAGE = Path(stream_nb.__file__).parent
# The kernel reaches the constant only through the imports of a part in another module.
FILES = {
    "limit": "LIMIT = 1\n",
    "doubled": "from .limit import LIMIT\nDOUBLED = 2 * LIMIT\n",
    "part": """
from stream_nb import doubled
from stream_nb.kernels.jit import inlined

@inlined
def add(x):
    return x + doubled.DOUBLED
""",
    "outer": """
from stream_nb.kernels.jit import entry_point
from stream_nb.part import add

@entry_point
def kernel(x):
    return add(x)
""",
    "unrelated": "",
    "reaching": """
from stream_nb.kernels.spans import copy_bytes, same_bytes
from stream_nb.kernels.jit import entry_point
from stream_nb.kernels.lanes import put, quad

@entry_point
def reach(way, at, table, data):
    if way == 0:
        table[0, at + 3] = 1
    elif way == 1:
        put(table, (1, 0), quad(table, (0, at)))
    elif way == 2:
        put(table, (0, at), quad(table, (1, 0)))
    elif way == 3:
        copy_bytes(data[8:], 0, 4, data[:8], at)
    elif way == 4:
        copy_bytes(data[:8], at, 4, data[8:], 0)
    else:
        same_bytes(data[8:], 0, data[:8], at, 4)
""",
}
CALL = """
import stream_nb.unrelated
from stream_nb.outer import kernel
print(kernel(10), "cached" if kernel.stats.cache_hits else "compiled")
"""
PAUSING = """
import sys
from stream_nb.kernels.progress import on_compiling
listening = on_compiling(lambda: (print("compiling", flush=True), sys.stdin.read()))
listening.__enter__()
"""
REACH = """
import numpy as np, pytest
from stream_nb.reaching import reach
arrays = np.zeros((2, 8)), np.zeros(16, np.uint8)
for way in range(6):
    reach(way, 4, *arrays)
    for outside in (5, -4):
        with pytest.raises(IndexError):
            reach(way, outside, *arrays)
"""


@pytest.fixture
def package(tmp_path):
    copy = tmp_path / "stream_nb"
    shutil.copytree(PACKAGE, copy, ignore=shutil.ignore_patterns("__pycache__"))
    for name, source in FILES.items():
        (copy / f"{name}.py").write_text(source)
    return copy


def run(package, program, *, checking=False):
    env = os.environ | {"NUMBA_BOUNDSCHECK": str(int(checking))}
    command = [sys.executable, "-B", "-c", program]
    return subprocess.check_output(command, cwd=package.parent, env=env, text=True).strip()


def test_a_kernel_is_compiled_again_only_after_an_edit_that_can_reach_it(package):
    assert run(package, CALL) == "12 compiled"
    (package / "unrelated.py").write_text("EDITED = True\n")
    assert run(package, CALL) == "12 cached"
    assert run(package, CALL, checking=True) == "12 compiled"
    (package / "limit.py").write_text("LIMIT = 3\n")
    assert run(package, CALL) == "16 compiled"


def test_bounds_checks_cover_items_lanes_and_spans(package):
    run(package, REACH, checking=True)


def test_a_process_waits_for_one_that_compiles_the_same_kernel(package):
    command = [sys.executable, "-B", "-c", PAUSING + CALL]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=package.parent, **pipes) as first:
        assert first.stdout.readline() == "compiling\n"
        with subprocess.Popen(command, cwd=package.parent, **pipes) as second:
            assert second.stdout.readline() == "compiling\n"
            second.stdin.close()
            assert first.communicate("")[0].endswith("12 compiled\n")
            assert second.stdout.read().endswith("12 cached\n")
    assert run(package, PAUSING + CALL) == "12 cached"  # a warm start reports nothing
