"""Completing an inference for `init`: the features that do best in a trial, and [labels]."""

import math
from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from stream_nb.formats.envelopes import TABLE_WAIT
from stream_nb.offline.autoconfig.dates import read_times
from stream_nb.offline.autoconfig.infer import NO_ID, Inference
from stream_nb.offline.autoconfig.integers import with_likeliest_readings
from stream_nb.offline.autoconfig.sample import Row, thin
from stream_nb.offline.autoconfig.text_trial import text_options
from stream_nb.offline.autoconfig.times import in_order, other_times
from stream_nb.offline.autoconfig.trial import Trial
from stream_nb.offline.autoconfig.trial_records import MIN_LABELS, TrialRecords
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.batch import Floats
from stream_nb.records.fields import field_values
from stream_nb.records.times import parse_duration

MAX_RECORDS = 300_000
MAX_TEXTS = 4
_DELAYS_READ = 4  # a trial reads this many times the records that come within one label delay
_NEIGHBOURS = 99  # a record's time is the median of so many, since one may be absurdly dated


def propose(
    found: Inference,
    stream: Iterable[list[Row]],
    delay: Delay,
    now: int,
    progress: Callable[[str], None] = lambda step: None,
    *,
    may_sort: bool = False,
) -> Inference:
    """Return `found` with the features that do best in a trial, and with a wait for late labels.

    `stream` has the records from the first on. `progress` is told of each step as it begins.
    A file `may_sort`, unlike a topic, which a worker has to read as it is.
    """
    times = np.empty(0)
    if found.time:
        times = read_times(thin(found.fields[found.time].values), found.time_format)
    notes = list(found.notes)
    sorting = may_sort and not in_order(times) and in_order(np.sort(times))
    if sorting:
        times = np.sort(times)
        notes.append(
            f"the records are not in order of {found.time!r}, so they were sorted to try features."
            " Give `replay` --sort, and sort the file before you `send` it"
        )
    ordered = in_order(times)
    if found.time and not ordered:
        notes.append(f"the records are not in order of {found.time!r}, so no history was tried")
    elif delay and not ordered:
        notes.append(
            "the records are in order of no time, so no history was tried; --time names theirs"
        )
    if delay:
        found = replace(found, wait=_wait(delay, times, found.records) or found.wait or TABLE_WAIT)
        if found.id in (None, NO_ID) and not found.envelope:
            notes.append(
                "a late label finds its record by an id, and no field is one. For `serve`, give"
                " the records an id in record.id, or in their Kafka keys"
            )
    delay = delay if ordered else Delay()
    progress("reading records to try features on")
    records = TrialRecords(found, _read(stream, found, delay), delay, now, sorting=sorting)
    if delay and not records.judges_shares:
        notes.append(
            f"the {len(records):,} records read are fewer than come in three label delays of"
            f" {delay.text}, so they cannot judge a label_share, and none was tried"
        )
    if found.time and not records.targets.size:
        why = f"that needs two classes with {MIN_LABELS} labels each to score"
        notes.append(f"the {len(records):,} records read cannot judge derived features: {why}")
    found = replace(found, notes=notes)
    if records.targets.size:
        found = Trial(found, records, progress).run(other_times(found), with_history=ordered)
    else:
        found = with_likeliest_readings(found)
    options = {}
    texts = [name for name, kind in found.features.items() if kind == "multinomial"]
    for name in texts[:MAX_TEXTS]:
        progress(f"trying word pairs and runs of letters for {name}")
        options[name] = text_options(records.column(name), records.labels)
    return replace(found, text_options=options)


def _wait(delay: Delay, times: Floats, records: int) -> str | None:
    """Return a duration of at least twice the delay, or None if records have no pace to go by."""
    seconds = delay.amount / 1000
    if not delay.by_time:
        if not in_order(times):
            return None
        # The middle half, since a time at either end may be absurd.
        seconds *= 2 * np.ptp(np.nanquantile(times, [0.25, 0.75])) / records
    unit = next((unit for unit in "dh" if parse_duration(f"1{unit}") <= 2 * seconds), "m")
    return f"{max(math.ceil(2 * seconds / parse_duration(f'1{unit}')), 1)}{unit}"


def _read(stream: Iterable[list[Row]], found: Inference, delay: Delay) -> list[Row]:
    """Return the trial's records: the sample's, or more if the delay needs them, up to a limit."""
    rows: list[Row] = []

    def time_before(end: int) -> float:
        values = field_values(rows[max(end - _NEIGHBOURS, 0) : end + 1], found.time or "")
        times = read_times(values, found.time_format)
        return float(np.median(times[times >= 0])) if (times >= 0).any() else np.nan

    for part in stream:
        rows += filter(None, part)
        latest = len(rows) // _DELAYS_READ
        span = time_before(len(rows)) - time_before(len(rows) - latest) if delay.by_time else latest
        if len(rows) >= MAX_RECORDS or (len(rows) >= found.records and abs(span) >= delay.amount):
            break
    return rows[:MAX_RECORDS]
