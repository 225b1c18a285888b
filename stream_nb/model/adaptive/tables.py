"""Making, growing, exporting and restoring the adaptive model's arrays."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.kernels.lanes import QUAD, WIDE, padded
from stream_nb.model.adaptive.blend import FIRST_BLEND
from stream_nb.model.adaptive.pair_tables import (
    export_pairs,
    first_pairs,
    restore_pairs,
    with_classes,
)
from stream_nb.model.adaptive.state import (
    BINS,
    DROPPED_ROWS,
    GRIDS,
    KNOTS,
    MEMORIES,
    RECENT_VALUES,
    SHARE_BINS,
    Adaptive,
    Cuts,
    Scratch,
    Terms,
)
from stream_nb.model.statistics import AdaptiveArrays
from stream_nb.model.term_table import enlarged
from stream_nb.records.batch import Floats, Indices
from stream_nb.records.schema import Schema

WHOLE_MODEL = ""  # stands where a feature's name would
_FIRST_WEIGHTS = (0.125, 0.125, 0.1, 0.05)  # of the views, by memory
_FULL_WEIGHT_VIEWS = 64  # with more views, the first weights fall with the root of their number
# The stored arrays that may hold negative numbers.
_SIGNED = {"weights", "bell_weights", "blend", "curve", "cells", "recent", "means", "slopes"}

_Part = tuple[str, NDArray[Any], Any]  # a stored name, an array, and an index into it


def count_views(schema: Schema) -> int:
    """Return the number of views: one at each memory for each source of evidence.

    Each feature is a source, as is the prior. A numeric feature's bell curve is one more.
    """
    return (len(schema.features) + 1 + len(schema.numeric)) * MEMORIES


class AdaptiveTables:
    """The owner of the adaptive kernel's arrays, which does the allocating that a kernel cannot.

    Classes have the same slots as in the classic `Tables`, which also hold all about the terms.
    """

    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        numeric = len(schema.numeric)
        counted = len(schema.features) + 1
        views = count_views(schema)
        self.state = Adaptive(
            mass=np.zeros((0, counted * MEMORIES)),
            means=np.zeros((0, numeric * MEMORIES)),
            bins=_blank_terms(numeric * BINS),
            bin_counts=np.zeros((numeric * BINS, 0)),
            edges=np.full((numeric, BINS), np.inf),
            recent=np.zeros((numeric, RECENT_VALUES)),
            seen=np.zeros(numeric, np.int64),
            slopes=np.zeros((numeric, 0)),
            slope_accumulator=np.zeros(numeric),
            weights=np.resize(_FIRST_WEIGHTS, views) * min(1, _FULL_WEIGHT_VIEWS**0.5 / views**0.5),
            accumulator=np.zeros(views),
            blend=np.array(FIRST_BLEND),
            class_rows=np.zeros(0),
            class_seen=np.zeros(0, np.int64),
            refused=np.zeros(len(schema.discrete), np.int64),
            bookkeeping=np.zeros(3),
            ranks=np.zeros((numeric, BINS + 1)),
            cuts=Cuts(
                np.full((numeric, BINS), np.inf),
                np.zeros((numeric * BINS, 0, 2), np.float32),
                np.zeros((numeric, BINS), np.int64),
            ),
            pairs=first_pairs(schema),
            trust=np.array([1.0, 0.0]),
            curve=np.zeros((2, KNOTS)),
        )

    def fit(self, classes: int) -> None:
        """Grow the arrays to this many classes, to match the classic tables."""
        state = self.state
        if len(state.mass) == classes:
            return
        bins = len(state.bin_counts)
        self.state = state._replace(
            mass=enlarged(state.mass, classes, state.mass.shape[1]),
            means=enlarged(state.means, classes, state.means.shape[1]),
            bins=state.bins._replace(cells=enlarged(state.bins.cells, bins, classes, MEMORIES)),
            bin_counts=enlarged(state.bin_counts, bins, classes),
            slopes=enlarged(state.slopes, len(state.slopes), classes),
            class_rows=enlarged(state.class_rows, classes),
            class_seen=enlarged(state.class_seen, classes),
            cuts=state.cuts._replace(sides=enlarged(state.cuts.sides, bins, classes, 2)),
            pairs=with_classes(state.pairs, np.arange(len(state.mass)), classes),
        )

    def keep(self, classes: Indices) -> None:
        """Drop all but these classes, in step with `Tables.keep`."""
        state = self.state
        state.bookkeeping[DROPPED_ROWS] += np.delete(state.class_rows, classes).sum()
        self.state = state._replace(
            mass=state.mass[classes],
            means=state.means[classes],
            bins=state.bins._replace(cells=state.bins.cells.take(classes, 1)),
            bin_counts=state.bin_counts.take(classes, 1),
            slopes=state.slopes.take(classes, 1),
            class_rows=state.class_rows[classes],
            class_seen=state.class_seen[classes],
            cuts=state.cuts._replace(sides=state.cuts.sides.take(classes, 1)),
            pairs=with_classes(state.pairs, classes, len(classes)),
        )

    def export(self, classes: int) -> AdaptiveArrays:
        """Return the arrays as little-endian bytes, by feature and name, for the model file."""
        arrays = {
            owner: {name: _little_endian(array[index]).tobytes() for name, array, index in parts}
            for owner, parts in self._parts(classes)
        }
        arrays[WHOLE_MODEL]["pairs"] = export_pairs(self.state.pairs, self._schema, classes)
        return arrays

    def restore(self, stored: AdaptiveArrays, classes: int) -> None:
        """Load what `export` returned, or raise ValueError if it is damaged or does not fit.

        A feature that `stored` lacks stays as in a new model.
        """
        for owner, parts in self._parts(classes):
            if owner not in stored:
                continue
            for name, array, index in parts:
                blank = _little_endian(array[index])
                values = np.frombuffer(stored[owner].get(name, b""), blank.dtype)
                if values.size != blank.size or not _plausible(name, values):
                    raise ValueError(f"the array {name!r} of {owner or 'the model'!r} is not valid")
                array[index] = values.reshape(blank.shape)
        for feature, edges, supervised in zip(
            self._schema.numeric, self.state.edges, self.state.cuts.supervised, strict=True
        ):
            if not _valid_bins(edges, supervised):
                raise ValueError(f"the bins of {feature.name!r} are not valid")
        pairs = stored[WHOLE_MODEL].get("pairs", b"")
        restore_pairs(pairs, self.state.pairs, self._schema, classes)

    def _parts(self, classes: int) -> Iterator[tuple[str, list[_Part]]]:
        """Yield the parts of the arrays that the whole model owns, then each feature's.

        Export and restore both follow this one layout. Storing by feature lets a config add, remove
        or reorder features and keep the rest. The stored names are part of the file format.
        """
        state = self.state
        schema = self._schema
        known = slice(classes)
        sources = len(schema.features) + 1

        def views(source: int) -> slice:
            """Return a source's views."""
            return slice(source * MEMORIES, (source + 1) * MEMORIES)

        def counted(source: int) -> list[_Part]:
            """Return the parts that every counted source has."""
            return [
                ("mass", state.mass, (known, views(source))),
                ("weights", state.weights, views(source)),
                ("energy", state.accumulator, views(source)),
            ]

        yield WHOLE_MODEL, [
            *counted(sources - 1),
            ("blend", state.blend, slice(None)),
            ("class_rows", state.class_rows, known),
            ("class_seen", state.class_seen, known),
            ("curve", state.curve, slice(None)),
            ("trust", state.trust, slice(None)),
            ("upkeep", state.bookkeeping, slice(None)),
        ]  # fmt: skip
        for source, feature in enumerate(schema.numeric):
            one = slice(source, source + 1)
            bins = slice(source * BINS, (source + 1) * BINS)
            yield feature.name, [
                *counted(source),
                ("cells", state.bins.cells, (bins, known)),
                ("touched", state.bins.touched, bins),
                ("term_energy", state.bins.accumulator, bins),
                ("bin_counts", state.bin_counts, (bins, known)),
                ("edges", state.edges, one),
                ("ranks", state.ranks, one),
                ("trials", state.cuts.trials, one),
                ("sides", state.cuts.sides, (bins, known)),
                ("telling", state.cuts.supervised, one),
                ("recent", state.recent, one),
                ("seen", state.seen, one),
                ("means", state.means, (known, views(source))),
                ("bell_weights", state.weights, views(sources + source)),
                ("bell_energy", state.accumulator, views(sources + source)),
                ("slopes", state.slopes, (one, known)),
                ("slope_energy", state.slope_accumulator, one),
            ]  # fmt: skip
        for column, feature in enumerate(schema.discrete):
            yield feature.name, [
                *counted(len(schema.numeric) + column),
                ("refused", state.refused, slice(column, column + 1)),
            ]  # fmt: skip

    def scratch(self) -> Scratch:
        """Allocate the kernel's working space, anew so that threads may predict at once."""
        numeric = len(self._schema.numeric)
        features = len(self._schema.features)
        classes = len(self.state.mass)
        views = padded(len(self.state.weights), WIDE)
        in_textbook = np.zeros(views, np.float32)
        by_class = padded(classes, QUAD)
        # The textbook model has the lasting view of every source but the bins, which come first.
        in_textbook[numeric * MEMORIES : len(self.state.weights) : MEMORIES] = 1
        return Scratch(
            bins=np.zeros(numeric, np.int64),
            standard=np.zeros(numeric),
            present=(np.arange(views) < len(self.state.weights)).astype(np.float32),
            in_textbook=in_textbook,
            best=np.zeros(views, np.float32),
            gradient=np.zeros(views, np.float32),
            evidence=np.zeros((classes, views), np.float32),
            textbook=np.zeros((classes, views), np.float32),
            squares=np.zeros((classes, numeric * MEMORIES)),
            lifts=np.zeros((classes, MEMORIES)),
            erring=np.zeros(classes, np.int64),
            direct=np.zeros((features, by_class)),
            weighed=np.zeros(by_class),
            plain=np.zeros(by_class),
            errors=np.zeros(by_class),
            centred=np.zeros(by_class),
            coordinates=np.zeros((numeric + len(self._schema.categorical), GRIDS), np.int64),
            pair_scores=np.zeros(by_class),
            paired=np.zeros(by_class),
        )


def _blank_terms(slots: int) -> Terms:
    """Return a `Terms` with this many slots and no classes."""
    cells = np.zeros((slots, 0, MEMORIES), np.float32)
    return Terms(cells, np.zeros(slots, np.int64), np.zeros(slots, np.float32))


def _little_endian(array: NDArray[Any]) -> NDArray[Any]:
    """Return the array in the model file's byte order, copying only if it must."""
    return array.astype(array.dtype.newbyteorder("<"), copy=False)


def _plausible(name: str, values: NDArray[Any]) -> bool:
    """Check the range of one array's values. An unused edge or trial is infinite."""
    if name in ("edges", "trials"):
        return bool((values > -np.inf).all())
    unsigned = name not in _SIGNED
    return bool(np.isfinite(values).all() and not (unsigned and (values < 0).any()))


def _valid_bins(edges: Floats, supervised: Indices) -> bool:
    """Check that a feature's edges ascend, and that neither kind is past its share of the bins.

    The kernel adds an edge whenever its kind has room, so an excess of one kind would let the
    other take the last edge, which must stay infinite.
    """
    in_use = np.isfinite(edges)
    ascending = (edges[:-1] <= edges[1:]).all()
    return bool(
        ascending
        and (supervised <= in_use).all()
        and supervised.sum() <= BINS - SHARE_BINS
        and in_use.sum() - supervised.sum() < SHARE_BINS
    )
