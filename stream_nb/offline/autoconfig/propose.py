"""Adding the records' time, and the derived features that help, to an inference."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.offline.autoconfig.candidates import find_keys, find_time, in_order, times_of
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.label import find_named
from stream_nb.offline.autoconfig.sample import Row, SampledField, thin
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.fields import field_values
from stream_nb.records.times import as_time
from stream_nb.records.values import BadValueError

MAX_RECORDS = 300_000
_DELAYS_READ = 4  # a trial reads records that span this many label delays
# A start or an end is the median time of so many records, since one may be absurdly dated.
_FIRST_RECORDS = 9
_LAST_RECORDS = 99


def propose(
    found: Inference, stream: Iterable[list[Row]], time_field: str | None, delay: Delay, now: int
) -> Inference:
    """Return `found` with the records' time field, and the derived features that help in a trial.

    `stream` has the records from the first on. It is read only if there is a time and a key.
    """
    time = find_time(found) if time_field is None else _named_time(found, time_field)
    if time is None:
        note = "no field is the records' time, so no derived feature was tried; --time names one"
        return replace(found, notes=[*found.notes, note]) if delay else found
    timed = replace(found, time=time.name)
    if time.name in found.features and len(found.features) > 1:
        assessment = replace(found.assessments[time.name], objection="the records' time")
        timed = replace(timed, assessments=found.assessments | {time.name: assessment})
    keys = find_keys(timed)
    if not keys:
        return timed if time_field or delay.by_time else found
    if not in_order(times_of(list(thin(time.values)))):
        note = f"the records are not in order of {time.name!r}, so no derived feature was tried"
        return replace(timed, notes=[*found.notes, note])

    from stream_nb.offline.autoconfig.trial import try_derived  # the model is slow to import

    return try_derived(timed, _read(stream, found.records, time, delay), time, keys, delay, now)


def _named_time(found: Inference, name: str) -> SampledField:
    """Return the field that `--time` names. Raise InputError unless it mostly holds times."""
    field = find_named(found.fields, name)
    if field is None or not field.values:
        raise InputError(f"--time: no sampled record has a time in {quote(name)}")
    if np.isnan(times_of(list(thin(field.values)))).mean() > 0.5:
        for value in field.values:
            try:
                as_time(value)
            except BadValueError as bad:
                raise InputError(f"--time: field {field.name!r} {bad}") from None
    return field


def _read(stream: Iterable[list[Row]], least: int, time: SampledField, delay: Delay) -> list[Row]:
    """Return the trial's records: `least`, or as many more as the delay needs, up to a limit."""
    rows: list[Row] = []
    start = np.median(np.nan_to_num(times_of(time.values[:_FIRST_RECORDS])))
    for part in stream:
        rows += filter(None, part)
        end = np.median(np.nan_to_num(times_of(field_values(rows[-_LAST_RECORDS:], time.name))))
        span = end - start if delay.by_time else len(rows)
        if len(rows) >= MAX_RECORDS or (len(rows) >= least and span >= _DELAYS_READ * delay.amount):
            break
    return rows[:MAX_RECORDS]
