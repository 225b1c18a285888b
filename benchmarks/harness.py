"""What all benchmarks share. Importing it lets them use the tests' `support` package."""

import sys
import time
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests"))

MOST_STOLEN, TRIES = 0.05, 3


def undisturbed(measure):
    """Its result; run again if a hypervisor took CPU time meanwhile. The quietest try counts."""

    def stolen_seconds():
        return getattr(psutil.cpu_times(), "steal", 0) / psutil.cpu_count()

    tries = []
    for _ in range(TRIES):
        started, before = time.monotonic(), stolen_seconds()
        result = measure()
        tries.append(((stolen_seconds() - before) / (time.monotonic() - started), result))
        if tries[-1][0] <= MOST_STOLEN:
            return result
    share, result = min(tries, key=lambda tried: tried[0])
    print(f"even the quietest of {TRIES} tries lost {share:.0%} of the CPU time", file=sys.stderr)
    return result


def verdict(what, measured, target, met):
    """Print one result beside its target, and return whether it was met."""
    print(f"{what}: {measured} (target: {target}) {'ok' if met else 'MISSED'}", flush=True)
    return met
