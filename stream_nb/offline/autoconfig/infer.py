"""Inferring the label, the id and the features from a sample of records."""

import dataclasses
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.formats.connect_types import LOST_SCALE, may_be_decimal
from stream_nb.formats.envelopes import Envelope
from stream_nb.offline.autoconfig.kinds import (
    ENOUGH_ROWS,
    Assessment,
    as_row_number,
    assess,
    is_only_true,
    named_as_id,
)
from stream_nb.offline.autoconfig.label import (
    RowClasses,
    find_named,
    guess_label,
    join_late_labels,
    read_classes,
    why_not_a_label,
)
from stream_nb.offline.autoconfig.leaks import (
    RANGES_APART,
    find_leak,
    suspect_leak,
    suspect_ranking,
)
from stream_nb.offline.autoconfig.sample import Row, SampledField, split_fields, thin
from stream_nb.offline.backtest.doubtful_labels import doubtful_labels
from stream_nb.records.batch import Mask
from stream_nb.records.fields import NO_TYPES, FieldType, FieldTypes

NO_ID = "no_id"  # for `record.id`, where its default would name a field that is no id
_MIN_DISTINCT_IDS = 0.99  # as a share of the records, since a few may have been sent twice
_MOST_SUSPECT_NUMBERS = 2
_REASONS_SHOWN = 5
_FIELDS_SHOWN = 30
# A field is no feature if it has both fewer values than this, and a smaller share of the records.
_MIN_FILLED = 5
_MIN_FILLED_SHARE = 0.05


@dataclass(frozen=True)
class Inference:
    """All that was inferred from a sample, from which `init` writes a config."""

    label: str
    id: str | None
    assessments: dict[str, Assessment]  # for every field but the label, in the source's order
    unreachable: dict[str, str]  # fields that no feature could name, and why
    notes: list[str]
    records: int
    classes: RowClasses
    fields: dict[str, SampledField]  # those of `assessments`
    has_late_labels: bool  # whether some come alone with an id
    time: str | None = None
    time_format: str | None = None
    envelope: Envelope | None = None
    wait: str | None = None  # for [labels]
    text_options: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    # Each derived feature's options, and what it means.
    derived: dict[str, tuple[dict[str, Any], str]] = dataclasses.field(default_factory=dict)

    @property
    def features(self) -> dict[str, str]:
        """The kind of each field that is worth learning from."""
        return {name: v.kind for name, v in self.assessments.items() if v.objection is None}

    @property
    def derivable(self) -> dict[str, str]:
        """The same without the likely leaks, whose removal must leave no trace in the config."""
        return {n: kind for n, kind in self.features.items() if not self.assessments[n].is_suspect}

    @property
    def left_out(self) -> dict[str, str]:
        """The reason why each other field is no feature."""
        objections = {name: a.objection for name, a in self.assessments.items() if a.objection}
        return objections | self.unreachable

    def assessing(self, name: str, assessment: Assessment) -> "Inference":
        """Return the inference with a field read otherwise, unless that leaves no feature."""
        changed = replace(self, assessments=self.assessments | {name: assessment})
        return changed if changed.features else self


def infer(
    rows: list[Row],
    label: str | None,
    *,
    require_labels: bool = True,
    types: FieldTypes = NO_TYPES,
    id: str | None = None,
    lost_scales: bool = False,
) -> Inference:
    """Choose the label, the id and each field's kind from sampled rows, and leave out leaks.

    Raises InputError when there is no feature, or no label and one is required.
    `types` are what a schema declares, and `id` is the id's field if that is known. With
    `lost_scales`, a field without a type may hold Kafka Connect's decimals.

    >>> rows = [{"Id": n, "size": n % 7 / 2, "Class": "ab"[n % 2]} for n in range(50)]
    >>> found = infer(rows, None)
    >>> found.label, found.id, found.features
    ('Class', 'Id', {'size': 'gaussian'})
    """
    if not rows:
        raise InputError("there are no records to infer a config from; none is a JSON object")
    fields, unreachable = split_fields(rows)
    notes: list[str] = []
    target = _choose_label(rows, fields, label, notes)
    if not target.values:
        missing = _no_labels(target, fields, label)
        if require_labels:
            raise InputError(missing)
        notes.append(f"{missing}. Nothing is learned until records carry {target.name!r}")
    fields.pop(target.name, None)
    unreachable.pop(target.name, None)
    fields = {name: field.without_missing_words() for name, field in fields.items()}

    classes = read_classes(target, len(rows))
    if len(classes.names) == 1:
        notes.append(_why_one_class(classes))
    labelled = classes.of_row >= 0
    sizes = np.bincount(classes.of_row[labelled], minlength=len(classes.names)).tolist()
    notes += doubtful_labels(dict(zip(classes.names, sizes, strict=True)))
    late_id = None
    if fields and (late := join_late_labels(fields, classes)):
        ids, classes = late
        late_id = ids.name
        fields[late_id] = ids
        notes.append(
            "some labels come alone with an id. They are rejected unless a config has a [labels]"
            ' section, such as wait = "1d"'
        )

    # A label that comes alone is no record, so it does not count as a field's absence.
    others = [field.rows for name, field in fields.items() if name != late_id]
    records = len(np.unique(np.concatenate(others))) if late_id and others else len(rows)
    assessments = {
        name: _assess(field, labelled, records, types.get(name)) for name, field in fields.items()
    }
    # Only a table's first column has no name, as when pandas or R saves its index.
    if "column_1" in fields and "column_2" not in rows[0] and fields["column_1"].values:
        assessments["column_1"] = as_row_number(fields["column_1"]) or assessments["column_1"]
    if lost_scales:
        _leave_out_decimals([f for f in fields.values() if f.name not in types], assessments, notes)
    id_field = id or late_id or _choose_id(fields, assessments, len(rows))
    if id_field in assessments and not assessments[id_field].is_id:
        assessments[id_field] = replace(assessments[id_field], objection="the record's id")
    if id_field is None and any(row.get("id") not in (None, "") for row in thin(rows)):
        id_field = NO_ID
        notes.append("'id' does not identify a record, so record.id names a field that is absent")
    _leave_out_leaks(fields, assessments, classes, notes)
    notes += _stray_warnings(assessments)
    found = Inference(
        target.name,
        id_field,
        assessments,
        unreachable,
        notes,
        len(rows),
        classes,
        fields,
        bool(late_id),
    )
    if not found.features:
        shown = list(found.left_out.items())[:_REASONS_SHOWN]
        reasons = "".join(f"; {quote(name)}: {why}" for name, why in shown)
        raise InputError(
            f"no field is usable as a feature beside the label {quote(target.name)}{reasons}."
            " Name the features in a config"
        )
    return found


def _why_one_class(classes: RowClasses) -> str:
    """Return the note on a sample that has a single class, with its likeliest cause."""
    note = f"every label in the sample is {quote(classes.names[0])}"
    if (classes.of_row >= 0).all():
        return f"{note}; is it sorted?"
    return (
        f"{note}, and {(classes.of_row < 0).sum():,} records have none. If those are of another"
        ' class, fill it in, or name it under [labels], as in otherwise = "ok"'
    )


def _stray_warnings(assessments: dict[str, Assessment]) -> list[str]:
    """Warn of each feature with values that its kind cannot read, since they cost their records."""
    return [
        f"{name!r} is {assessment.kind}, so {assessment.strays:,} of the sample's records"
        " will be rejected for its value. Make those values null, or leave the field out"
        for name, assessment in assessments.items()
        if assessment.strays and assessment.objection is None
    ]


def find_label(rows: list[Row], wanted: str | None, notes: list[str]) -> str | None:
    """Return the name of the label's field, or None if none of the rows has a label."""
    field = _choose_label(rows, split_fields(rows)[0], wanted, notes)
    return field.name if field.values else None


def find_id(rows: list[Row]) -> str | None:
    """Return the name of the field that identifies each row, if one does."""
    fields = split_fields(rows)[0]
    return _choose_id(fields, {name: assess(field) for name, field in fields.items()}, len(rows))


def _choose_label(
    rows: list[Row], fields: dict[str, SampledField], wanted: str | None, notes: list[str]
) -> SampledField:
    """Return the field that the user named as the label, or else the likeliest one.

    It has no values if the sample lacks it. One that cannot hold classes raises InputError.
    """
    if wanted is not None:
        field = find_named(fields, wanted)
        if field is None and not (wanted.strip() and wanted.strip().isprintable()):
            raise InputError(f"--label needs the name of a field, not {quote(wanted)}")
    else:
        is_table = all(row.keys() == rows[0].keys() for row in thin(rows))
        is_table &= list(fields) == list(rows[0])
        field, ground = guess_label(fields, len(rows), is_table) or (None, "")
        if field and field.values:
            notes.append(f"took {field.name!r} as the label {ground}; --label names another")
    if field is None:
        return SampledField((wanted or "label").strip(), np.arange(0), [])
    if problem := why_not_a_label(field):
        raise InputError(f"{field.name!r} cannot be the label: {problem}. --label names another")
    return field


def _no_labels(target: SampledField, fields: dict[str, SampledField], wanted: str | None) -> str:
    """Return the message for a sample without labels, which says what the user could do."""
    if target.name in fields:
        return f"the label {target.name!r} is missing in every sampled record"
    names = ", ".join(map(quote, list(fields)[:_FIELDS_SHOWN]))
    if len(fields) > _FIELDS_SHOWN:
        names += ", ..."
    if wanted is None:
        return f"no field looks like a label. Name it with --label; the fields are {names}"
    return f"no sampled record has the label {wanted!r}; the fields are {names}"


def _assess(
    field: SampledField, labelled: Mask, records: int, declared: FieldType | None
) -> Assessment:
    """Assess a field by its values, and then by which records have it.

    One that only labelled records have is left out. For others, the missing share is noted.
    """
    assessment = assess(field, declared)
    if is_only_true(field) and records - len(field.rows) >= _MIN_FILLED:
        assessment = Assessment("bernoulli", "a flag that is true or absent")
    enough = min(len(field.rows), (~labelled).sum()) >= ENOUGH_ROWS
    only_labelled = enough and len(field.rows) == labelled.sum() and labelled[field.rows].all()
    if only_labelled and (assessment.is_time or not assessment.objection):
        objection = "only labelled records have it, so it is not there when a prediction is needed"
        return replace(assessment, objection=objection, is_time=False)
    if assessment.objection:
        return assessment
    if len(field.rows) < min(_MIN_FILLED, _MIN_FILLED_SHARE * len(labelled)):
        objection = f"filled in only {len(field.rows)} of {len(labelled):,} sampled records"
        return replace(assessment, objection=objection)
    if missing := 1 - len(field.rows) / len(labelled):
        share = f"{missing:.0%}" if 0.01 <= missing <= 0.99 else f"{missing:.3%}"
        return replace(assessment, seen=f"{assessment.seen}; missing in {share}")
    return assessment


def _choose_id(
    fields: dict[str, SampledField], assessments: dict[str, Assessment], size: int
) -> str | None:
    """Return the field named "id", or else the most distinct id that half of the records have."""
    unique = [field for field in fields.values() if _tells_records_apart(field)]
    for field in unique:
        if field.name.strip().casefold() == "id":
            return field.name
    ids = [
        field for field in unique if assessments[field.name].is_id and len(field.rows) * 2 >= size
    ]
    best = max(ids, key=lambda field: (len(field.counts), named_as_id(field)), default=None)
    return best.name if best else None


def _tells_records_apart(field: SampledField) -> bool:
    """Tell whether a field's values hardly repeat, since the join learns an id only once."""
    if not (field.values and field.is_scalar):
        return False
    # A late label repeats its record's id.
    twice_at_most = named_as_id(field) and max(field.counts.values()) <= 2
    return twice_at_most or len(field.counts) >= _MIN_DISTINCT_IDS * len(field.values)


def _leave_out_decimals(
    fields: list[SampledField], assessments: dict[str, Assessment], notes: list[str]
) -> None:
    """Leave out the fields that look like Kafka Connect's Base64 decimals, and add a note.

    Without its schema a decimal's scale is unknown, so its value cannot be read.
    """
    names = [
        field.name
        for field in fields
        if all(map(may_be_decimal, thin(field.values)))
        and any("=" in v for v in thin(field.values))
    ]
    for name in names:
        assessments[name] = Assessment("gaussian", "Base64", "a decimal without its scale")
    if names:
        notes.append(f"{quote(names)} cannot be read: {LOST_SCALE}")


def _leave_out_leaks(
    fields: dict[str, SampledField],
    assessments: dict[str, Assessment],
    classes: RowClasses,
    notes: list[str],
) -> None:
    """Leave out the fields that give the label away, and warn of those that nearly do.

    A model would score perfectly on such a leak, and fail in service. Leaks are kept, with a
    warning, if no other feature would be left or if the classes are just easy to tell apart.
    """
    kept = [name for name, assessment in assessments.items() if assessment.objection is None]
    leaks = {n: how for n in kept if (how := find_leak(fields[n], assessments[n].kind, classes))}
    apart = [name for name, how in leaks.items() if how == RANGES_APART]
    others = len(kept) - len(leaks)
    spared: list[str] = []
    if others == 0:
        spared = apart or kept
    elif len(apart) >= max(others, 2):  # more likely easy classes than so many leaks
        spared = apart
    if spared:
        notes.append(
            f"each of {quote(spared)} alone tells the label in every sampled record. Check that"
            " it is known before the label is"
        )
    rest = [name for name in kept if name not in leaks]
    for name, how in _suspects([fields[name] for name in rest], classes).items():
        notes.append(
            f"{name!r} is a likely leak: {how}. Leave it out, unless it is known before the"
            " label is"
        )
        seen = f"a likely leak; {assessments[name].seen}"
        assessments[name] = replace(assessments[name], seen=seen, is_suspect=True)
    for name in leaks.keys() - spared:
        assessments[name] = replace(
            assessments[name], objection=f"gives the label away: {leaks[name]}"
        )


def _suspects(fields: list[SampledField], classes: RowClasses) -> dict[str, str]:
    """Return how each likely leak shows. If many numbers rank the classes, those are just easy."""
    ranking = {field.name: how for field in fields if (how := suspect_ranking(field, classes))}
    others = {field.name: how for field in fields if (how := suspect_leak(field, classes))}
    return (ranking if len(ranking) <= _MOST_SUSPECT_NUMBERS else {}) | others
