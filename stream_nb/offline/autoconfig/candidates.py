"""Finding a sample's time field and its keys, and listing the derived features worth a trial."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.dates import read_times
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.kinds import distinct_numbers
from stream_nb.offline.autoconfig.sample import SampledField
from stream_nb.records import columns
from stream_nb.records.batch import Floats
from stream_nb.records.times import parse_duration

MAX_KEYS = 4
MAX_NUMBERS = 3  # fields whose ratio, trend and mean are tried for each key
MAX_NEW_VALUES = 2  # fields whose `is_new` is tried for each key
MIN_KEY_VALUES = 5
_MIN_RECORDS_PER_KEY = 1.5
_MIN_TIMED_SHARE = 0.9  # of the records
_MIN_RANK_CORRELATION = 0.9  # of times with their records' positions
_HALF_LIVES = ("1s", "10s", "1m", "10m", "1h", "6h", "1d", "7d", "30d", "180d")


class Candidate(NamedTuple):
    """A derived feature to try: its name, its options in a config, and its meaning in words."""

    name: str
    spec: dict[str, Any]
    meaning: str


def in_order(times: Floats) -> bool:
    """Tell whether times rise from record to record, give or take some disorder."""
    ranks = np.unique(times[~np.isnan(times)], return_inverse=True)[1]
    if not ranks.any():  # all are the same
        return False
    return bool(np.corrcoef(ranks, np.arange(len(ranks)))[0, 1] > _MIN_RANK_CORRELATION)


def possible_times(found: Inference) -> Iterator[SampledField]:
    """Yield the timestamps that nearly all records have. One may be the records' own time."""
    records = max(len(found.fields[name].rows) for name in found.features)
    for name, field in found.fields.items():
        if found.assessments[name].is_time and len(field.rows) >= _MIN_TIMED_SHARE * records:
            yield field


def find_keys(found: Inference) -> list[SampledField]:
    """Return the fields whose values recur, as a customer's id does, and so can have a history.

    Categories come before whole numbers, and among each those with the most values come first.
    """
    kinds = found.features
    keys = [
        field
        for field in (found.fields[name] for name in kinds)
        if field.is_scalar
        and MIN_KEY_VALUES <= len(field.counts) <= len(field.values) / _MIN_RECORDS_PER_KEY
        and (
            kinds[field.name] == "categorical"
            or (kinds[field.name] == "gaussian" and (distinct_numbers(field) % 1 == 0).all())
        )
    ]
    keys.sort(key=lambda field: (kinds[field.name] != "categorical", -len(field.counts)))
    return keys[:MAX_KEYS]


def candidates(
    found: Inference, time: SampledField, keys: list[SampledField], classes: list[str]
) -> Iterator[Candidate]:
    """Yield the derived features to try: the hour, the weekday, and several for each key.

    A key's half-lives are multiples of the usual gap between its records, so they suit any pace of
    stream. A `label_share` is tried for each of `classes`.
    """
    times = np.full(found.records, np.nan)
    times[time.rows] = read_times(time.values, found.time_format)

    def most_varied(kind: str, key: SampledField, limit: int) -> list[str]:
        names = [n for n, own in found.features.items() if own == kind and n != key.name]
        return sorted(names, key=lambda name: -len(found.fields[name].counts))[:limit]

    yield Candidate("hour", {"derive": "hour"}, "the hour of the day, in UTC")
    yield Candidate("weekday", {"derive": "weekday"}, "the day of the week, in UTC")
    for key in keys:
        gap = _usual_gap(key, times[key.rows])
        burst, short, long = (_half_life(gap * gaps) for gaps in (0.1, 3, 50))
        by = key.name
        whose = f"this {key.name}'s"
        options: list[tuple[str, dict[str, Any], str]] = [
            ("since_last", {}, f"seconds since {whose} last record"),
            ("count", {"half_life": burst}, f"how many records this {by} has just had"),
            ("count", {"half_life": short}, f"how many records this {by} has had lately"),
        ]
        for of in most_varied("gaussian", key, MAX_NUMBERS):
            trend = {"of": of, "half_life": short, "against": long}
            options += [
                ("ratio", {"of": of, "half_life": long}, f"{of} over {whose} usual {of}"),
                ("trend", trend, f"{whose} recent {of} over its usual {of}"),
                ("mean", {"of": of, "half_life": short}, f"{whose} recent mean {of}"),
            ]
        for of in most_varied("categorical", key, MAX_NEW_VALUES):
            options.append(("is_new", {"of": of}, f"whether this {of} is new to this {by}"))
        for of in classes:
            for labels, which in ((1, "very latest"), (4, "recent"), (16, "longer run of")):
                meaning = f"the share of {quote(of)} in {whose} {which} labels"
                options.append(("label_share", {"of": of, "half_life": labels}, meaning))
        for derive, own, meaning in options:
            parts = (by, own.get("of"), derive.removeprefix("label_"), own.get("half_life"))
            name = "_".join(str(part) for part in parts if part)
            yield Candidate(name, {"derive": derive, "by": by} | own, meaning)


def _usual_gap(key: SampledField, times: Floats) -> float:
    """Return the median of the seconds between consecutive records with the same key."""
    codes = columns.Field(key.name, key.values, {}).names()[0]
    order = np.lexsort((times, codes))
    gaps = np.diff(times[order])[np.diff(codes[order]) == 0]
    return float(np.median(gaps[gaps > 0])) / 1000 if (gaps > 0).any() else 0.0


def _half_life(seconds: float) -> str:
    """Return the shortest round duration, such as "1h", that covers `seconds`, or the longest."""
    return next((text for text in _HALF_LIVES if parse_duration(text) >= seconds), _HALF_LIVES[-1])
