"""Finding the label's field in a sample, and each sampled record's class."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.kinds import (
    ENOUGH_ROWS,
    NEARLY_ALL,
    distinct_numbers,
    named_as_id,
)
from stream_nb.offline.autoconfig.sample import SampledField
from stream_nb.records.batch import Indices
from stream_nb.records.fields import match_names
from stream_nb.records.values import BadValueError, as_name
from stream_nb.scoring.judge import RARE_RATIO

# In order of preference.
LABEL_NAMES = ("label", "class", "target", "y", "class label", "labels", "outcome", "ground truth")
MAX_GUESSED_CLASSES = 30
_MAX_NUMERIC_CLASSES = 1000
_CLASSES_SHOWN = 4


@dataclass(frozen=True)
class RowClasses:
    """The classes in a sample, and which of them each row has."""

    names: list[str]
    of_row: Indices  # an index into `names`, or -1 without a label

    def rare_class(self) -> str | None:
        """Return the second commonest class, if all others are rare beside the commonest."""
        sizes = Counter(self.of_row[self.of_row >= 0].tolist())
        if len(sizes) < 2:
            return None
        (_, most), (second, _) = sizes.most_common(2)
        return self.names[second] if (sizes.total() - most) * RARE_RATIO < most else None

    def describe(self) -> str:
        """Return the number of classes and the shares of the commonest, to show in the config."""
        sizes = Counter(self.of_row[self.of_row >= 0].tolist())
        if not sizes:
            return "not in the sample"
        shares = [
            f"{quote(self.names[index])} {size / sizes.total():.1%}"
            for index, size in sizes.most_common(_CLASSES_SHOWN)
        ]
        if len(sizes) > _CLASSES_SHOWN:
            shares.append("...")
        noun = "class" if len(sizes) == 1 else "classes"
        return f"{len(sizes):,} {noun}: {', '.join(shares)}"


def find_named(fields: dict[str, SampledField], wanted: str) -> SampledField | None:
    """Return the field that a user means by `wanted`, whose letter case may differ."""
    name = match_names([wanted], list(fields)).get(wanted)
    return None if name is None else fields[name]


def guess_label(
    fields: dict[str, SampledField], size: int, is_table: bool
) -> tuple[SampledField, str] | None:
    """Return the likeliest label and the reason to tell the user, or None if no field is likely.

    A name such as "label" counts first, and then being a table's last column. A field with such a
    name is returned even if it cannot be a label, so that the user is told why.
    """
    named = [field for field in fields.values() if " ".join(field.words) in LABEL_NAMES]
    named.sort(key=lambda field: (field.name.count("."), LABEL_NAMES.index(" ".join(field.words))))
    for field in named:
        if not why_not_a_label(field):
            return field, "for its name"
    # Beside an `x`, a `y` is as likely to be a coordinate.
    has_x = any(name.strip().casefold() == "x" for name in fields)
    refused = [field for field in named if not (has_x and field.words == ["y"])]
    if refused:
        return refused[0], "for its name"
    if is_table and len(fields) > 1:
        last = list(fields.values())[-1]
        few = 2 <= len(last.counts) <= min(MAX_GUESSED_CLASSES, max(size / 2, 2))
        if few and not why_not_a_label(last):
            return last, "because it is the last column and has few distinct values"
    return None


def why_not_a_label(field: SampledField) -> str | None:
    """Return why a field's values cannot be classes, or None if they can."""
    count = len(field.values)
    distinct = len(field.counts)
    if field.counts.total() * 2 < count:
        return "it holds lists or objects, and a record has one class"
    if distinct <= 2:
        return None
    numbers = distinct_numbers(field)
    fractional = (numbers % 1 > 0).sum() * 2 > distinct
    if fractional and (distinct > MAX_GUESSED_CLASSES or distinct > count / 2):
        return (
            f"it is continuous, with {distinct:,} different numbers in {count:,} records."
            " This is a classifier: put the numbers into ranges first"
        )
    singles = sum(times == 1 for times in field.counts.values())
    if count >= ENOUGH_ROWS and singles > count / 2:
        return f"it looks like an id, with {distinct:,} different values in {count:,} records"
    if distinct > _MAX_NUMERIC_CLASSES and not np.isnan(numbers).any():
        return f"it looks like a measurement or an id, with {distinct:,} different numbers"
    return None


def read_classes(field: SampledField, size: int) -> RowClasses:
    """Return the class of each of `size` rows. A value that names no class counts as no label."""
    names: dict[str, int] = {}
    codes: dict[Any, int] = {}
    for value in field.counts:
        with suppress(BadValueError):
            codes[value] = names.setdefault(as_name(value) or "", len(names))
    of_row = np.full(size, -1)
    of_row[field.rows] = [
        -1 if isinstance(value, dict | list) else codes.get(value, -1) for value in field.values
    ]
    return RowClasses(list(names), of_row)


def join_late_labels(
    fields: dict[str, SampledField], classes: RowClasses
) -> tuple[SampledField, RowClasses] | None:
    """Give each record the label that came later, in a row with only an id and that label.

    Returns the id's field without those rows, and the records' classes; or None if the sample has
    no such rows. Leaks can be found only once a record and its label are together.
    """
    labelled = classes.of_row >= 0
    if labelled.all():
        return None
    others = np.zeros(len(labelled), np.int64)  # how many fields each row has beside the label
    for field in fields.values():
        others[field.rows] += 1
    alone = labelled & (others == 1)
    key = max(fields.values(), key=lambda field: alone[field.rows].sum())
    if not (key.is_scalar and alone.any()):
        return None
    late = key.where(alone[key.rows])
    records = key.where(others[key.rows] > 1)
    unique = len(records.counts) > NEARLY_ALL * len(records.values)
    matched = sum(value in records.counts for value in late.values)
    if not (unique and (named_as_id(key) or matched * 2 > len(late.values))):
        return None
    class_of = dict(zip(late.values, classes.of_row[late.rows].tolist(), strict=True))
    of_row = np.where(alone, -1, classes.of_row)
    joined = [class_of.get(value, -1) for value in records.values]
    of_row[records.rows] = np.where(labelled[records.rows], of_row[records.rows], joined)
    return records, RowClasses(classes.names, of_row)
