"""Inferring a config from a source's first records, which may be a table's change events."""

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
from stream_nb.records.wrappings import with_wrapping, wrapped_fields, wrapping_note

_WHOLE_KEY = "whole_key"  # no column's name


def find_envelope(parts: Iterable[Parsed]) -> Envelope | None:
    """Return the envelope, Debezium's or Connect's, if more than a tenth of the records are in one.

    So few suffice because the others may be plain late labels.
    """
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
    """A source's first rows, out of their envelope, with a table's updates kept apart."""

    envelope: Envelope | None = None
    rows: list[Row] = field(default_factory=list)
    updates: list[Row] = field(default_factory=list)
    # Of a table's rows and of its updates. A file has none.
    keys: list[bytes | None] = field(default_factory=list)
    update_keys: list[bytes | None] = field(default_factory=list)
    types: dict[str, FieldType] = field(default_factory=dict)
    hides_updates: bool = False

    def add_types(self, each: Iterable[FieldTypes]) -> None:
        """Note the field types that schemas declare. The latest schema has the last word."""
        for types in {id(types): types for types in each}.values():
            self.types |= types

    def add(self, change: Change, key: bytes | None) -> None:
        """Keep a change event's row and its Kafka key, as a new row or as an update."""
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
    """Infer a config from the sample, giving rows the labels that came in later updates.

    Also returns those labelled rows, if there were any. Features are assessed as each row first
    was, since that is all that a prediction will see.
    """
    rows = sample.rows
    notes: list[str] = []
    late = 0  # labels that came in updates
    id = _primary_key(sample, notes)
    if sample.updates and not rows:
        raise InputError("the sample has only updates, and no row's insert or snapshot read")
    found_label = find_label(rows + sample.updates, label, notes) if sample.updates else None
    if found_label:
        label = found_label
        id = id or find_id(rows)
        rows, late = _labelled_by_updates(sample, label, id)
    try:
        found = infer(
            rows,
            label,
            require_labels=require_labels,
            types=sample.types,
            id=id,
            lost_scales=bool(sample.envelope),
        )
    except InputError as refusal:
        raise InputError(with_wrapping(str(refusal), rows[0] if rows else {})) from None
    wrapped = wrapped_fields(rows[0])
    notes += [wrapping_note(name, how) for name, how in wrapped if name in found.unreachable]
    if late:
        notes.append(
            f'{late:,} labels came in updates, so [labels] joins them, with wait = "{TABLE_WAIT}".'
            " It must cover the time from a row's insert to its label"
        )
    if sample.hides_updates:
        notes.append(NO_OPERATION)
    if sample.envelope:
        if warning := default_warning(found.label, sample.types):
            notes.append(warning)
        if error := lost_nulls(found.label, sample.types):
            raise InputError(error)
    wait = TABLE_WAIT if late else None
    found = replace(found, envelope=sample.envelope, wait=wait, notes=notes + found.notes)
    return found, rows if late else None


def _primary_key(sample: SourceSample, notes: list[str]) -> str | None:
    """Return the column that a table's Kafka keys hold, to serve as the id.

    For a key of several columns, return a name that no column has, so that the whole key is the id.
    """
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
    """Give each unlabelled row the first label among its updates. Also return how many got one."""

    def identity(row: Row, key: bytes | None) -> Any:
        own = field_value(row, id) if id else None
        return key if own is None else repr(own)

    labels: dict[Any, Any] = {}
    for row, key in zip(sample.updates, sample.update_keys, strict=True):
        given = field_value(row, label)
        own = identity(row, key)
        if given is not None and own:
            labels.setdefault(own, given)
    rows = []
    count = 0
    for row, key in zip(sample.rows, sample.keys, strict=True):
        own = identity(row, key)
        if field_value(row, label) is None and own in labels:
            row = row | {label: labels.pop(own)}
            count += 1
        rows.append(row)
    return rows, count
