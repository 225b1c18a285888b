"""The first `replay` and the first `serve`, with an empty cache, against another release's.

Usage: python benchmarks/first_start.py DATA_FOLDER OTHER/bin/stream-nb

The folder holds elec2.csv.gz and elec2.toml. A `serve` is timed until its first prediction. CPU
time includes that of any process that the command starts.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path
from statistics import median

import psutil
from harness import verdict
from real_streams import folder
from wire_parts.rig import Rig, other_release, stream_nb

from stream_nb.consumers.dev.local_broker import LocalBroker

ROWS = 200
TARGET = 0.5


def children_cpu_seconds():
    """Of the child processes that have ended, with their own children."""
    times = psutil.Process().cpu_times()
    return times.children_user + times.children_system


def first_replay(rig, contender, scratch):
    data = rig.options.data
    sample = scratch / "sample.csv"
    with gzip.open(data / "elec2.csv.gz") as lines:
        sample.write_bytes(b"".join(islice(lines, ROWS + 1)))
    command = [*contender.command, "replay", sample, "-c", data / "elec2.toml"]
    started = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - started


def first_serve(rig, contender, _):
    backlog = rig.backlog("elec2", ROWS)
    with rig.service(contender, backlog.features, backlog.topic) as service:
        started = time.monotonic()
        rig.published(service, service.start(command=contender.command), ROWS)
        return time.monotonic() - started


def compare(rig, start, ours, other):
    def measure(contender):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["NUMBA_CACHE_DIR"] = scratch
            before = children_cpu_seconds()
            wall = start(rig, contender, Path(scratch))
            return children_cpu_seconds() - before, wall

    results = rig.interleaved([ours, other], measure)
    for column, clock in enumerate(("CPU", "wall")):
        new, old = (median(each[column] for each in results[who]) for who in (ours, other))
        yield verdict(
            f"{start.__name__.replace('_', ' ')}, {clock} time",
            f"{new:.1f} s against {old:.1f} s, {new / old:.2f} times",
            f"at most {TARGET}",
            new / old <= TARGET,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=folder, help="holds elec2")
    parser.add_argument("other", type=other_release, help="the other release's stream-nb")
    parser.add_argument("--rounds", type=int, default=3)
    parser.set_defaults(scale=1)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalBroker(data_dir=Path(scratch)) as broker,
    ):
        rig = Rig(broker.bootstrap, Path(scratch), options)
        ours = stream_nb(options.other.client)
        met = [
            *compare(rig, first_replay, ours, options.other),
            *compare(rig, first_serve, ours, options.other),
        ]
    if not all(met):
        sys.exit("a target was missed")


if __name__ == "__main__":
    main()
