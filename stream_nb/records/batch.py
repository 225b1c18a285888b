"""The columnar form in which records reach the kernel. It does not depend on any model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.schema import Schema

Floats = NDArray[np.float64]
Codes = NDArray[np.int32]
Indices = NDArray[np.int64]
Mask = NDArray[np.bool_]

MISSING = -1  # as a code
ARRIVAL = "arrival"  # a raw column, for a file: its times, with any from a wrong clock mended
BERNOULLI_TERMS = ("false", "true")


@dataclass(frozen=True)
class Bag:
    """One text feature's token counts, as a sparse matrix in compressed rows (CSR).

    Row `i` holds the entries `starts[i]:starts[i + 1]`, and names each token once, with a count
    above 0. Only a feature with `word_pairs` has its tokens in reading order, and so with repeats.
    """

    starts: Indices
    codes: Codes
    counts: Floats

    @classmethod
    def empty(cls, rows: int) -> "Bag":
        """Return a bag of so many rows, none of which has a token."""
        return cls(np.zeros(rows + 1, np.int64), np.empty(0, np.int32), np.empty(0))

    def take(self, rows: Indices) -> "Bag":
        """Return a bag of only these rows, in the given order."""
        starts, entries = take_entries(self.starts, rows)
        return Bag(starts, self.codes[entries], self.counts[entries])


def take_entries(starts: Indices, rows: Indices) -> tuple[Indices, Indices]:
    """Select rows of a CSR layout: return their new starts, and the indices of their entries."""
    lengths = np.diff(starts)[rows]
    taken = np.concatenate([[0], np.cumsum(lengths)])
    return taken, np.repeat(starts[rows] - taken[:-1], lengths) + np.arange(taken[-1])


@dataclass(frozen=True)
class Batch:
    """Validated rows, in order. Codes index this batch's own `terms` and `classes`.

    The order of those lists carries no meaning, and they may hold names that no row uses.
    """

    schema: Schema
    numbers: Floats  # (rows, schema.numeric), NaN where missing
    categories: Codes  # (rows, schema.categorical), MISSING where missing
    bags: tuple[Bag, ...]  # one per schema.text
    terms: tuple[Sequence[str], ...]  # one list per schema.discrete
    labels: Codes  # MISSING where unlabelled
    classes: Sequence[str]
    weights: Floats
    times: Indices | None = None  # milliseconds since 1970
    # By name, what features are derived from: hashes of keys (int64), and numbers.
    raw: dict[str, NDArray[Any]] = field(default_factory=dict)
    # By derived feature, the rows at which its history was still filling. `take` drops it.
    warming: dict[str, Mask] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def labelled(self) -> Mask:
        """A mask of the rows that have a label."""
        return self.labels >= 0

    def take(self, rows: Indices) -> "Batch":
        """Return a batch of these rows, with only the terms and classes that they use.

        Unused names are dropped so that a small part of a batch stays small when it is stored.
        """
        categories = self.categories[rows]
        terms = list(self.terms)
        for column, feature in enumerate(self.schema.categorical):
            if feature.kind != "bernoulli":
                categories[:, column], terms[column] = _prune(categories[:, column], terms[column])
        bags = []
        for column, whole in enumerate(self.bags, len(self.schema.categorical)):
            bag = whole.take(rows)
            codes, terms[column] = _prune(bag.codes, terms[column])
            bags.append(Bag(bag.starts, codes, bag.counts))
        labels, classes = _prune(self.labels[rows], self.classes)
        return Batch(
            self.schema,
            self.numbers[rows],
            categories,
            tuple(bags),
            tuple(terms),
            labels,
            classes,
            self.weights[rows],
            None if self.times is None else self.times[rows],
            {name: column[rows] for name, column in self.raw.items()},
        )

    def unlabelled(self) -> "Batch":
        """Return the same rows without their labels, so that they are predicted but not learned."""
        return replace(self, labels=np.full(len(self), MISSING, np.int32))

    def where(self, keep: Mask) -> "Batch":
        """Return the rows that a mask keeps, without copying if it keeps all."""
        return self if keep.all() else self.take(np.flatnonzero(keep))

    def with_schema(self, schema: Schema) -> "Batch":
        """Return these rows under another schema, for a model whose features have changed.

        New and changed features are missing in every row, and removed ones are left out.
        """
        old = self.schema
        if schema == old:
            return self
        bags = dict(zip(old.text, self.bags, strict=True))
        terms = dict(zip(old.discrete, self.terms, strict=True))
        return Batch(
            schema,
            _select(self.numbers, old.numeric, schema.numeric, np.nan),
            _select(self.categories, old.categorical, schema.categorical, MISSING),
            tuple(bags.get(feature) or Bag.empty(len(self)) for feature in schema.text),
            tuple(
                terms.get(feature, BERNOULLI_TERMS if feature.kind == "bernoulli" else ())
                for feature in schema.discrete
            ),
            self.labels,
            self.classes,
            self.weights,
            self.times,
            self.raw,
        )


def concatenate(batches: Sequence[Batch]) -> Batch:
    """Join one or more batches of the same schema end to end, merging their terms and classes.

    Times and raw columns are kept only if every batch has them.
    """
    first = batches[0]
    if len(batches) == 1:
        return first
    categories = np.empty((sum(map(len, batches)), len(first.schema.categorical)), np.int32)
    terms = []
    for column in range(categories.shape[1]):
        categories[:, column], names = _merge_codes(
            (batch.categories[:, column], batch.terms[column]) for batch in batches
        )
        terms.append(names)
    bags = []
    for text, column in enumerate(range(len(terms), len(first.terms))):
        parts = [batch.bags[text] for batch in batches]
        codes, names = _merge_codes((b.bags[text].codes, b.terms[column]) for b in batches)
        starts = np.concatenate([[0], *(np.diff(part.starts) for part in parts)]).cumsum()
        bags.append(Bag(starts, codes, np.concatenate([part.counts for part in parts])))
        terms.append(names)
    labels, classes = _merge_codes((batch.labels, batch.classes) for batch in batches)
    times = [batch.times for batch in batches if batch.times is not None]
    shared = [name for name in first.raw if all(name in batch.raw for batch in batches)]
    return Batch(
        schema=first.schema,
        numbers=np.concatenate([batch.numbers for batch in batches]),
        categories=categories,
        bags=tuple(bags),
        terms=tuple(terms),
        labels=labels,
        classes=classes,
        weights=np.concatenate([batch.weights for batch in batches]),
        times=np.concatenate(times) if len(times) == len(batches) else None,
        raw={name: np.concatenate([batch.raw[name] for batch in batches]) for name in shared},
    )


def _merge_codes(parts: Iterable[tuple[Codes, Sequence[str]]]) -> tuple[Codes, list[str]]:
    """Join columns that each have their own list of names into one, with each name once."""
    index: dict[str, int] = {}
    joined = [
        recode(codes, [index.setdefault(name, len(index)) for name in names])
        for codes, names in parts
    ]
    return np.concatenate(joined), list(index)


def rename_codes(
    codes: Codes, names: Sequence[str], new_names: Mapping[str, str]
) -> tuple[Codes, list[str]]:
    """Give a column's names their new ones, if any. Names that then coincide share a code."""
    if new_names.keys().isdisjoint(names):
        return codes, list(names)
    return _merge_codes([(codes, [new_names.get(name, name) for name in names])])


def recode(codes: NDArray[Any], new_codes: Sequence[int] | NDArray[Any]) -> Codes:
    """Replace each code by its entry in `new_codes`. MISSING, which is -1, stays MISSING."""
    table = np.empty(len(new_codes) + 1, np.int32)
    table[:-1] = new_codes
    table[-1] = MISSING
    return table.take(codes)


def _prune(codes: Codes, names: Sequence[str]) -> tuple[Codes, list[str]]:
    """Drop the names that no code uses, and return the renumbered codes with the other names."""
    used = np.bincount(codes + 1, minlength=len(names) + 1)[1:] > 0
    return recode(codes, np.cumsum(used) - 1), [names[i] for i in np.flatnonzero(used).tolist()]


def _select(
    table: NDArray[Any], old: Sequence[object], new: Sequence[object], missing: float
) -> NDArray[Any]:
    """Rearrange a table's columns from the `old` features to the `new`, filling in `missing`."""
    columns = {feature: column for column, feature in enumerate(old)}
    selected = np.full((len(table), len(new)), missing, table.dtype)
    for column, feature in enumerate(new):
        if feature in columns:
            selected[:, column] = table[:, columns[feature]]
    return selected
