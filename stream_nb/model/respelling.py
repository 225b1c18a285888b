"""Renaming the classes that an earlier release stored as `True` or `FALSE` to lower case."""

import numpy as np

from stream_nb.model.adaptive.state import Adaptive
from stream_nb.model.kernel import State
from stream_nb.model.model import Model
from stream_nb.model.statistics import combine_moments
from stream_nb.records.values import respelled


def respell_classes(model: Model) -> None:
    """Rename a loaded model's boolean classes to today's spelling, in place.

    Two spellings of one value become one class, with all that both had learned.
    """
    tables = model.tables
    firsts: dict[str, int] = {}
    repeats = []
    for name, column in tables.classes.items():
        first = firsts.setdefault(respelled(name), column)
        if first != column:
            repeats.append(name)
            _move_counts(tables.state, column, first)
            if model.adaptive:
                _move_adaptive(model.adaptive.state, column, first)
    model.drop_classes(repeats)
    tables.classes = {name: column for column, name in enumerate(firsts)}
    tables.state.given_priors[: len(firsts)] = tables.given_priors(firsts)


def _move_counts(state: State, source: int, target: int) -> None:
    """Add the class `source`'s moments and counts to those of the class `target`."""
    state.moments[:, target] = combine_moments(state.moments[:, target], state.moments[:, source])
    for array in (state.class_weights, state.counts.T, state.totals.T):
        array[target] += array[source]


def _move_adaptive(state: Adaptive, source: int, target: int) -> None:
    """Add the class `source`'s adaptive arrays to the class `target`'s, and average their means.

    Scores add up as counts do: each is a sum of gradients, and two classes' gradients add.
    """
    both = [source, target]
    mass = state.mass[both, : state.means.shape[1]]
    total = mass.sum(axis=0)
    weighted = (mass * state.means[both]).sum(axis=0)
    np.divide(weighted, total, out=state.means[target], where=total > 0)
    state.class_seen[target] = state.class_seen[both].max()
    # The arrays to add up, by which of their axes is the class.
    by_axis = {
        0: (state.mass, state.class_rows),
        1: (state.terms.cells, state.bins.cells, state.bin_counts, state.slopes, state.cuts.sides),
        2: (state.pairs.cells, state.pairs.errors),
    }
    for axis, arrays in by_axis.items():
        for array in arrays:
            by_class = np.moveaxis(array, axis, 0)
            by_class[target] += by_class[source]
    state.class_rows[source] = 0  # or they would count as the rows of a dropped class
