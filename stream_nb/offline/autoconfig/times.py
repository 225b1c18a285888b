"""Finding the field that holds the records' own time, the format, and the fields of other times."""

from collections.abc import Callable
from dataclasses import replace
from itertools import filterfalse

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.autoconfig.dates import TimeFormat, read_times, shared_format, time_format_of
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.label import find_named
from stream_nb.offline.autoconfig.leaks import find_leak, suspect_leak, suspect_ranking
from stream_nb.offline.autoconfig.sample import SampledField, thin
from stream_nb.records.batch import Floats
from stream_nb.records.values import is_missing_word

_MIN_TIMED_SHARE = 0.9  # of the records
_MIN_RANK_CORRELATION = 0.9  # of the times as they come, with the same times sorted


def with_times(
    found: Inference, named: str | None, format_of: Callable[[str], str | None] = lambda name: None
) -> Inference:
    """Return `found` with the records' time and its format, and notes on unreadable times.

    Unless `--time` has `named` it, that is the first timestamp that nearly all records have and are
    in order of, either way, unlike a date of birth. `format_of` gives a field's format where the
    user knows it, or more than the sample shows. Another time that tells the label is marked as a
    leak.
    """
    if named is not None:
        found = _with_named_time(found, named, format_of)
    records = max(len(found.fields[name].rows) for name in found.features)
    formats = [found.time_format]
    for name, field in found.fields.items():
        if name == found.time or not found.assessments[name].is_time:
            continue
        written = _how_written(field, format_of)
        if written.problem:
            note = f"nothing is derived from a time that cannot be read: {written.problem}"
            found = replace(found, notes=[*found.notes, note])
        elif (
            found.time is None
            and len(field.rows) >= _MIN_TIMED_SHARE * records
            and _in_either_order(read_times(thin(field.values), written.format))
        ):
            found = replace(found, time=name)
            formats.insert(0, written.format)
        else:
            formats.append(written.format)
    found = replace(found, time_format=shared_format(formats))
    for name in other_times(found):
        gaps = _gaps(found, name)
        how = find_leak(gaps, "gaussian", found.classes) or suspect_leak(gaps, found.classes)
        if not how and found.time and np.median(gaps.values or [0]) > 0:  # so it may be set later
            how = suspect_ranking(gaps, found.classes)
        if how:
            objection = f"a time that gives the label away: {how}"
            leak = replace(found.assessments[name], objection=objection, is_time=False)
            found = found.assessing(name, leak)
    return found


def other_times(found: Inference) -> list[str]:
    """Return the fields of times beside the record's own, but none that would cost it a record."""

    def is_readable(field: SampledField) -> bool:
        given = list(filterfalse(is_missing_word, field.counts))
        return field.is_scalar and not np.isnan(read_times(given, found.time_format)).any()

    times = [name for name in found.fields if found.assessments[name].is_time]
    return [name for name in times if name != found.time and is_readable(found.fields[name])]


def in_order(times: Floats) -> bool:
    """Tell whether times rise from record to record, give or take some disorder."""
    ranks = np.unique(times[~np.isnan(times)], return_inverse=True)[1]
    if not ranks.any():  # all are the same
        return False
    return bool(np.corrcoef(ranks, np.sort(ranks))[0, 1] > _MIN_RANK_CORRELATION)


def _in_either_order(times: Floats) -> bool:
    return in_order(times) or in_order(-times)


def _gaps(found: Inference, name: str) -> SampledField:
    """Return, as a field, the milliseconds from each record's own time, if any, to another."""

    def times_in(field: SampledField) -> Floats:
        times = np.full(found.records, np.nan)
        times[field.rows] = read_times(field.values, found.time_format)
        return times

    gaps = times_in(found.fields[name]) - (times_in(found.fields[found.time]) if found.time else 0)
    rows = np.flatnonzero(~np.isnan(gaps))
    return SampledField(name, rows, gaps[rows].tolist())


def _with_named_time(
    found: Inference, named: str, format_of: Callable[[str], str | None]
) -> Inference:
    """Take the field that `--time` names. Raise InputError unless it mostly holds times."""
    field = find_named(found.fields, named)
    if field is None or not field.counts:
        raise InputError(f"--time: no sampled record has a time in {quote(named)}")
    written = _how_written(field, format_of)
    if written.problem:
        raise InputError(f"--time: {written.problem}")
    if field.name in found.features:
        assessment = replace(found.assessments[field.name], objection="the records' time")
        found = found.assessing(field.name, assessment)
    return replace(found, time=field.name, time_format=written.format)


def _how_written(field: SampledField, format_of: Callable[[str], str | None]) -> TimeFormat:
    """Return the format of a field's times, or why they cannot be read."""
    try:
        return time_format_of(field.name, field.values, format_of(field.name))
    except InputError as error:
        return TimeFormat(problem=str(error))
