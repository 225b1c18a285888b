"""A batch as stored in Kafka. The entry that holds it carries the format version."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.records.batch import BERNOULLI_TERMS, MISSING, Bag, Batch, Codes, rename_codes
from stream_nb.records.schema import Schema
from stream_nb.records.values import MAX_NUMBER, RESPELLED


class _Array(msgspec.Struct, array_like=True):
    """A stored array: its NumPy type and its bytes, without a shape."""

    dtype: Literal["|i1", "<i2", "<i4", "<f8"]
    data: bytes


class PackedBatch(msgspec.Struct):
    """A batch's features, labels and weights in the form that MessagePack stores."""

    features: bytes  # the schema, as JSON
    numbers: _Array
    categories: _Array
    bags: list[tuple[_Array, _Array, _Array]]  # starts, codes, counts
    terms: list[list[str]]
    labels: _Array
    classes: list[str]
    weights: _Array


def pack_batch(batch: Batch) -> PackedBatch:
    """Convert a batch for storing, with its codes and counts in the smallest exact type."""
    return PackedBatch(
        msgspec.json.encode(batch.schema.specs),
        _Array("<f8", batch.numbers.astype("<f8", copy=False).tobytes()),
        _narrowed(batch.categories),
        [
            (_narrowed(bag.starts), _narrowed(bag.codes), _narrowed(bag.counts))
            for bag in batch.bags
        ],
        [list(terms) for terms in batch.terms],
        _narrowed(batch.labels),
        list(batch.classes),
        _narrowed(batch.weights),
    )


def unpack_batch(packed: PackedBatch) -> Batch:
    """Rebuild a stored batch. Raise ValueError unless real records could have given its rows.

    The model's kernel checks nothing, so a bad code or number would corrupt memory or statistics.
    """
    schema = _parse_schema(packed.features)
    labels = _widened(packed.labels, np.int32)
    rows = len(labels)
    batch = Batch(
        schema,
        _widened(packed.numbers, np.float64).reshape(rows, len(schema.numeric)),
        _widened(packed.categories, np.int32).reshape(rows, len(schema.categorical)),
        tuple(
            Bag(
                _widened(starts, np.int64).reshape(rows + 1),
                _widened(codes, np.int32),
                _widened(counts, np.float64),
            )
            for starts, codes, counts in packed.bags
        ),
        tuple(packed.terms),
        labels,
        packed.classes,
        _widened(packed.weights, np.float64).reshape(rows),
    )
    if not (_codes_in_range(batch) and _names_differ(batch) and _numbers_in_range(batch)):
        raise ValueError("its rows are inconsistent")
    return _respelled(batch)


def _respelled(batch: Batch) -> Batch:
    """Rename `True` to `true` in rows that an earlier release stored."""
    terms = list(map(list, batch.terms))
    columns = [*batch.categories.T, *(bag.codes for bag in batch.bags)]
    for column, codes in enumerate(columns):
        codes[:], terms[column] = rename_codes(codes, terms[column], RESPELLED)
    labels, classes = rename_codes(batch.labels, batch.classes, RESPELLED)
    return replace(batch, terms=tuple(terms), labels=labels, classes=classes)


@lru_cache(maxsize=8)
def _parse_schema(features: bytes) -> Schema:
    """Parse a stored batch's features. The result is cached, since every entry repeats them."""
    return Schema.parse(msgspec.json.decode(features))


def _narrowed(array: NDArray[Any]) -> _Array:
    """Store an array in the smallest integer type that holds it exactly, or else as floats.

    Only its maximum is tested, since no code or count is below -1.
    """
    if array.dtype.kind != "f" or (array == np.floor(array)).all():
        largest = array.max(initial=0)
        for dtype in ("|i1", "<i2", "<i4"):
            if largest <= np.iinfo(dtype).max:
                return _Array(dtype, array.astype(dtype).tobytes())
    return _Array("<f8", array.astype("<f8").tobytes())


def _widened(array: _Array, dtype: type[np.generic]) -> NDArray[Any]:
    """Copy a stored array into the type that batches use."""
    return np.frombuffer(array.data, array.dtype).astype(dtype)


def _codes_in_range(batch: Batch) -> bool:
    """Check that every code names a class or a term, and that every bag's rows lie within it."""
    if not _within(batch.labels, MISSING, len(batch.classes)):
        return False
    columns = [*batch.categories.T, *(bag.codes for bag in batch.bags)]
    for feature, codes, terms in zip(batch.schema.discrete, columns, batch.terms, strict=True):
        lowest = 0 if feature.kind == "multinomial" else MISSING
        if not _within(codes, lowest, len(terms)):
            return False
        if feature.kind == "bernoulli" and tuple(terms) != BERNOULLI_TERMS:
            return False
    return all(
        bag.starts[0] == 0
        and bag.starts[-1] == len(bag.codes) == len(bag.counts)
        and (np.diff(bag.starts) >= 0).all()
        for bag in batch.bags
    )


def _within(codes: Codes, lowest: int, end: int) -> bool:
    """Tell whether every code is at least `lowest` and below `end`."""
    return bool(codes.min(initial=0) >= lowest and codes.max(initial=-1) < end)


def _names_differ(batch: Batch) -> bool:
    """Check that no name comes twice. It would take two slots, where the model counts one."""
    return all(len(set(names)) == len(names) for names in (batch.classes, *batch.terms))


def _numbers_in_range(batch: Batch) -> bool:
    """Check that no number could turn the model's statistics infinite or negative."""
    amounts = batch.weights, *(bag.counts for bag in batch.bags)
    return not (np.abs(batch.numbers) > MAX_NUMBER).any() and all(
        ((each >= 0) & (each <= MAX_NUMBER)).all() for each in amounts
    )
