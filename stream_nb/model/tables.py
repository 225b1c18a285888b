"""The kernel's arrays and the names that index them."""

import math
import zlib
from collections.abc import Callable, Collection, Sequence
from copy import copy, deepcopy
from functools import reduce
from itertools import accumulate, chain, islice, repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_nb.model.adaptive.state import MEMORIES
from stream_nb.model.kernel import CAPPED_CLASSES, CLASSES, NO_ROOM, SLOTS, VERSION, Rows, State
from stream_nb.model.settings import Mode, ModelSettings
from stream_nb.model.statistics import CAPS, Counted, Gaussian, Statistics, combine_moments
from stream_nb.model.term_cells import MOST_TAKEN
from stream_nb.model.term_table import (
    empty_table,
    enlarged,
    selected,
    shared_copy,
    summed,
    term_counts,
    with_slots,
    with_spare_cells,
)
from stream_nb.records.batch import BERNOULLI_TERMS, Batch, Floats, Indices, Mask
from stream_nb.records.schema import Schema
from stream_nb.records.values import BOOLEAN_SPELLINGS, RESPELLED

SlotsByName = dict[str, int]  # each class's or term's index in the arrays, in order of arrival


class Tables:
    """The kernel's counts and moments, with the names of the classes and terms that index them.

    The kernel knows only numbers and cannot allocate. So a batch is first encoded (`encode`), room
    is made (`reserve`), and after the kernel its new names are recorded (`register`). That costs
    what the batch holds, never what the vocabularies hold.
    """

    def __init__(self, schema: Schema, settings: ModelSettings, mode: Mode) -> None:
        self._mode = mode
        self._schema = schema
        self._priors = settings.priors
        self.classes: SlotsByName = {}
        self._vocabularies: list[SlotsByName] = [{} for _ in schema.discrete]
        self._borrows = False  # whether those belong to the tables that these are a copy of
        caps = {
            "bernoulli": len(BERNOULLI_TERMS),
            "categorical": settings.max_categories,
            "multinomial": settings.max_tokens,
        }
        numeric = len(schema.numeric)
        discrete = len(schema.discrete)
        self.state = State(
            tallies=np.zeros(CAPPED_CLASSES + len(CAPS), np.int64),
            class_weights=np.zeros(0),
            given_priors=np.zeros(0),
            moments=np.zeros((numeric, 0, 3)),
            pooled=np.zeros((numeric, 3)),
            terms=empty_table(MEMORIES if mode == "adaptive" else 0),
            totals=np.zeros((discrete, 0)),
            sizes=np.zeros(discrete, np.int64),
            caps=np.array([caps[feature.kind] for feature in schema.discrete], np.int64),
            first_text=len(schema.categorical),
            max_classes=settings.max_classes,
            alpha=float(settings.alpha),
        )
        for column, feature in enumerate(schema.discrete):
            if feature.kind == "bernoulli":
                self._allot_terms(column, BERNOULLI_TERMS)
        self._grow(0, int(self.state.tallies[SLOTS]))

    def copy(self) -> "Tables":
        """Return an independent, exact copy, which shares the terms' cells and names.

        Neither changes: cells move before they are written to, and vocabularies only grow or are
        replaced. So another thread may predict with the copy while these tables learn.
        """
        copied = copy(self)
        copied.classes = dict(self.classes)
        copied._borrows = True
        terms = self.state.terms
        copied.state = deepcopy(self.state, {id(terms): shared_copy(terms)})
        return copied

    @property
    def vocabularies(self) -> list[SlotsByName]:
        """Each discrete feature's terms. A copy first takes its own, without any later ones."""
        if self._borrows:
            self._vocabularies = [
                dict(islice(vocabulary.copy().items(), size))
                for vocabulary, size in zip(self._vocabularies, self.state.sizes, strict=True)
            ]
            self._borrows = False
        return self._vocabularies

    @property
    def version(self) -> int:
        """The number of labelled rows learned."""
        return int(self.state.tallies[VERSION])

    @property
    def class_room(self) -> int:
        """The length of the arrays' class axis, which has spare room."""
        return len(self.state.class_weights)

    @property
    def labels_seen(self) -> int:
        """The number of labels learned, plus those refused because `max_classes` was reached."""
        return self.version + int(self.state.tallies[CAPPED_CLASSES])

    @property
    def capped(self) -> dict[str, int]:
        """The number of classes, categories and tokens ignored because their cap was reached."""
        return dict(zip(CAPS, self.state.tallies[CAPPED_CLASSES:].tolist(), strict=True))

    def encode(self, batch: Batch) -> Rows:
        """Convert a batch to the kernel's flat arrays, with its names looked up as slots.

        A name that the model does not know yet gets the slot -1.
        """
        rows, columns = batch.categories.shape
        starts = np.empty((len(batch.terms), rows + 1), np.int64)
        starts[:columns] = np.arange(columns)[:, None] * rows + np.arange(rows + 1)
        entries = rows * columns
        for column, bag in enumerate(batch.bags, columns):
            starts[column] = entries + bag.starts
            entries += len(bag.codes)
        codes = [batch.categories.T.ravel(), *(bag.codes for bag in batch.bags)]
        counts = [np.ones(rows * columns), *(bag.counts for bag in batch.bags)]
        spelled = [self.as_learned(column, terms) for column, terms in enumerate(batch.terms)]
        found = chain.from_iterable(
            map(vocabulary.get, terms, repeat(-1))
            for vocabulary, terms in zip(self._vocabularies, spelled, strict=True)
        )
        term_slots = np.fromiter(found, np.int64)
        if self._borrows:
            term_slots[term_slots >= self.state.tallies[SLOTS]] = -1
        categories = chain.from_iterable(spelled[:columns])
        return Rows(
            numbers=_kernel_array(batch.numbers, np.float64),
            starts=starts,
            codes=np.concatenate(codes, dtype=np.int32),
            counts=np.concatenate(counts, dtype=np.float64),
            first_terms=np.array([0, *accumulate(map(len, batch.terms))][:-1], np.int64),
            term_slots=term_slots,
            term_hashes=np.fromiter(map(zlib.crc32, map(str.encode, categories)), np.int64),
            labels=_kernel_array(batch.labels, np.int32),
            class_slots=np.array([self.classes.get(name, -1) for name in batch.classes], np.int64),
            given_priors=self.given_priors(batch.classes),
            weights=np.array(batch.weights, np.float64),  # a copy: adaptive mode limits them
            resume=np.zeros(1, np.int64),
        )

    def as_learned(self, column: int, terms: Sequence[str]) -> Sequence[str]:
        """Return the terms, with `true` and `false` spelled as an older model mostly learned them.

        A model from an earlier release may have stored `True` or `TRUE`. Its terms cannot be
        renamed, since pairs of features are stored by their hashes.
        """
        vocabulary = self._vocabularies[column]
        if vocabulary.keys().isdisjoint(RESPELLED):
            return terms

        def count(term: str) -> float:
            """Return a term's weight in all classes together."""
            slot = vocabulary.get(term, -1)
            is_known = 0 <= slot < self.state.tallies[SLOTS]
            return term_counts(self.state.terms, np.array([slot])).item() if is_known else 0

        learned = {
            name: max((name, *others), key=count) for name, others in BOOLEAN_SPELLINGS.items()
        }
        return [learned.get(term, term) for term in terms]

    def reserve(self, rows: Rows) -> None:
        """Make room for every name that the kernel could admit from these rows."""
        state = self.state
        _ = self.vocabularies  # a copy must take its own before the kernel adds to their sizes
        classes = len(self.classes) + int(np.count_nonzero(rows.class_slots < 0))
        terms = 0
        unknown = np.flatnonzero(rows.term_slots < 0)
        if unknown.size:
            features = rows.first_terms.searchsorted(unknown, "right") - 1
            wanted = np.bincount(features, minlength=len(state.sizes))
            terms = int(np.minimum(wanted, np.maximum(state.caps - state.sizes, 0)).sum())
        self._grow(min(classes, state.max_classes), int(state.tallies[SLOTS]) + terms)

    def walk(self, kernel: Callable[[State], int], rows: Rows) -> int:
        """Run a kernel on the state, again after each time that it has found NO_ROOM."""
        stopped = kernel(self.state)
        while stopped == NO_ROOM:
            row = rows.resume[0]
            self.make_room(int((rows.starts[:, row + 1] - rows.starts[:, row]).sum()))
            stopped = kernel(self.state)
        return stopped

    def make_room(self, entries: int) -> None:
        """Move the terms' cells to a new pool, with room to learn a row of this many terms."""
        needed = entries * MOST_TAKEN * self.class_room
        self.state = self.state._replace(terms=with_spare_cells(self.state.terms, 2 * needed))

    def register(self, classes: Sequence[str], terms: Sequence[Sequence[str]], rows: Rows) -> None:
        """Record the names to which the kernel gave slots."""
        if self.state.tallies[CLASSES] > len(self.classes):
            _register(self.classes, classes, rows.class_slots)
        for column, size in enumerate(self.state.sizes.tolist()):
            if size > len(self.vocabularies[column]):
                slots = rows.term_slots[rows.first_terms[column] :][: len(terms[column])]
                _register(self.vocabularies[column], terms[column], slots)

    def export(self) -> Statistics:
        """Return a copy of all that was learned, by name and without spare room."""
        state = self.state
        classes = len(self.classes)
        gaussian = {
            feature.name: Gaussian(moments[:classes].copy(), pooled.copy())
            for feature, moments, pooled in zip(
                self._schema.numeric, state.moments, state.pooled, strict=True
            )
        }
        counted = {
            feature.name: Counted(
                list(vocabulary),
                selected(state.terms, np.fromiter(vocabulary.values(), np.int64)),
                totals[:classes].copy(),
            )
            for feature, vocabulary, totals in zip(
                self._schema.discrete, self.vocabularies, state.totals, strict=True
            )
        }
        weights = state.class_weights[:classes].copy()
        return Statistics(
            self._mode, self.version, self.capped, list(self.classes), weights, gaussian, counted
        )

    def absorb(self, learned: Statistics) -> None:
        """Add `learned` to the tables, to load or merge a model.

        Features that this schema lacks are skipped. The caps do not apply, so that a lowered cap
        forgets nothing.
        """
        classes = _allot(self.classes, learned.classes, len(self.classes))
        counted = []
        for column, feature in enumerate(self._schema.discrete):
            source = learned.counted.get(feature.name)
            if source:
                counted.append((column, source, self._allot_terms(column, source.terms)))
        self._grow(len(self.classes), int(self.state.tallies[SLOTS]))
        state = self.state
        state.tallies[CLASSES] = len(self.classes)
        state.tallies[VERSION] += learned.version
        state.tallies[CAPPED_CLASSES:] += [learned.capped[cap] for cap in CAPS]
        state.class_weights[classes] += learned.class_weights
        state.given_priors[classes] = self.given_priors(learned.classes)
        for column, feature in enumerate(self._schema.numeric):
            gaussian = learned.gaussian.get(feature.name)
            if gaussian:
                moments = state.moments[column]
                moments[classes] = combine_moments(moments[classes], gaussian.moments)
                state.pooled[column] = combine_moments(state.pooled[column], gaussian.pooled)
        for column, source, _ in counted:
            state.totals[column, classes] += source.totals
        others = [(source.table, slots, classes) for _, source, slots in counted]
        self.state = state._replace(terms=summed(state.terms, others))

    def add_class_to(self, source: int, target: int) -> None:
        """Add all that the class `source` has learned here to the class `target`."""
        state = self.state
        moments = state.moments
        moments[:, target] = combine_moments(moments[:, target], moments[:, source])
        for array in (state.class_weights, state.totals.T):
            array[target] += array[source]
        slots = np.arange(state.tallies[SLOTS])
        own = selected(state.terms, slots, np.arange(len(self.classes)) == source)
        self.state = state._replace(terms=summed(state.terms, [(own, slots, np.array([target]))]))

    def only_seen_in(self, classes: Mask) -> Mask:
        """Return a mask, by slot, of the terms that only these classes have seen.

        Such terms are dropped with their classes. A flag's two terms are never marked.
        """
        terms = self.state.terms
        slots = np.arange(self.state.tallies[SLOTS])
        alone: Mask = (term_counts(terms, slots, classes) > 0) & (
            term_counts(terms, slots, ~classes) == 0
        )
        for feature, vocabulary in zip(self._schema.discrete, self.vocabularies, strict=True):
            if feature.kind == "bernoulli":
                alone[list(vocabulary.values())] = False
        return alone

    def keep(self, slots: Indices, classes: Indices) -> None:
        """Drop all but these term slots and classes, and renumber the rest without gaps.

        Both must be in ascending order. No spare room is left.
        """
        state = self.state
        names = list(self.classes)
        moved = dict(zip(slots.tolist(), range(len(slots)), strict=True))
        self._vocabularies = [
            {term: moved[slot] for term, slot in vocabulary.items() if slot in moved}
            for vocabulary in self.vocabularies
        ]
        self.classes = {names[c]: slot for slot, c in enumerate(classes.tolist())}
        state.sizes[:] = list(map(len, self.vocabularies))
        state.tallies[[SLOTS, CLASSES]] = len(slots), len(classes)
        moments = state.moments.take(classes, 1)
        if len(classes) < len(names):  # pool the moments again, from the classes that stay
            state.pooled[:] = reduce(combine_moments, moments.swapaxes(0, 1), 0 * state.pooled)
        self.state = state._replace(
            class_weights=state.class_weights[classes],
            given_priors=state.given_priors[classes],
            moments=moments,
            terms=selected(state.terms, slots, np.isin(np.arange(len(names)), classes)),
            totals=state.totals.take(classes, 1),
        )

    def _allot_terms(self, column: int, terms: Sequence[str]) -> Indices:
        """Return the slots of a feature's terms, giving each new term the next free slot."""
        state = self.state
        vocabulary = self.vocabularies[column]
        slots = _allot(vocabulary, terms, int(state.tallies[SLOTS]))
        state.tallies[SLOTS] += len(vocabulary) - state.sizes[column]
        state.sizes[column] = len(vocabulary)
        return slots

    def given_priors(self, classes: Collection[str]) -> Floats:
        """Return each class's configured prior, or NaN where the learned share is to be used."""
        if isinstance(self._priors, dict):
            return np.array([self._priors.get(name, math.nan) for name in classes], np.float64)
        return np.full(len(classes), 1.0 if self._priors == "uniform" else math.nan)

    def _grow(self, classes: int, slots: int) -> None:
        """Enlarge the arrays, if need be, to hold at least this many classes and term slots."""
        state = self.state
        height = len(state.terms.blocks)
        width = self.class_room
        if slots <= height and classes <= width:
            return
        height = _grown_length(height, slots, int(state.caps.sum()))
        width = _grown_length(width, classes, state.max_classes)
        self.state = state._replace(
            class_weights=enlarged(state.class_weights, width),
            given_priors=enlarged(state.given_priors, width),
            moments=enlarged(state.moments, len(state.moments), width, 3),
            terms=with_slots(state.terms, height),
            totals=enlarged(state.totals, len(state.totals), width),
        )


def _kernel_array(array: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Return the array as a writable, aligned C array of this type, copying only if it must.

    numba would compile the kernel again for any other layout.
    """
    if array.flags.carray and array.dtype == dtype:
        return array
    return np.array(array, dtype, order="C")


def _register(known: SlotsByName, names: Sequence[str], slots: Indices) -> None:
    """Add to `known` the names that the kernel has just given slots, in the order of the slots."""
    newest = next(reversed(known.values()), -1)
    new = np.flatnonzero(slots > newest)
    new = new[np.argsort(slots[new])]
    known.update(zip(map(names.__getitem__, new.tolist()), slots[new].tolist(), strict=True))


def _allot(known: SlotsByName, names: Sequence[str], first_free: int) -> Indices:
    """Return each name's slot, adding unknown names to `known` with slots from `first_free` on."""
    new = [name for name in names if name not in known]
    known.update(zip(new, range(first_free, first_free + len(new)), strict=True))
    return np.fromiter(map(known.__getitem__, names), np.int64, len(names))


def _grown_length(current: int, needed: int, cap: int) -> int:
    """Return the new length of an axis that must hold `needed` items: doubled, up to `cap`.

    Doubling keeps the copying linear in the final size.
    """
    return current if needed <= current else max(needed, min(2 * current, cap))
