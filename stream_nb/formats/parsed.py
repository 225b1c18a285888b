"""Parsed messages, in the one form that every format gives: as if each were a JSON object."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from stream_nb.errors import quote
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import FieldTypes, field_values
from stream_nb.records.wrappings import wrapping

MAX_RECORD_BYTES = 2 * 2**20

Columns = Callable[[str], Column]  # each field's values, by its name
Row = dict[str, Any]


class Wanted(NamedTuple):
    """The fields to read. The numeric ones serve only as numbers, so 1 may become 1.0."""

    names: tuple[str, ...]
    numeric: frozenset[str]
    id: str | None = None  # whose values differ, so that it is no use to look for equal ones


class Parsed(NamedTuple):
    """Parsed messages, which can be read by column or as whole objects.

    A rejected message, like a tombstone, has an empty object and no value in any column.
    """

    column: Columns  # for the names that the parser was given
    objects: Callable[[], list[Row]]  # with every field, and so slower
    rejections: dict[int, Rejection]
    types: Sequence[FieldTypes]  # what each message's schema declares; messages share them


def too_large(size: int) -> Rejection:
    """Return the rejection of a message of `size` bytes, which is over the limit."""
    error = f"the record has {size:,} bytes, over the limit of {MAX_RECORD_BYTES:,}"
    return Rejection("too_large", error)


def as_parsed(values: list[Any], types: FieldTypes) -> Parsed:
    """Wrap decoded values of one schema as `Parsed`. Each is a message's value or Rejection."""
    rows, rejections = as_objects(values)
    return Parsed(partial(field_values, rows), lambda: rows, rejections, [types] * len(rows))


def as_objects(values: list[Any]) -> tuple[list[Row], dict[int, Rejection]]:
    """Reject each value that is no object, and put an empty object in its place in the list."""
    rejections = {
        index: _not_an_object(value)
        for index, value in enumerate(values)
        if type(value) is not dict
    }
    for index in rejections:
        values[index] = {}
    return values, rejections


def _not_an_object(value: object) -> Rejection:
    """Return the rejection of a value that is no object. An earlier rejection stands."""
    if isinstance(value, Rejection):
        return value
    error = f"the record is {quote(value)}, not a JSON object"
    how = wrapping(value)
    return Rejection("not_an_object", f"{error} but {how}" if how else error)
