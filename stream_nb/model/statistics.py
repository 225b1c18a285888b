"""What a model has learned, by name and without spare room: the form to store, merge or show."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from stream_nb.features.stored import StoredHistory
from stream_nb.model.held_threshold import StoredThreshold
from stream_nb.model.settings import Mode
from stream_nb.model.term_cells import TermTable
from stream_nb.model.term_table import cells_of
from stream_nb.records.batch import Floats, Indices
from stream_nb.records.schema import Feature, Schema

CAPS = ("classes", "categories", "tokens")
TOP_TOKENS = 20

AdaptiveArrays = dict[str, dict[str, bytes]]  # by feature, then by name


class Gaussian(NamedTuple):
    """A numeric feature's moments, for each class and for all classes together."""

    moments: Floats  # (classes, 3): weight, mean, variance
    pooled: Floats  # (3,)


class Counted(NamedTuple):
    """A discrete feature's categories or tokens, with their weighted counts in each class."""

    terms: list[str]
    table: TermTable  # with a slot for each of those, and no spare cells
    totals: Floats  # (classes,)


@dataclass(frozen=True)
class Statistics:
    """All that a model has learned. Counts are unsmoothed, so hold under any alpha and priors."""

    mode: Mode
    version: int
    capped: dict[str, int]
    classes: list[str]
    class_weights: Floats
    gaussian: dict[str, Gaussian]
    counted: dict[str, Counted]
    adaptive: AdaptiveArrays = field(default_factory=dict)
    history: StoredHistory | None = None
    threshold: StoredThreshold | None = None

    def describe(self, schema: Schema) -> dict[str, Any]:
        """Return the class counts and each feature's statistics, ready for JSON."""
        return {
            "model_version": self.version,
            "mode": self.mode,
            "class_counts": dict(zip(self.classes, self.class_weights.tolist(), strict=True)),
            "capped": self.capped,
            "features": {feature.name: self._describe(feature) for feature in schema.features},
        }

    def _describe(self, feature: Feature) -> dict[str, Any]:
        """Return one feature's moments or counts by class; for a text, only its top tokens."""
        summary: dict[str, Any] = {"kind": feature.kind}
        classes: list[dict[str, Any]]
        if feature.kind == "gaussian":
            classes = [_moments(*row) for row in self.gaussian[feature.name].moments.tolist()]
        else:
            terms, table, totals = self.counted[feature.name]
            summary["vocabulary_size"] = len(terms)
            is_text = feature.kind == "multinomial"
            key = "top_tokens" if is_text else "counts"
            most = TOP_TOKENS if is_text else None
            slots, _ = cells_of(table, np.arange(len(terms)))
            classes = []
            for c, total in enumerate(totals.tolist()):
                own = np.flatnonzero(table.owners == c)
                commonest = _commonest(terms, slots[own], table.counts[own], most)
                classes.append({"total": total, key: commonest})
        return summary | {"classes": dict(zip(self.classes, classes, strict=True))}


def combine_moments(first: Floats, second: Floats) -> Floats:
    """Return the weight, mean and variance of two samples together, by Chan's formula.

    Those three lie along the last axis. An empty sample changes no bit of the other.
    """
    weight_a, mean_a, variance_a = np.moveaxis(first, -1, 0)
    weight_b, mean_b, variance_b = np.moveaxis(second, -1, 0)
    weight = weight_a + weight_b
    divisor = np.where(weight > 0, weight, 1.0)
    a = weight_a / divisor
    b = weight_b / divisor
    distance = mean_b - mean_a
    mean = np.where(a >= b, mean_a + b * distance, mean_b - a * distance)
    variance = a * variance_a + b * variance_b + a * b * distance * distance
    return np.stack([weight, mean, variance], axis=-1)


def _moments(weight: float, mean: float, variance: float) -> dict[str, float | None]:
    """Return one class's moments for JSON, with no mean or variance if it saw no value."""
    seen = weight > 0
    return {
        "weight": weight,
        "mean": mean if seen else None,
        "variance": variance if seen else None,
    }


def _commonest(
    terms: list[str], slots: Indices, counts: Floats, most: int | None
) -> dict[str, float]:
    """Return up to `most` of these slots' terms with their counts above 0, commonest first."""
    seen = np.flatnonzero(counts)
    order = seen[np.argsort(-counts[seen], kind="stable")[:most]]
    return {terms[slots[at]]: float(counts[at]) for at in order.tolist()}
