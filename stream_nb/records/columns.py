"""Columns of raw values to a batch. JSON, files and the Python API all come through here."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from stream_nb.records import values
from stream_nb.records.batch import (
    BERNOULLI_TERMS,
    MISSING,
    Bag,
    Batch,
    Codes,
    Floats,
    Indices,
    recode,
)
from stream_nb.records.schema import Schema

Column = Sequence[Any] | NDArray[Any]
T = TypeVar("T")

_NONE = type(None)
_MANY_TEXTS = 100  # fewer are not worth loading a kernel for
_SHORT_TEXT = values.MAX_TOKENS // 20  # no character makes 20 tokens


class Rejection(NamedTuple):
    """Why a message is a dead letter."""

    reason: str  # a short fixed code
    error: str  # a sentence that names the field


class _ListedWhenRead(Sequence[Any], ABC):
    """A compact column that turns into a list of values only if it is read as a sequence."""

    @cached_property
    def _listed(self) -> list[Any]:
        return self._as_list()

    @abstractmethod
    def _as_list(self) -> list[Any]:
        """Return every row's value."""

    def __getitem__(self, index: Any) -> Any:
        return self._listed[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._listed)


@dataclass(eq=False)
class Coded(_ListedWhenRead):
    """A dictionary-encoded column: codes that index `values`, so each is validated only once."""

    codes: Codes
    values: list[Any]

    def __len__(self) -> int:
        return len(self.codes)

    def take(self, rows: slice | Indices) -> "Coded":
        """Return these rows, with only the values that they use."""
        used, codes = np.unique(self.codes[rows], return_inverse=True)
        return Coded(codes.astype(np.int32), list(map(self.values.__getitem__, used.tolist())))

    def _as_list(self) -> list[Any]:
        """Look each row's code up in the values."""
        return list(np.fromiter(self.values, object, len(self.values))[self.codes].tolist())


@dataclass(eq=False)
class Numbers(_ListedWhenRead):
    """A column of floats, but for a few rows whose raw values are still to be validated."""

    numbers: Floats
    others: dict[int, Any]  # by row

    def __len__(self) -> int:
        return len(self.numbers)

    def _as_list(self) -> list[Any]:
        """Return each row's raw value if it has one, and else its float."""
        return [self.others.get(row, number) for row, number in enumerate(self.numbers.tolist())]


def build_batch(
    schema: Schema,
    rows: int,
    features: Mapping[str, Column],
    labels: Column | None = None,
    weights: Column | None = None,
    *,
    label_field: str = "label",
    times: Indices | None = None,
    weight_field: str = "weight",
) -> tuple[Batch, dict[int, Rejection]]:
    """Validate columns of raw values into a batch, and return it with each bad row's first fault.

    Bad rows stay in the batch, so that indices agree, and the caller must drop them. `features` has
    a column for every feature of the schema.
    """
    rejections: dict[int, Rejection] = {}

    def field(name: str) -> Field:
        return Field(name, features[name], rejections)

    numbers = np.empty((rows, len(schema.numeric)))
    for column, feature in enumerate(schema.numeric):
        numbers[:, column] = field(feature.name).numbers()

    terms: list[Sequence[str]] = []
    categories = np.empty((rows, len(schema.categorical)), np.int32)
    for column, feature in enumerate(schema.categorical):
        if feature.kind == "bernoulli":
            categories[:, column] = field(feature.name).flags(feature.binarize)
            terms.append(BERNOULLI_TERMS)
        else:
            categories[:, column], names = field(feature.name).names()
            terms.append(names)

    bags = []
    for feature in schema.text:
        bag, names = field(feature.name).bags(in_order=feature.word_pairs)
        bags.append(bag)
        terms.append(names)

    codes = np.full(rows, MISSING, np.int32)
    classes: list[str] = []
    if labels is not None:
        codes, classes = Field(label_field, labels, rejections).names()
    weighed = np.ones(rows)
    if weights is not None:
        weighed = np.array(Field(weight_field, weights, rejections).each(values.as_count), float)
        weighed[np.isnan(weighed)] = 1.0
    batch = Batch(
        schema, numbers, categories, tuple(bags), tuple(terms), codes, classes, weighed, times
    )
    return batch, rejections


class Field(NamedTuple):
    """A named column of raw values, with methods that validate it as each kind of feature.

    A method takes a clean column in one go, and any other value by value. A bad value counts as
    missing, and its row's first fault is noted in `rejections`.
    """

    name: str
    column: Column
    rejections: dict[int, Rejection]

    def each(self, read: Callable[[Any], T]) -> list[T]:
        """Apply `read` to each value. A bad one rejects its row, and is read as missing."""
        results = []
        for row, value in enumerate(self._values()):
            try:
                results.append(read(value))
            except values.BadValueError as bad:
                error = f"field {self.name!r} {bad}"
                self.rejections.setdefault(row, Rejection(bad.reason, error))
                results.append(read(None))
        return results

    def numbers(self) -> Floats:
        """Read the column as floats, with NaN where a value is missing or rejected."""
        column = self.column
        if isinstance(column, Coded):
            return self._by_code(column, Field.numbers)[column.codes]
        others: dict[int, Any] = {}  # the rows that must be read one by one
        if isinstance(column, Numbers):
            others = column.others
            column = column.numbers
        if isinstance(column, np.ndarray):
            all_numbers = column.dtype.kind in "biuf"
        else:
            all_numbers = set(map(type, column)) <= {float, int, _NONE}
        if all_numbers:
            with suppress(OverflowError):  # an integer that no float can hold
                numbers = np.asarray(column, np.float64)
                huge = np.abs(numbers) > values.MAX_NUMBER
                if huge.any():
                    rows = np.flatnonzero(huge).tolist()
                    others = others | {row: _python_value(column[row]) for row in rows}
                return self._with_others(numbers, others) if others else numbers
        return np.array(self.each(values.as_number), np.float64)

    def names(self) -> tuple[Codes, list[str]]:
        """Read the column as categories or classes: each row's code, and the distinct names.

        Values that mean one name, such as 1 and "1", get one code.
        """
        codes, distinct = self._distinct(values.as_name)
        index = {name: code for code, name in enumerate(dict.fromkeys(filter(None, distinct)))}
        return recode(codes, [index[name] if name else MISSING for name in distinct]), list(index)

    def flags(self, threshold: float) -> Codes:
        """Read the column as 1, 0 or MISSING. A number is true if it is above `threshold`."""
        codes, distinct = self._distinct(partial(values.as_flag, threshold=threshold))
        return recode(codes, [MISSING if flag is None else flag for flag in distinct])

    def bags(self, *, in_order: bool = False) -> tuple[Bag, list[str]]:
        """Read the column as each row's token counts, and return those with the distinct tokens.

        A kernel counts many plain texts. Anything else is counted in Python, with the same result.
        With `in_order`, a token gets an entry each time that it occurs.
        """
        column = self._values()
        if len(column) >= _MANY_TEXTS and set(map(type, column)) <= {str, _NONE}:
            from stream_nb.records.text_bags import bag_of_texts  # numba is slow to import

            texts = [text or "" for text in column]
            found = bag_of_texts(texts, in_order) if max(map(len, texts)) <= _SHORT_TEXT else None
            if found:
                return found
        tokens: list[str] = []
        counts: list[float] = []
        starts = [0]
        for row in self.each(_in_order if in_order else values.as_bag):
            tokens += row
            counts += [1.0] * len(row) if isinstance(row, list) else row.values()
            starts.append(len(tokens))
        codes, names = factorize(tokens)
        return Bag(np.array(starts, np.int64), codes, np.array(counts, np.float64)), names

    def _distinct(self, read: Callable[[Any], T]) -> tuple[Codes, list[T]]:
        """Apply `read` once to each distinct value. Return each row's code, and the results."""
        coded = self.column
        if isinstance(coded, np.ndarray) and coded.dtype.kind == "f":
            numbers, places = np.unique(coded, return_inverse=True)
            coded = Coded(places.astype(np.int32), numbers.tolist())
        if isinstance(coded, Coded):
            codes, distinct = self._by_code(coded, lambda field: field._distinct(read))
            return codes[coded.codes], distinct
        column = self._values()
        types = set(map(type, column)) - {str, _NONE}
        # True and 1 are one dict key but two names, so a mix of them is read value by value.
        if types <= {int, float} or types == {bool}:
            with suppress(values.BadValueError):
                codes, distinct = factorize(column)
                return codes, list(map(read, distinct))
        return factorize(self.each(read))

    def _by_code(self, column: Coded, read: Callable[["Field"], T]) -> T:
        """Read only a coded column's distinct values, and reject each row that has a bad one."""
        faults: dict[int, Rejection] = {}
        result = read(Field(self.name, column.values, faults))
        if faults:
            for row in np.flatnonzero(np.isin(column.codes, list(faults))).tolist():
                self.rejections.setdefault(row, faults[column.codes.item(row)])
        return result

    def _with_others(self, numbers: Floats, others: dict[int, Any]) -> Floats:
        """Return a copy of the floats in which the raw values of `others` are validated one by one.

        So a few odd values do not put the whole column on the slow path.
        """
        rows = list(others)
        faults: dict[int, Rejection] = {}
        numbers = numbers.copy()
        numbers[rows] = Field(self.name, list(others.values()), faults).each(values.as_number)
        for at, fault in faults.items():
            self.rejections.setdefault(rows[at], fault)
        return numbers

    def _values(self) -> Sequence[Any]:
        """Return the column as Python's own values, not NumPy's."""
        if isinstance(self.column, np.ndarray):
            return self.column.tolist()  # type: ignore[no-any-return]
        return self.column


def _in_order(value: object) -> list[str] | Mapping[str, float]:
    """Read a text or a list as its tokens in order, and `{token: count}` as a bag."""
    return values.as_bag(value) if isinstance(value, Mapping) else values.as_tokens(value)


def _python_value(value: Any) -> Any:
    """Turn a NumPy scalar into Python's own, so that an error quotes it as the user wrote it."""
    return value.item() if isinstance(value, np.generic) else value


def factorize(items: Sequence[T]) -> tuple[Codes, list[T]]:
    """Number the distinct items in order of appearance. Return each one's code, and that list."""
    index = {item: code for code, item in enumerate(dict.fromkeys(items))}
    return np.fromiter(map(index.__getitem__, items), np.int32, len(items)), list(index)
