"""The likelihood of a feature for a class that has never seen it."""

import math

from stream_nb.kernels.jit import compiled
from stream_nb.model.adaptive.state import MEMORIES, TINY_DOUBLE, Singles
from stream_nb.records.batch import Floats


@compiled
def fill_unseen(mass: Floats, likelihoods: Singles, features: int, classes: int) -> None:
    """Give each class that never saw a feature the other classes' mixture as its log-likelihood.

    Such a class should neither win nor lose by that feature. `likelihoods` is (classes, views).
    """
    for feature in range(features):
        unseen = 0
        for c in range(classes):
            unseen += mass[c, feature * MEMORIES] == 0
        if 0 < unseen < classes:
            # The feature's counted views, and those of its bell curve if it is a number.
            for first in range(feature * MEMORIES, likelihoods.shape[1], mass.shape[1]):
                for view in range(first, first + MEMORIES):
                    _fill_with_mixture(
                        mass[:classes, feature * MEMORIES], likelihoods[:classes, view]
                    )


@compiled
def _fill_with_mixture(seen: Floats, likelihoods: Singles) -> None:
    """Set one view's log-likelihood to the mixture, for the classes whose `seen` weight is 0.

    The mixture is log(sum(share * likelihood)) over the other classes, each with its share of
    `seen`.
    """
    best = -math.inf
    total = 0.0
    mixture = TINY_DOUBLE
    for c in range(len(seen)):
        if seen[c] > 0:
            best = max(best, likelihoods[c])
            total += seen[c]
    for c in range(len(seen)):
        if seen[c] > 0:
            mixture += seen[c] / total * math.exp(likelihoods[c] - best)
    for c in range(len(seen)):
        if seen[c] == 0:
            likelihoods[c] = best + math.log(mixture)
