"""Taking a sample of JSON objects apart into one column for each field."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, compress
from typing import Any, Self, TypeVar

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.batch import Indices, Mask
from stream_nb.records.columns import Field
from stream_nb.records.fields import field_values
from stream_nb.records.values import is_missing_word
from stream_nb.records.wrappings import wrapping

MAX_DEPTH = 5
MAX_FIELDS = 5_000
MAX_NESTED_FIELDS = 200
THINNED = 1_000
# Objects that each have only some of this many keys are token counts, or else token weights.
_MAX_KEYS_OF_COUNTS = 4
_MAX_KEYS_OF_WEIGHTS = 20

T = TypeVar("T")
Row = dict[str, Any]

_BAG_WORDS = {"tokens", "words", "counts", "terms", "bag", "bow"}


@dataclass(frozen=True)
class SampledField:
    """One field of a sample: its values that are not missing, and the rows that have them."""

    name: str
    rows: Indices
    values: list[Any]

    @classmethod
    def of(cls, name: str, rows: Indices, values: list[Any]) -> Self:
        """Return the field with these values, less the missing ones."""
        field = cls(name, rows, values)
        if field.is_scalar and not any(map(_is_missing, field.counts)):
            return field
        return field.where(~np.fromiter(map(_is_missing, values), np.bool_, len(values)))

    def where(self, keep: Mask) -> Self:
        """Return the field with only the values that the mask keeps."""
        return type(self)(self.name, self.rows[keep], list(compress(self.values, keep.tolist())))

    def without_missing_words(self) -> Self:
        """Return a field of numbers without its "-" or "NA". Among names, those are names too."""
        if str not in self.types or not any(map(is_missing_word, self.counts)):
            return self
        rest = self.where(~np.fromiter(map(is_missing_word, self.values), np.bool_))
        numbers = Field(self.name, thin(rest.values), {}).numbers()
        return rest if np.isnan(numbers).sum() < len(numbers) / 2 else self

    @cached_property
    def types(self) -> set[type]:
        return set(map(type, self.values))

    @property
    def is_scalar(self) -> bool:
        """True if no value is a list or an object."""
        return self.types.isdisjoint((dict, list))

    @cached_property
    def counts(self) -> Counter[Any]:
        """How often each value occurs, lists and objects aside."""
        if self.is_scalar:
            return Counter(self.values)
        return Counter(value for value in self.values if not isinstance(value, dict | list))

    @cached_property
    def words(self) -> list[str]:
        """The words of the name's last part. Letter case plays no part, even between words."""
        return re.findall(r"[^\W_]+", self.name.rpartition(".")[2].casefold())


def thin(values: Sequence[T]) -> Sequence[T]:
    """Return at most `THINNED` values, evenly spaced since the sample may be sorted."""
    return values[:: len(values) // THINNED + 1]


def split_fields(rows: list[Row]) -> tuple[dict[str, SampledField], dict[str, str]]:
    """Return each field under its dotted name, and why a config could not name some others.

    Nested objects are entered, and the fields keep the source's order.
    """
    fields: dict[str, SampledField] = {}
    unreachable: dict[str, str] = {}

    def add(objects: list[Row], places: Indices, prefix: str, depth: int) -> None:
        for field in _columns(objects, places, prefix):
            name = field.name
            if name in fields:  # spelled with its dots in some records, and nested in others
                field = SampledField.of(name, np.arange(len(rows)), field_values(rows, name))
            if not name or re.search("[\ud800-\udfff]", name):
                unreachable[name] = "a config cannot spell its name"
            elif how := _wrapping(field):
                unreachable[name] = how
            elif _is_nested(field):
                inner = field.where(np.array([isinstance(v, dict) for v in field.values]))
                if problem := _why_not_entered(inner, depth):
                    unreachable[name] = problem
                else:
                    add(inner.values, inner.rows, f"{name}.", depth + 1)
                continue
            fields[name] = field
            _limit_fields(len(fields))

    add(rows, np.arange(len(rows)), "", 1)
    return {name: fields[name] for name in fields if name not in unreachable}, unreachable


def _columns(objects: list[Row], places: Indices, prefix: str) -> Iterator[SampledField]:
    """Yield the field of each key of these objects. `places` are the objects' rows."""
    keys = Counter(chain.from_iterable(objects))
    _limit_fields(len(keys))
    # Rare keys are gathered in one pass, or sparse records would cost rows x keys.
    holders: dict[str, list[int]] = {key: [] for key in keys if keys[key] * 4 < len(objects)}
    if holders:
        for index, row in enumerate(objects):
            for key in filter(holders.__contains__, row):
                holders[key].append(index)
    for key in keys:
        if held := holders.get(key):
            yield SampledField.of(prefix + key, places[held], [objects[i][key] for i in held])
        else:
            yield SampledField.of(prefix + key, places, [row.get(key) for row in objects])


def _is_missing(value: object) -> bool:
    """Tell whether a value is null, NaN or blank text."""
    if isinstance(value, str):
        return not value.strip()
    return value is None or value != value


def _wrapping(field: SampledField) -> str | None:
    """Say how most of a field's values hide other fields, if they do."""
    filled = list(filter(None, thin(field.values)))
    hows = list(filter(None, map(wrapping, filled)))
    return hows[0] if 2 * len(hows) > len(filled) else None


def _is_nested(field: SampledField) -> bool:
    """Tell whether a field holds objects with fields of their own, and not `{token: count}`."""
    if dict not in field.types:
        return False
    objects = [value for value in field.values if isinstance(value, dict)]
    if len(objects) * 2 < len(field.values) or not any(objects):
        return False
    some = thin(list(filter(None, objects)))
    counts = [count for bag in some for count in bag.values()]
    if not all(type(count) in (int, float) and count >= 0 for count in counts):
        return True
    keys = len(set(chain.from_iterable(some)))
    sparse = keys >= 2 * len(counts) / len(some)
    whole = all(count % 1 == 0 for count in counts)
    named = not _BAG_WORDS.isdisjoint(field.words)
    many_keys = keys > (_MAX_KEYS_OF_COUNTS if whole else _MAX_KEYS_OF_WEIGHTS)
    return not (named or (sparse and many_keys))


def _why_not_entered(field: SampledField, depth: int) -> str | None:
    """Return why a nested object's own fields are not inferred, or None if they are."""
    if depth == MAX_DEPTH:
        return f"nested more than {MAX_DEPTH} levels deep"
    if len(set(chain.from_iterable(field.values))) > MAX_NESTED_FIELDS:
        return f"an object with more than {MAX_NESTED_FIELDS} different keys"
    return None


def _limit_fields(count: int) -> None:
    """Raise InputError if there are too many fields to infer in reasonable time and memory."""
    if count > MAX_FIELDS:
        raise InputError(
            f"the records have more than {MAX_FIELDS:,} different fields, the limit for inference."
            " Write the config by hand, or put token counts in one field, as {token: count}"
        )
