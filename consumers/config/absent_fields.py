"""Warnings of fields that the config names and no record has, such as `contry` for `country`."""

from collections.abc import Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import islice
from typing import Any

import numpy as np

from stream_nb.errors import quote
from stream_nb.formats.decoder import Decoded
from stream_nb.formats.envelopes import Change, open_envelopes
from stream_nb.formats.parser import Parser, Schemas
from stream_nb.records.columns import Coded, Column
from stream_nb.records.fields import match_columns, outer_names
from stream_nb.records.messages import Messages
from stream_nb.records.wrappings import wrapped_fields, wrapping_note

from .service import Config

_PATIENCE = 1000  # records; until then a field may only be optional
_SAMPLED_RECORDS = 100  # are parsed whole, for the names of their fields
_MAX_NAMES = 2000
_MAX_DEPTH = 4  # of nested objects
_SLIP_SIMILARITY = 0.85  # a name this close to another is taken for a slip at once
_MAX_NAMED = 20  # absent fields; each takes a search for its nearest name


class AbsentFields:
    """A decoder that also notes which of the configured fields have had no value.

    It only decodes once each field has had a value, or has been warned of.
    """

    def __init__(self, config: Config, schemas: Schemas | None = None) -> None:
        self._decoder = config.decoder(schemas)
        self._parser = Parser(schemas=schemas)
        self._envelope = config.record.envelope
        self._unseen = _field_users(config)
        self._names: dict[str, None] = {}  # of the sampled records' fields
        self._wrapped: dict[str, str] = {}
        self._records = 0
        self._has_new_names = False

    def decode(self, messages: Messages) -> Decoded:
        """Decode the messages, and tick off the configured fields that have a value in them."""
        decoded = self._decoder.decode(messages)
        if self._unseen and len(decoded.batch):
            self._note(decoded)
        return decoded

    def take_warnings(self, *, ended: bool = False) -> list[str]:
        """Return new warnings of configured fields that no record has had a value for.

        Each is given once. A name that is very like an unused field's is warned of at once. Any
        other may only be optional, so it waits for many records, or until the input has `ended`.
        """
        overdue = bool(self._records) and (ended or self._records >= _PATIENCE)
        if not (self._unseen and (overdue or self._has_new_names)):
            return []
        self._has_new_names = False
        unused = [name for name in self._names if name not in self._decoder.field_names]
        warnings = []
        for field in list(self._unseen)[:_MAX_NAMED]:
            is_null = field in self._names
            if overdue or (not is_null and nearest_name(field, unused, _SLIP_SIMILARITY)):
                user = self._unseen.pop(field)
                had = "had a value for" if is_null else "had"
                warning = f"{user} reads the field {quote(field)}, which no record has {had} so far"
                nearest = None if is_null else nearest_name(field, unused)
                if nearest:
                    warning += f". The nearest is {quote(nearest)}"
                warnings.append(". ".join([warning, *self._hidden_in(field)]))
        if overdue and self._unseen:
            warnings.append(f"no record has had {len(self._unseen):,} more of the fields either")
            self._unseen = {}
        return warnings

    def _hidden_in(self, field: str) -> list[str]:
        """Say how the sampled records hide a dotted field, if they do."""
        outers = [outer for outer in outer_names(field)[1:] if outer in self._wrapped]
        return [wrapping_note(outer, self._wrapped[outer]) for outer in outers]

    def _note(self, decoded: Decoded) -> None:
        """Tick off the fields that have a value, and sample the records' names for suggestions."""
        table = decoded.messages.table
        if table is not None:
            # A replay has named the missing columns from the header. Others may be empty.
            self._names = dict.fromkeys(match_columns(list(self._unseen), list(table)))
            self._unseen = {field: self._unseen[field] for field in self._names}
        for field in [field for field in self._unseen if _has_value(decoded.column(field))]:
            del self._unseen[field]
        if self._unseen and table is None and self._records < _SAMPLED_RECORDS:
            rows = self._rows(decoded.messages.take(decoded.positions[:_SAMPLED_RECORDS]))
            names = dict.fromkeys(name for row in rows for name in _dotted_names(row, _MAX_DEPTH))
            self._names = dict.fromkeys(islice(self._names | names, _MAX_NAMES))
            self._wrapped = dict(wrapped_fields(rows[0])) or self._wrapped
            self._has_new_names = True
        self._records += len(decoded.batch)

    def _rows(self, messages: Messages) -> list[dict[str, Any]]:
        """Parse messages whole, with the fields that the decoder skips, and out of any envelope."""
        if self._envelope is None:
            return self._parser.parse(messages).objects()
        changes = open_envelopes(self._parser.parse, messages, self._envelope)
        return [change.row for change in changes if isinstance(change, Change)]


def nearest_name(name: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Find the name that was most likely meant. It may differ in case, or be nested.

    >>> [nearest_name(name, ["card.country", "Amount"]) for name in ("country", "amout", "shop")]
    ['card.country', 'Amount', None]
    """
    by_folded = {each.casefold(): each for each in names}
    by_last_part = {folded.rpartition(".")[2]: each for folded, each in by_folded.items()}
    candidates = by_last_part | by_folded
    found = get_close_matches(name.casefold(), candidates, n=1, cutoff=cutoff)
    return candidates[found[0]] if found else None


def _field_users(config: Config) -> dict[str, str]:
    """Map each field to the first part of the config that reads it, as a warning words it."""
    features = config.feature_schema.features
    users = {feature.name: "a feature" for feature in features if not feature.derivation}
    for name, derivation in config.feature_schema.of_history.items():
        for field in filter(None, (*derivation.key_fields, derivation.value_field)):
            option = "by" if field in derivation.by else "of"
            users.setdefault(field, f"`{option}` of feature {quote(name)}")
    for field in config.feature_schema.time_fields:
        users.setdefault(field, "a feature that is derived from its time")
    for role in ("time", "weight"):
        field = getattr(config.record, role)
        if field:
            users.setdefault(field, f"record.{role}")
    for field in config.goal.segments:
        users.setdefault(field, "goal.segments")
    return users


def _has_value(column: Column) -> bool:
    """Tell whether any row of the column is neither null nor NaN."""
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return not np.isnan(column).all()
    values = column.values if isinstance(column, Coded) else column
    return any(value is not None for value in values)


def _dotted_names(row: Mapping[str, Any], depth: int) -> Iterator[str]:
    """Yield a record's field names, nested ones as `outer.inner`, down to `depth` levels."""
    for key, value in row.items():
        yield key
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{inner}" for inner in _dotted_names(value, depth - 1))
