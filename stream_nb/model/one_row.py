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
from stream_nb.model.inputs import none_if_missing
from stream_nb.model.kernel import Output, Rows, State, walk
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import evidence_arrays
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
    scored: Output  # room for one prediction
    unscored: Output  # no room, so that the kernel only learns


class OneRow(threading.local):
    """The fast path for predicting or learning one dict, in a model without derived features.

    The results equal a batch's to the bit. The arrays are reused between calls, and each thread has
    its own, so that threads may predict at the same time.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        blank = {feature.name: [None] for feature in model.schema.features}
        # Every call fills these in. The classes have room for the row's one label.
        self._rows = model.tables.encode(build_batch(model.schema, 1, blank, ["label"])[0])
        self._kernel: _Kernel | None = None

    def predict(self, x: Mapping[str, Any]) -> list[tuple[str, float]]:
        """Return each class's name and probability for a row, sorted by name."""
        rows, _ = self._encode(x)
        rows.labels[0] = MISSING
        kernel = self._current_kernel()
        probabilities = kernel.scored.probabilities
        probabilities.fill(0)
        kernel.walk(rows, kernel.scored)
        return sorted(zip(self._model.tables.classes, probabilities[0].tolist(), strict=False))

    def learn(self, x: Mapping[str, Any], y: object, w: object) -> None:
        """Learn a row with the label `y` and the weight `w`. Without a label, only check it.

        Room is made and names are recorded only if the row brings a new class or term.
        """
        tables = self._model.tables
        rows, terms = self._encode(x)
        label = _read("label", y, values.as_name)
        weight = 1.0 if type(w) is float and w == 1 else _read("weight", w, values.as_count)
        if label is None:
            return
        rows.labels[0] = 0
        rows.weights[0] = 1.0 if math.isnan(weight) else weight
        slot = tables.classes.get(label, -1)
        rows.class_slots[0] = slot
        has_new_names = slot < 0 or -1 in rows.term_slots.tolist()
        if has_new_names:
            rows.given_priors[:] = tables.given_priors([label])
            tables.reserve(rows)
        stopped = tables.walk(partial(self._learn, rows), rows)
        if has_new_names:
            tables.register([label], terms, rows)
        if stopped >= 0:
            self._model.prune()

    def _learn(self, rows: Rows, _: State) -> int:
        """Run the kernel on an encoded row, without scoring it."""
        kernel = self._current_kernel()
        return kernel.walk(rows, kernel.unscored)

    def _encode(self, x: Mapping[str, Any]) -> tuple[Rows, list[Sequence[str]]]:
        """Return a dict as the kernel's `Rows`, with the terms of each discrete feature.

        This does for one row what `build_batch` and `Tables.encode` do, without their fixed cost.
        """
        schema = self._model.schema
        rows = self._rows
        numbers = []
        for feature in schema.numeric:
            value: Any = x.get(feature.name)
            is_plain = type(value) in _PLAIN_NUMBERS and abs(value) <= values.MAX_NUMBER
            if not is_plain:  # only then is the full, slower reader needed
                value = _read(feature.name, field_value(x, feature.name), values.as_number)
            numbers.append(value)
        rows.numbers[0] = numbers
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
        codes = [0 if names else MISSING for names in terms]
        counts = [1.0] * len(terms)
        for feature in schema.text:
            bag = _read(feature.name, field_value(x, feature.name), values.as_bag)
            rows.starts[len(terms)] = len(codes), len(codes) + len(bag)
            terms.append(tables.as_learned(len(terms), list(bag)))
            codes += range(len(bag))
            counts += bag.values()

        first_terms = []
        slots: list[int] = []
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
        """Return the bound kernel, binding it anew if the tables have grown or been pruned.

        Both replace the arrays that it was bound to.
        """
        if self._kernel is None or self._kernel.state is not self._model.tables.state:
            self._kernel = _bind(self._model, self._rows)
        return self._kernel


def _read(field: str, value: object, read: Callable[[Any], T]) -> T:
    """Convert one value with `read`, or raise an InputError that names its field."""
    try:
        return read(none_if_missing(value))
    except values.BadValueError as bad:
        raise InputError(f"field {field!r} {bad}") from None


def _bind(model: Model, example: Rows) -> _Kernel:
    """Return the kernel of the model's mode, bound to its present arrays, for one row a call.

    `example` only gives the types of the rows. No evidence is saved or recalled.
    """
    state = model.tables.state
    adaptive = model.adaptive
    scored = model.blank_output(1)
    unscored = model.blank_output(0)
    if not adaptive:
        # Not a partial: river would walk through one into numba, to measure the model's memory.
        classic = _compiled(walk, state, example, scored)
        return _Kernel(state, lambda rows, output: classic(state, rows, output), scored, unscored)
    adaptive.fit(model.tables.class_room)
    unsaved = evidence_arrays(None, 1, [], len(state.class_weights), model.evidence_bytes)
    arrays = adaptive.state
    scratch = adaptive.scratch()
    compiled = _compiled(walk_adaptive, state, arrays, example, unsaved, scratch, scored)

    def walk_row(rows: Rows, output: Output) -> int:
        return compiled(state, arrays, rows, unsaved, scratch, output)

    return _Kernel(state, walk_row, scored, unscored)


def _compiled(kernel: Any, *arguments: object) -> Callable[..., int]:
    """Return the kernel's machine code for arguments of these types, which it will not check.

    numba's own call works out every array's type again, which takes longer than the walk.
    """
    return kernel.compile(tuple(map(numba.typeof, arguments)))  # type: ignore[no-any-return]
