"""A source's first records, out of their envelope, and the inference from them."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from stream_nb.errors import InputError, quote
from stream_nb.formats.changes import NO_OPERATION, default_warning
from stream_nb.formats.connect_losses import lost_nulls
from stream_nb.formats.envelopes import TABLE_WAIT, Change, Envelope, envelope_of, open_key
from stream_nb.formats.parsed import Parsed
from stream_nb.offline.autoconfig.infer import Inference, find_id, find_label, infer
from stream_nb.offline.autoconfig.sample import Row, thin
from stream_nb.records.fields import FieldType, FieldTypes, field_value

_WHOLE_KEY = "whole_key"  # no column's name


def find_envelope(parts: Iterable[Parsed]) -> Envelope | None:
    """The one that a tenth of the records are in. Others may be plain late labels."""
    seen = Counter(
        envelope_of(body, types)
        for part in parts
        for body, types in zip(thin(part.objects()), thin(part.types), strict=True)
        if body
    )
    if seen[None] * 10 >= seen.total() * 9:
        return None
    return "debezium" if seen["debezium"] else "connect"


@dataclass
class SourceSample:
    envelope: Envelope | None = None
    rows: list[Row] = field(default_factory=list)
    updates: list[Row] = field(default_factory=list)
    # Of a table's rows and of its updates. A file has none.
    keys: list[bytes | None] = field(default_factory=list)
    update_keys: list[bytes | None] = field(default_factory=list)
    types: dict[str, FieldType] = field(default_factory=dict)
    hides_updates: bool = False

    def add_types(self, each: Iterable[FieldTypes]) -> None:
        """The latest schema has the last word."""
        for types in {id(types): types for types in each}.values():
            self.types |= types

    def add(self, change: Change, key: bytes | None) -> None:
        self.hides_updates |= change.may_be_an_update
        # Debezium's notes on a flattened row begin so.
        row = {name: value for name, value in change.row.items() if not name.startswith("__")}
        if change.operation == "update":
            self.updates.append(row)
            self.update_keys.append(key)
        elif row:
            self.rows.append(row)
            self.keys.append(None if change.operation == "row" else key)


def infer_source(
    sample: SourceSample, label: str | None, *, require_labels: bool = True
) -> tuple[Inference, list[Row] | None]:
    """With its rows, if updates labelled them. Features are judged as each row first was."""
    rows, notes, late = sample.rows, list[str](), 0
    id = _primary_key(sample, notes)
    if sample.updates and not rows:
        raise InputError("the sample has only updates, and no row's insert or snapshot read")
    if sample.updates and (found_label := find_label(rows + sample.updates, label, notes)):
        label, id = found_label, id or find_id(rows)
        rows, late = _labelled_by_updates(sample, label, id)
    found = infer(
        rows,
        label,
        require_labels=require_labels,
        types=sample.types,
        id=id,
        lost_scales=bool(sample.envelope),
    )
    if late:
        notes.append(
            f'{late:,} labels came in updates, so [labels] joins them, with wait = "{TABLE_WAIT}".'
            " It must cover the time from a row's insert to its label"
        )
    notes += [NO_OPERATION] * sample.hides_updates
    if sample.envelope and (warning := default_warning(found.label, sample.types)):
        notes.append(warning)
    if sample.envelope and (error := lost_nulls(found.label, sample.types)):
        raise InputError(error)
    wait = TABLE_WAIT if late else None
    found = replace(found, envelope=sample.envelope, wait=wait, notes=notes + found.notes)
    return found, rows if late else None


def _primary_key(sample: SourceSample, notes: list[str]) -> str | None:
    key = next(map(open_key, filter(None, sample.keys)), None)
    if not isinstance(key, dict) or not key:
        return None
    if len(key) == 1:
        return str(*key)
    notes.append(
        f"the primary key is {quote(list(key))}, so record.id names no field, and the whole key"
        " is the id"
    )
    return _WHOLE_KEY


def _labelled_by_updates(sample: SourceSample, label: str, id: str | None) -> tuple[list[Row], int]:
    """The rows, each unlabelled one with the first label of its updates; and how many got one."""

    def identity(row: Row, key: bytes | None) -> Any:
        own = field_value(row, id) if id else None
        return key if own is None else repr(own)

    labels: dict[Any, Any] = {}
    for row, key in zip(sample.updates, sample.update_keys, strict=True):
        if (given := field_value(row, label)) is not None and (own := identity(row, key)):
            labels.setdefault(own, given)
    rows, count = [], 0
    for row, key in zip(sample.rows, sample.keys, strict=True):
        if field_value(row, label) is None and (own := identity(row, key)) in labels:
            row, count = row | {label: labels.pop(own)}, count + 1
        rows.append(row)
    return rows, count
