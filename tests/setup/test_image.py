"""What the Dockerfile sets up, tried without Docker."""

import json
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from stream_nb.consumers.config.loading import make_config
from stream_nb.errors import InputError

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
ENVIRONMENT = dict(
    pair.split("=") for line in re.findall(r"^ENV (.*)", DOCKERFILE, re.M) for pair in line.split()
)

KERNEL = """
from stream_nb.kernels.jit import entry_point

@entry_point
def double(x):
    return 2 * x
"""
# Prints the cache's hits, on a processor with the name and features given.
CALLER = """
import sys
from llvmlite import binding
from numba.core import codegen
binding.get_host_cpu_name = lambda: sys.argv[1]
codegen.get_host_cpu_features = lambda: sys.argv[2]
from kernel import double
assert double(2) == 4
print(sum(double.stats.cache_hits.values()))
"""


def address(**sections):
    return make_config({"name": "a", "features": {"x": "gaussian"}, **sections}, "a").http.address


def test_the_package_listens_on_loopback():
    assert address() == address(http={"predict": True}) == ("127.0.0.1", 9464)


def test_the_image_listens_on_all_interfaces_unless_told_otherwise(monkeypatch):
    for name, value in ENVIRONMENT.items():
        if name.startswith("STREAM_NB_"):
            monkeypatch.setenv(name, value)
    exposed = int(re.search(r"^EXPOSE (\d+)", DOCKERFILE, re.M)[1])
    assert address() == address(http={"predict": True}) == ("0.0.0.0", exposed)
    assert address(http={"listen": "127.0.0.1:9464"}) == ("127.0.0.1", 9464)
    monkeypatch.setenv("STREAM_NB_HTTP__LISTEN", "127.0.0.1:1")
    assert address() == address(http={"listen": "127.0.0.1:2"}) == ("127.0.0.1", 1)


def test_a_bad_default_address_is_refused(monkeypatch):
    monkeypatch.setenv("STREAM_NB_DEFAULT_LISTEN", "everywhere")
    with pytest.raises(InputError, match="listen: 'everywhere' is not HOST:PORT"):
        address()


def test_the_image_has_every_extra_that_a_command_needs_but_java():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["optional-dependencies"].keys() - {"java", "sklearn", "all", "test", "lint"}
    installed = set(re.search(r"/source\[(.*)\]", DOCKERFILE)[1].split(","))
    assert wanted <= installed
    assert "java" not in installed


def test_the_builds_kernels_serve_another_processor_from_a_copy(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL)
    (tmp_path / "caller.py").write_text(CALLER)
    program = tmp_path / "stream-nb"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{tmp_path}/caller.py" "$@"\n')
    program.chmod(0o755)

    def hits(command, cache):
        env = {
            **os.environ,
            "PATH": f"{tmp_path}:{os.environ['PATH']}",
            "NUMBA_CPU_NAME": ENVIRONMENT["NUMBA_CPU_NAME"],
            "NUMBA_CACHE_DIR": str(tmp_path / cache),
        }
        return int(subprocess.check_output(command, env=env))

    built_in = re.search(r"^RUN NUMBA_CACHE_DIR=(\S+)", DOCKERFILE, re.M)[1]
    entry_point = re.search(r"^ENTRYPOINT (.*)", DOCKERFILE, re.M)[1]
    entry_point = json.loads(entry_point.replace(built_in, str(tmp_path / "built")))

    assert hits([program, "skylake", "+avx2"], "built") == 0
    assert hits([*entry_point, "znver4", "+avx2,+avx512f"], "scratch") == 1
    assert ENVIRONMENT["NUMBA_CACHE_DIR"].startswith("/tmp/")
