"""Renaming and merging a model's classes, and erasing values from it."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_nb.features.stored import renamed_shares
from stream_nb.model.adaptive.state import Adaptive
from stream_nb.model.model import Model
from stream_nb.records.batch import Indices
from stream_nb.records.edits import Edits, Erased, are_erased
from stream_nb.records.sources import hash_names


class Removed(NamedTuple):
    """How much an erasure took out of a model."""

    categories: dict[str, int]  # by feature
    keys: dict[str, int]  # by key column


def renamed(model: Model, edits: Edits) -> Model:
    """Return the model with each class under its present name. The given one is used up."""
    if not edits.aliases:
        return model
    rename_classes(model, edits.current)
    learned = model.statistics()
    if learned.history:
        groups = learned.history.groups.items()
        learned.history.groups = {name: renamed_shares(g, edits.current) for name, g in groups}
    if learned.threshold:
        learned.threshold.goal = learned.threshold.goal.renamed(edits.current)
    return Model(edits.renamed_schema(model.schema), model.settings.renamed(edits.current), learned)


def forget(model: Model, erased: Erased) -> Removed:
    """Remove erased values from a model's history and from its categories, in place."""
    # Keys of several fields go first, since the categories help to find them.
    known = partial(known_values, model)
    keys = model.history.forget(erased, known) if model.history and erased else {}
    categories = {}
    for field, hashes in erased.items():
        column = _category_column(model, field)
        if column is not None:
            terms = list(model.tables.vocabularies[column])
            found = [terms[at] for at in np.flatnonzero(are_erased(terms, hashes))]
            model.drop_categories(column, found)
            categories[field] = len(found)
    return Removed(categories, keys)


def known_values(model: Model, field: str) -> Indices:
    """Return the hashes of the field's values that a model knows, as categories or as keys."""
    column = _category_column(model, field)
    terms = () if column is None else model.tables.vocabularies[column]
    hashes = hash_names(terms)
    return np.union1d(hashes, model.history.keys_of(field)) if model.history else hashes


def _category_column(model: Model, field: str) -> int | None:
    """Return the place among the model's vocabularies of a field that it reads as categories."""
    for column, feature in enumerate(model.schema.categorical):
        if feature.name == field and feature.kind == "categorical" and not feature.derivation:
            return column
    return None


def rename_classes(model: Model, rename: Callable[[str], str]) -> None:
    """Rename the classes in a model's tables, in place.

    Classes that get the same name become one, with all that they had learned.
    """
    tables = model.tables
    firsts: dict[str, int] = {}
    repeats = []
    for name, column in tables.classes.items():
        first = firsts.setdefault(rename(name), column)
        if first != column:
            repeats.append(name)
            tables.add_class_to(column, first)
            if model.adaptive:
                _move_adaptive(model.adaptive.state, column, first)
    model.drop_classes(repeats)
    tables.classes = {name: column for column, name in enumerate(firsts)}
    tables.state.given_priors[: len(firsts)] = tables.given_priors(firsts)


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
        1: (state.bins.cells, state.bin_counts, state.slopes, state.cuts.sides),
        2: (state.pairs.cells, state.pairs.errors),
    }
    for axis, arrays in by_axis.items():
        for array in arrays:
            by_class = np.moveaxis(array, axis, 0)
            by_class[target] += by_class[source]
    state.class_rows[source] = 0  # or they would count as the rows of a dropped class
