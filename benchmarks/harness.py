"""Importing this lets a benchmark use the tests' `support` package."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))


def verdict(what, measured, target, met):
    """Print one result beside its target, and return whether it was met."""
    print(f"{what}: {measured} (target: {target}) {'ok' if met else 'MISSED'}", flush=True)
    return met
