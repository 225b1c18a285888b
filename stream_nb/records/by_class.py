"""A config's table of values by class, such as its costs or routes."""

from typing import Annotated, TypeVar

from pydantic import AfterValidator

from stream_nb.errors import quote
from stream_nb.records.values import as_name

T = TypeVar("T")


def _named_as_labels(given: dict[str, T]) -> dict[str, T]:
    """Spell a table's keys as decoded labels are spelled, so that `True` finds the class `true`.

    Two keys that then coincide must have the same value.
    """
    by_class: dict[str, T] = {}
    for key, value in given.items():
        name = as_name(key) or key
        if by_class.setdefault(name, value) != value:
            raise ValueError(f"{quote(name)} is named in two spellings, with different values")
    return by_class


ByClass = Annotated[dict[str, T], AfterValidator(_named_as_labels)]
