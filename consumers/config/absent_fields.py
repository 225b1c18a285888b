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
from stream_nb.records.fields import match_columns
from stream_nb.records.messages import Messages

from .service import Config

_PATIENCE = 1000  # records; until then a field may only be optional
_SAMPLED_RECORDS = 100  # are parsed whole, for the names of their fields
_MAX_NAMES = 2000
_MAX_DEPTH = 4
_MAX_NAMED = 20  # absent fields; each takes a search for its nearest name


class AbsentFields:
    """A decoder that also notes which of the configured fields have had no value.

    It only decodes once each field has had a value, or has been warned of.
    """

    def __init__(self, config: Config, schemas: Schemas | None = None) -> None:
        self._decoder = config.decoder(schemas)
        self._parser = Parser(schemas=schemas)
        self._envelope = config.record.envelope
        self._awaited = _readers(config)
        self._names: dict[str, None] = {}  # of the sampled records' fields
        self._records = 0
        self._unsearched = False  # whether there are new names

    def decode(self, messages: Messages) -> Decoded:
        decoded = self._decoder.decode(messages)
        if self._awaited and len(decoded.batch):
            self._note(decoded)
        return decoded

    def take_warnings(self, *, ended: bool = False) -> list[str]:
        """Each is given once: early for a plain slip, else after many records or at the end."""
        overdue = bool(self._records) and (ended or self._records >= _PATIENCE)
        if not (self._awaited and (overdue or self._unsearched)):
            return []
        self._unsearched = False
        unread = [name for name in self._names if name not in self._decoder.field_names]
        warnings = []
        for field in list(self._awaited)[:_MAX_NAMED]:
            is_null = field in self._names
            if overdue or (not is_null and nearest_name(field, unread, cutoff=0.85)):
                warning = (
                    f"{self._awaited.pop(field)} reads the field {quote(field)}, which no record"
                    f" has had{' a value for' * is_null} so far"
                )
                nearest = None if is_null else nearest_name(field, unread)
                warnings.append(warning + (f". The nearest is {quote(nearest)}" if nearest else ""))
        if overdue and self._awaited:
            warnings.append(f"no record has had {len(self._awaited):,} more of the fields either")
            self._awaited = {}
        return warnings

    def _note(self, decoded: Decoded) -> None:
        if (table := decoded.messages.table) is not None:
            # A replay has named the missing columns from the header. Others may be empty.
            self._names = dict.fromkeys(match_columns(list(self._awaited), list(table)))
            self._awaited = {field: self._awaited[field] for field in self._names}
        for field in [field for field in self._awaited if _has_value(decoded.column(field))]:
            del self._awaited[field]
        if self._awaited and table is None and self._records < _SAMPLED_RECORDS:
            rows = self._rows(decoded.messages.take(decoded.positions[:_SAMPLED_RECORDS]))
            names = dict.fromkeys(name for row in rows for name in _dotted_names(row, _MAX_DEPTH))
            self._names = dict.fromkeys(islice(self._names | names, _MAX_NAMES))
            self._unsearched = True
        self._records += len(decoded.batch)

    def _rows(self, messages: Messages) -> list[dict[str, Any]]:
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


def _readers(config: Config) -> dict[str, str]:
    """For each field, the first part of the config that reads it."""
    features = config.feature_schema.features
    readers = {feature.name: "a feature" for feature in features if not feature.derivation}
    for name, derivation in config.feature_schema.of_history.items():
        for field in filter(None, (*derivation.key_fields, derivation.value_field)):
            option = "by" if field in derivation.by else "of"
            readers.setdefault(field, f"`{option}` of feature {quote(name)}")
    for role in ("time", "weight"):
        if field := getattr(config.record, role):
            readers.setdefault(field, f"record.{role}")
    for field in config.goal.segments:
        readers.setdefault(field, "goal.segments")
    return readers


def _has_value(column: Column) -> bool:
    if isinstance(column, np.ndarray) and column.dtype.kind == "f":
        return not np.isnan(column).all()
    values = column.values if isinstance(column, Coded) else column
    return any(value is not None for value in values)


def _dotted_names(row: Mapping[str, Any], depth: int) -> Iterator[str]:
    for key, value in row.items():
        yield key
        if isinstance(value, dict) and depth > 1:
            yield from (f"{key}.{inner}" for inner in _dotted_names(value, depth - 1))
