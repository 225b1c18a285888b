"""One dict at a time through the batch's own kernel, without the cost of building a batch."""

import math
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numba
import numpy as np

from stream_nb.errors import InputError
from stream_nb.model.adaptive.kernel import walk as walk_adaptive
from stream_nb.model.adaptive.state import EvidenceArrays
from stream_nb.model.inputs import none_if_missing
from stream_nb.model.kernel import Output, Rows, State, walk
from stream_nb.model.model import Model
from stream_nb.records import values
from stream_nb.records.batch import BERNOULLI_TERMS, MISSING
from stream_nb.records.columns import build_batch
from stream_nb.records.fields import field_value

T = TypeVar("T")
_PLAIN_NUMBERS = {float, int, np.float64}


class _Kernel(NamedTuple):
    """The compiled walk, with all its arguments but the row and the output."""

    state: State
    walk: Callable[[Rows, Output], int]
    scored: Output
    unscored: Output


class OneRow(threading.local):
    """Gives the bits that a batch would, for a model without derived features.

    It reuses its arrays. Each thread has its own, so that threads may predict at the same time.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        blank = {feature.name: [None] for feature in model.schema.features}
        # Every call fills these in. The classes have room for the row's one label.
        self._rows = model.tables.encode(build_batch(model.schema, 1, blank, ["label"])[0])
        self._kernel: _Kernel | None = None

    def predict(self, x: Mapping[str, Any]) -> list[tuple[str, float]]:
        """Each class's name and probability, sorted by name."""
        rows, _ = self._encode(x)
        rows.labels[0] = MISSING
        kernel = self._current_kernel()
        probabilities = kernel.scored.probabilities
        probabilities.fill(0)
        kernel.walk(rows, kernel.scored)
        return sorted(zip(self._model.tables.classes, probabilities[0].tolist(), strict=False))

    def learn(self, x: Mapping[str, Any], y: object, w: object) -> None:
        tables = self._model.tables
        rows, terms = self._encode(x)
        label = _read("label", y, values.as_name)
        weight = 1.0 if type(w) is float and w == 1 else _read("weight", w, values.as_count)
        if label is None:
            return
        rows.labels[0], rows.weights[0] = 0, 1.0 if math.isnan(weight) else weight
        rows.class_slots[0] = slot = tables.classes.get(label, -1)
        has_new_names = slot < 0 or -1 in rows.term_slots.tolist()
        if has_new_names:
            rows.given_priors[:] = tables.given_priors([label])
            tables.reserve(rows)
        kernel = self._current_kernel()
        stopped = kernel.walk(rows, kernel.unscored)
        if has_new_names:
            tables.register([label], terms, rows)
        if stopped >= 0:
            self._model.prune()

    def _encode(self, x: Mapping[str, Any]) -> tuple[Rows, list[Sequence[str]]]:
        """As `build_batch` and `Tables.encode` would, with the terms of each discrete feature."""
        schema, rows = self._model.schema, self._rows
        rows.numbers[0] = [
            value
            if type(value := x.get(feature.name)) in _PLAIN_NUMBERS
            and abs(value) <= values.MAX_NUMBER  # type: ignore[arg-type]
            else _read(feature.name, field_value(x, feature.name), values.as_number)
            for feature in schema.numeric
        ]
        if not schema.discrete:
            return rows, []

        tables = self._model.tables
        terms: list[Sequence[str]] = []
        for feature in schema.categorical:
            given = field_value(x, feature.name)
            if feature.kind == "bernoulli":
                flag = _read(
                    feature.name, given, partial(values.as_flag, threshold=feature.binarize)
                )
                name = None if flag is None else BERNOULLI_TERMS[flag]
            else:
                name = _read(feature.name, given, values.as_name)
            terms.append(tables.as_learned(len(terms), [name]) if name else [])
        hashes = [zlib.crc32(name.encode()) for names in terms for name in names]
        codes, counts = [0 if names else MISSING for names in terms], [1.0] * len(terms)
        for feature in schema.text:
            bag = _read(feature.name, field_value(x, feature.name), values.as_bag)
            rows.starts[len(terms)] = len(codes), len(codes) + len(bag)
            terms.append(tables.as_learned(len(terms), list(bag)))
            codes += range(len(bag))
            counts += bag.values()

        first_terms, slots = [], list[int]()
        for names, vocabulary in zip(terms, tables.vocabularies, strict=True):
            first_terms.append(len(slots))
            slots += [vocabulary.get(name, -1) for name in names]
        return rows._replace(
            codes=np.array(codes, np.int32),
            counts=np.array(counts, np.float64),
            first_terms=np.array(first_terms, np.int64),
            term_slots=np.array(slots, np.int64),
            term_hashes=np.array(hashes, np.int64),
        ), terms

    def _current_kernel(self) -> _Kernel:
        # The tables get a new state whenever they grow or are pruned.
        if self._kernel is None or self._kernel.state is not self._model.tables.state:
            self._kernel = _bind(self._model, self._rows)
        return self._kernel


def _read(field: str, value: object, read: Callable[[Any], T]) -> T:
    try:
        return read(none_if_missing(value))
    except values.BadValueError as bad:
        raise InputError(f"field {field!r} {bad}") from None


def _bind(model: Model, example: Rows) -> _Kernel:
    state, adaptive = model.tables.state, model.adaptive
    scored, unscored = model.blank_output(1), model.blank_output(0)
    if not adaptive:
        # Not a partial: river would walk through one into numba, to measure the model's memory.
        classic = _compiled(walk, state, example, scored)
        return _Kernel(state, lambda rows, output: classic(state, rows, output), scored, unscored)
    adaptive.fit(*state.counts.shape)
    nowhere = np.empty((0, len(state.class_weights), model.evidence_bytes), np.uint8)
    unsaved = EvidenceArrays(np.zeros(1, np.bool_), np.full(1, -1, np.int64), nowhere)
    arrays, scratch = adaptive.state, adaptive.scratch()
    compiled = _compiled(walk_adaptive, state, arrays, example, unsaved, scratch, scored)

    def walk_row(rows: Rows, output: Output) -> int:
        return compiled(state, arrays, rows, unsaved, scratch, output)

    return _Kernel(state, walk_row, scored, unscored)


def _compiled(kernel: Any, *arguments: object) -> Callable[..., int]:
    """The kernel's machine code for arguments of exactly these types, which it does not check.

    numba's own call works out every array's type again, which takes longer than the walk.
    """
    return kernel.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[no-any-return]
