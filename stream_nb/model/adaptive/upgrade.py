"""Brings an adaptive model of file format 1 up to date. It predicts just as it did."""

import numpy as np

from stream_nb.model.adaptive.tables import WHOLE_MODEL
from stream_nb.model.statistics import Statistics


def add_arrays_of_version_2(learned: Statistics) -> None:
    weights, seen = learned.class_weights, learned.version + learned.capped["classes"]
    # Records were not counted. The larger guess is the safer one, since few mean junk.
    rows = np.maximum(weights, weights / (weights.sum() or 1) * learned.version)
    learned.adaptive[WHOLE_MODEL] |= {
        "class_rows": rows.astype("<f8").tobytes(),
        "class_seen": np.full(len(rows), seen, "<i8").tobytes(),
        "upkeep": np.array([weights.sum() / max(learned.version, 1), 0], "<f8").tobytes(),
    }
    for name in learned.counted:
        learned.adaptive[name]["refused"] = bytes(8)
