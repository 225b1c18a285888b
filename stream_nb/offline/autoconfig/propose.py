"""Adding the records' time, and the derived features that help, to an inference."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.autoconfig.candidates import find_keys, in_order, possible_times
from stream_nb.offline.autoconfig.dates import read_times, time_format_of
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.label import find_named
from stream_nb.offline.autoconfig.sample import Row, SampledField, thin
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.fields import field_values

MAX_RECORDS = 300_000
_DELAYS_READ = 4  # a trial reads records that span this many label delays
# A start or an end is the median time of so many records, since one may be absurdly dated.
_FIRST_RECORDS = 9
_LAST_RECORDS = 99


def propose(
    found: Inference,
    stream: Iterable[list[Row]],
    time_field: str | None,
    delay: Delay,
    now: int,
    format_of: Callable[[str], str | None] | None = None,
) -> Inference:
    """Return `found` with the records' time field, and the derived features that help in a trial.

    `stream` has the records from the first on. It is read only if there is a time and a key.
    `format_of` gives a field's time format where the user knows it, or more than the sample shows.
    """
    timed = _with_time(found, time_field, format_of)
    if timed.time is None:
        note = "no field is the records' time, so no derived feature was tried; --time names one"
        return replace(timed, notes=[*timed.notes, note]) if delay else timed
    time = found.fields[timed.time]
    if time.name in found.features and len(found.features) > 1:
        assessment = replace(found.assessments[time.name], objection="the records' time")
        timed = replace(timed, assessments=found.assessments | {time.name: assessment})
    keys = find_keys(timed)
    if not keys:
        return timed if time_field or delay.by_time else found
    if not in_order(read_times(thin(time.values), timed.time_format)):
        note = f"the records are not in order of {time.name!r}, so no derived feature was tried"
        return replace(timed, notes=[*found.notes, note])

    from stream_nb.offline.autoconfig.trial import try_derived  # the model is slow to import

    return try_derived(timed, _read(stream, timed, time, delay), time, keys, delay, now)


def _with_time(
    found: Inference, named: str | None, format_of: Callable[[str], str | None] | None
) -> Inference:
    """Return `found` with the records' time and its format, or with why a timestamp is unusable.

    Unless `--time` has `named` it, that is the first that the records are in order of, unlike a
    date of birth.
    """
    notes = []
    for field in possible_times(found) if named is None else [_named_time(found, named)]:
        try:
            given = format_of(field.name) if format_of else None
            time_format, problem, _ = time_format_of(field.name, field.values, given)
        except InputError as error:
            problem = str(error)
        if problem and named:
            raise InputError(f"--time: {problem}")
        if problem:
            notes.append(f"nothing is derived from a time that cannot be read: {problem}")
        elif named or in_order(read_times(thin(field.values), time_format)):
            return replace(found, time=field.name, time_format=time_format)
    return replace(found, notes=[*found.notes, *notes]) if notes else found


def _named_time(found: Inference, name: str) -> SampledField:
    """Return the field that `--time` names. Raise InputError if no record has it."""
    field = find_named(found.fields, name)
    if field is None or not field.values:
        raise InputError(f"--time: no sampled record has a time in {quote(name)}")
    return field


def _read(
    stream: Iterable[list[Row]], found: Inference, time: SampledField, delay: Delay
) -> list[Row]:
    """Return the trial's records: the sample's, or more if the delay needs them, up to a limit."""
    rows: list[Row] = []
    times_of = partial(read_times, time_format=found.time_format)
    start = np.median(np.nan_to_num(times_of(time.values[:_FIRST_RECORDS])))
    for part in stream:
        rows += filter(None, part)
        end = np.median(np.nan_to_num(times_of(field_values(rows[-_LAST_RECORDS:], time.name))))
        span = end - start if delay.by_time else len(rows)
        if len(rows) >= MAX_RECORDS or (
            len(rows) >= found.records and span >= _DELAYS_READ * delay.amount
        ):
            break
    return rows[:MAX_RECORDS]
