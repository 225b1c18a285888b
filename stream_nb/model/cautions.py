"""Warnings about a Python caller's input that is valid, and yet would give a useless model."""

from collections.abc import Collection, Mapping, Sequence
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from stream_nb.errors import quote
from stream_nb.records.batch import Batch
from stream_nb.records.fields import ABSENT, find_field, outer_names
from stream_nb.records.sortedness import looks_sorted

_PATIENCE = 100  # rows, within which even an optional field is likely to turn up
_NAMES_SHOWN = 10
_LOOKALIKE = 0.75  # the similarity, by difflib, from which a key may be a misspelt field


class ExpectedFields:
    """A check for fields that the caller's rows never have, as when a name is misspelt.

    A missing value is valid, so nothing else would tell. There is at most one warning for rows with
    none of the fields, and one for rows with only some.
    """

    def __init__(self, fields: Sequence[str]) -> None:
        self._fields = list(fields)
        self._keys = {key for name in fields for key in outer_names(name)}
        self._unseen = list(fields)
        self._rows = 0
        self._warns_of_none = bool(fields)

    def check_row(self, x: Mapping[str, Any]) -> str | None:
        """Note which fields a row has, and return a warning's text if one is due, else None.

        A field may be optional, so its absence counts only after many rows, or at once if the first
        row has a key that is spelled much like it.
        """
        if not x:
            return None
        if self._keys.isdisjoint(x):
            return self._none_of_them(x)
        if not self._unseen:
            return None
        self._unseen = [name for name in self._unseen if find_field(x, name) is ABSENT]
        self._rows += 1
        suspect = self._rows >= _PATIENCE or (self._rows == 1 and self._has_lookalike(x))
        return self._not_all_of_them(x) if suspect else None

    def check_frame(self, columns: Collection[str], rows: int) -> str | None:
        """Note which fields a frame has, and return a warning's text if one is due, else None.

        A field's absence counts after many rows, or at once if some column is read by no feature.
        """
        if not rows:
            return None
        if self._keys.isdisjoint(columns):
            return self._none_of_them(columns)
        present = set(columns)
        self._unseen = [name for name in self._unseen if present.isdisjoint(outer_names(name))]
        self._rows += rows
        suspect = self._rows >= _PATIENCE or not present <= self._keys
        return self._not_all_of_them(columns) if suspect else None

    def _has_lookalike(self, keys: Collection[str]) -> bool:
        """Return whether a key that no feature reads is spelled much like a field not yet seen."""
        unread = [key.casefold() for key in keys if key not in self._keys]
        return any(
            get_close_matches(name.casefold(), unread, n=1, cutoff=_LOOKALIKE)
            for name in self._unseen[:_NAMES_SHOWN]
        )

    def _none_of_them(self, keys: Collection[str]) -> str | None:
        """Return the warning for input with none of the fields, the first time only."""
        if not self._warns_of_none:
            return None
        self._warns_of_none = False
        return (
            f"the input has none of the model's features, so it gives no evidence."
            f" {self._contrast(keys)} Check the names; a multinomial feature takes its text"
            " as it is, with no BagOfWords before it"
        )

    def _not_all_of_them(self, keys: Collection[str]) -> str | None:
        """Return the warning that names the fields never seen, if any, and stop watching them."""
        unseen = self._unseen
        self._unseen = []
        if not unseen:
            return None
        return f"no row so far has had {_listed(unseen)}. {self._contrast(keys)} Check the names"

    def _contrast(self, keys: Collection[str]) -> str:
        """Return the sentences that list the expected fields beside the keys seen."""
        return f"Features expected: {_listed(self._fields)}. Keys seen: {_listed(keys)}."


def sorted_by_label(batch: Batch) -> str | None:
    """Return a warning's text if the batch's rows look sorted by label, else None.

    Adaptive mode takes the order for time, so it would mostly predict the last class.
    """
    labels = batch.labels[batch.labelled & (batch.weights > 0)]
    changes = int(np.count_nonzero(np.diff(labels)))
    if not looks_sorted(np.bincount(labels), changes):
        return None
    return (
        f"the rows look sorted by label: {len(labels):,} of them lie in {changes + 1:,} runs of one"
        " class. Adaptive mode takes their order for time, and will mostly predict the last class."
        ' Shuffle them, or use mode="classic"'
    )


def _listed(names: Collection[str]) -> str:
    """Return the first few names, quoted for a message, with a count of the rest."""
    shown = ", ".join(map(quote, islice(names, _NAMES_SHOWN))) or "none"
    left_out = len(names) - _NAMES_SHOWN
    return f"{shown} and {left_out:,} more" if left_out > 0 else shown
