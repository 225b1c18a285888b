"""What operators have changed for good: the classes that they renamed, and the values they erased.

A former name never gets another meaning, so `Edits.current` is right for a name of any age. An
erased value may come again as new data. So whatever is stored carries the id of the last erasure
that its writer knew, and only later erasures apply to it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from typing import Any

import msgspec
import numpy as np

from stream_nb.records.batch import MISSING, Batch, Codes, Indices, Mask, rename_codes
from stream_nb.records.schema import Schema
from stream_nb.records.segment_values import SegmentValues
from stream_nb.records.sources import hash_names
from stream_nb.records.values import as_name

Erased = dict[str, Indices]  # by field, the hashes of its erased values


class Erasure(msgspec.Struct, array_like=True):
    """One `model forget`. It has each value only as the hash by which a history knows a key."""

    id: int
    hashes: dict[str, list[int]]  # by field
    # The ends of the input partitions at the time, until the service has read that far.
    unread: list[tuple[str, int, int]] = []

    @property
    def erased(self) -> Erased:
        return {field: np.array(hashes, np.int64) for field, hashes in self.hashes.items()}


class Edits(msgspec.Struct, omit_defaults=True):
    """A service's renames and erasures so far."""

    aliases: dict[str, str] = {}  # from each former name of a class to its present one
    erasures: list[Erasure] = []  # the oldest first

    def current(self, name: str) -> str:
        """Return the present name of a class."""
        return self.aliases.get(name, name)

    def rename(self, old: str, new: str) -> None:
        """Let `old`, and its own former names, stand for `new`. `new` stands for itself again.

        >>> edits = Edits()
        >>> for old, new in ["ab", "bc", "ca"]:
        ...     edits.rename(old, new)
        >>> edits.aliases
        {'b': 'a', 'c': 'a'}
        """
        aliases = {former: new if now == old else now for former, now in self.aliases.items()}
        self.aliases = aliases | {old: new}
        self.aliases.pop(new, None)

    @property
    def last_erasure(self) -> int:
        """The id of the latest erasure, or 0."""
        return self.erasures[-1].id if self.erasures else 0

    def erased_after(self, last_erasure: int) -> Erased:
        """Return the values that were erased after that erasure; for an unknown id, all."""
        found: dict[str, list[int]] = {}
        for erasure in takewhile(lambda each: each.id != last_erasure, reversed(self.erasures)):
            for field, hashes in erasure.hashes.items():
                found.setdefault(field, []).extend(hashes)
        return {field: np.array(hashes, np.int64) for field, hashes in found.items()}

    def renamed_features(self, specs: Mapping[str, Any]) -> dict[str, Any]:
        """Return a [features] table in which each `label_share` has its class's present name."""
        renamed = dict(specs)
        for name, spec in specs.items():
            if isinstance(spec, Mapping) and spec.get("derive") == "label_share":
                of = as_name(spec["of"]) or ""
                if of in self.aliases:
                    renamed[name] = {**spec, "of": self.aliases[of]}
        return renamed

    def renamed_schema(self, schema: Schema) -> Schema:
        """Return the schema with its label shares' classes under their present names."""
        specs = self.renamed_features(schema.specs)
        return schema if specs == schema.specs else Schema.parse(specs)

    def renamed_batch(self, batch: Batch) -> Batch:
        """Return the rows with every class under its present name."""
        if not self.aliases:
            return batch
        labels, classes = rename_codes(batch.labels, batch.classes, self.aliases)
        schema = self.renamed_schema(batch.schema)
        return replace(batch, schema=schema, labels=labels, classes=classes)


def are_erased(names: Sequence[str], hashes: Indices) -> Mask:
    """Mark the names that have one of these hashes."""
    return np.isin(hash_names(names), hashes)


def without_categories(batch: Batch, erased: Erased, rows: Mask | bool = True) -> Batch:
    """Return the batch with erased categories missing in these rows, and gone from its terms."""
    for column, feature in enumerate(batch.schema.categorical):
        if feature.name in erased and feature.kind == "categorical" and not feature.derivation:
            codes = batch.categories[:, column]
            found = rows & _erased_rows(codes, batch.terms[column], erased[feature.name])
            if found.any():
                categories = batch.categories.copy()
                categories[found, column] = MISSING
                batch = replace(batch, categories=categories).take(np.arange(len(batch)))
    return batch


def without_segments(segments: SegmentValues, erased: Erased, rows: Mask) -> SegmentValues:
    """Return the segments with erased values missing in these rows."""
    kept = dict(segments)
    for field in erased.keys() & segments.keys():
        codes, names = segments[field]
        found = rows & _erased_rows(codes, names, erased[field])
        kept[field] = np.where(found, np.int32(MISSING), codes), names
    return kept


def _erased_rows(codes: Codes, names: Sequence[str], hashes: Indices) -> Mask:
    return np.isin(codes, np.flatnonzero(are_erased(names, hashes)))
