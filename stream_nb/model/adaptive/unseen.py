"""A class that has never seen a feature should neither win nor lose by it."""

import math

from stream_nb.kernels.jit import compiled
from stream_nb.model.adaptive.state import MEMORIES, Singles
from stream_nb.records.batch import Floats


@compiled
def lend_to_unseen(mass: Floats, likelihoods: Singles, features: int, classes: int) -> None:
    """Give it the other classes' mixture, in place of its own log-likelihoods."""
    for feature in range(features):
        unseen = 0
        for c in range(classes):
            unseen += mass[c, feature * MEMORIES] == 0
        if 0 < unseen < classes:
            for first in range(feature * MEMORIES, likelihoods.shape[1], mass.shape[1]):
                for view in range(first, first + MEMORIES):
                    _lend(mass[:classes, feature * MEMORIES], likelihoods[:classes, view])


@compiled
def _lend(seen: Floats, likelihoods: Singles) -> None:
    best, total, mixture = -math.inf, 0.0, 1e-300
    for c in range(len(seen)):
        if seen[c] > 0:
            best, total = max(best, likelihoods[c]), total + seen[c]
    for c in range(len(seen)):
        if seen[c] > 0:
            mixture += seen[c] / total * math.exp(likelihoods[c] - best)
    for c in range(len(seen)):
        if seen[c] == 0:
            likelihoods[c] = best + math.log(mixture)
