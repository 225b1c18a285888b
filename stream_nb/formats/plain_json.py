"""A shortcut for the usual batch: short, flat JSON objects whose numbers are numbers."""

import math
import re
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

import msgspec
import numpy as np

from stream_nb.records.columns import Column

# The shortcut skips unnamed fields unread. Up to this size, none is too deep or too long.
_MAX_BYTES = 1800


class PlainJson:
    def __init__(self, names: Sequence[str], numeric: set[str]) -> None:
        self._numeric = numeric
        self._attributes = {name: f"f{index}" for index, name in enumerate(dict.fromkeys(names))}
        self._decode = None
        if not any(re.search(r'[."\\\x00-\x1f]', name) for name in names):
            fields: list[Any] = [
                (attribute, float | None, math.nan) if name in numeric else (attribute, Any, None)
                for name, attribute in self._attributes.items()
            ]
            spellings = {attribute: name for name, attribute in self._attributes.items()}
            row = msgspec.defstruct("Row", fields, rename=spellings, gc=False)
            self._decode = msgspec.json.Decoder(row).decode

    def columns(self, messages: Sequence[Any]) -> Callable[[str], Column] | None:
        """Each field's values by its name; None unless every message is of the usual sort."""
        try:
            if self._decode is None or max(map(len, messages)) > _MAX_BYTES:
                return None
            rows = list(map(self._decode, messages))
            b"".join(messages).decode()
        except (TypeError, ValueError, RecursionError):
            return None

        def column(name: str) -> Column:
            values = map(attrgetter(self._attributes[name]), rows)
            return (
                np.fromiter(values, np.float64, len(rows))
                if name in self._numeric
                else list(values)
            )

        return column
