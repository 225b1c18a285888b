"""Brings an adaptive model of file format 1 up to date. It predicts just as it did."""

import numpy as np

from stream_nb.model.adaptive.state import BINS, MEMORIES
from stream_nb.model.adaptive.tables import WHOLE_MODEL, AdaptiveTables
from stream_nb.model.statistics import Statistics
from stream_nb.records.schema import Schema

_OLD_BINS = 16  # of each numeric feature, in format 1
# The arrays that format 1 lacks, and that start as in a new model.
_NEW = {"refused", "trials", "sides", "telling", "curve", "trust", "pairs"}


def add_arrays_of_version_2(learned: Statistics, schema: Schema) -> None:
    """Upgrade the adaptive arrays of a format 1 file in place, without changing a prediction.

    Each new array starts as in a new model, and each numeric feature gets room for more bins.
    """
    classes = len(learned.classes)
    blank = AdaptiveTables(schema)
    blank.fit(classes)
    for owner, fresh in blank.export(classes).items():
        old = learned.adaptive[owner]
        if owner in learned.gaussian:
            _add_bins(old, fresh, classes)
        old |= {name: fresh[name] for name in fresh.keys() & _NEW}

    weights = learned.class_weights
    seen = learned.version + learned.capped["classes"]
    # Records were not counted. The larger guess is the safer one, since few mean junk.
    rows = np.maximum(weights, weights / (weights.sum() or 1) * learned.version)
    learned.adaptive[WHOLE_MODEL] |= {
        "class_rows": rows.astype("<f8").tobytes(),
        "class_seen": np.full(classes, seen, "<i8").tobytes(),
        "upkeep": np.array([weights.sum() / max(learned.version, 1), 0, 0], "<f8").tobytes(),
    }


def _add_bins(old: dict[str, bytes], fresh: dict[str, bytes], classes: int) -> None:
    """Pad a numeric feature's stored arrays with a new model's unused bins, and add its ranks."""
    bytes_per_bin = {
        "cells": 4 * classes * MEMORIES,
        "bin_counts": 8 * classes,
        "term_energy": 4,
        "touched": 8,
        "edges": 8,
    }
    for name, size in bytes_per_bin.items():
        old[name] = old.get(name, b"") + fresh[name][size * _OLD_BINS :]
    counts = np.frombuffer(old["bin_counts"], "<f8").reshape(BINS, classes).sum(axis=1)
    shares_below = np.append(0, counts.cumsum() / (counts.sum() or 1))
    old["ranks"] = shares_below.astype("<f8").tobytes()
