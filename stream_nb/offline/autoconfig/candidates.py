"""Finding a sample's keys, and listing the derived features that are worth a trial."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.trial_records import Key, TrialRecords
from stream_nb.records.times import parse_duration

MAX_KEYS = 6
MAX_NUMBERS = 3  # fields whose ratio, trend, mean and sum are tried for each key
MAX_NEW_VALUES = 2  # fields whose `is_new` is tried for each key
MAX_OTHER_TIMES = 4
MIN_KEY_VALUES = 5
_MIN_RECURRENCE = 1.2  # records for each value of a key; and a pair's values for each of a field's
_MAX_SHARE_OF_ONE = 0.8  # a value with more of the records has the whole stream's history
_HALF_LIVES = ("1s", "10s", "1m", "10m", "1h", "6h", "1d", "7d", "30d", "180d")
_SHARE_HALF_LIVES = {1: "very latest", 4: "recent", 16: "longer run of", 256: "long run of"}


class Candidate(NamedTuple):
    """A derived feature to try: its options in a config, and its meaning in words."""

    spec: dict[str, Any]
    meaning: str


Candidates = dict[str, Candidate]  # by the feature's name


def find_keys(records: TrialRecords, fields: list[str]) -> list[Key]:
    """Return those of the fields whose values recur, as a customer's id does, most values first."""
    keys: list[Key] = [(name,) for name in fields if _recurs(records, (name,))]
    return sorted(keys, key=lambda key: -records.count_keys(key))[:MAX_KEYS]


def paired_keys(records: TrialRecords, keys: list[Key]) -> list[Key]:
    """Return the keys of two fields that recur, and that neither field alone stands for."""
    return [
        one + other
        for one, other in combinations(keys, 2)
        if _recurs(records, one + other)
        and records.count_keys(one + other)
        > _MIN_RECURRENCE * max(records.count_keys(one), records.count_keys(other))
    ]


def of_times(found: Inference, others: list[str]) -> Candidates:
    """Return the hour and weekday of the record's time and of `others`, and the gaps between."""
    candidates = []
    times = [*filter(None, [found.time]), *others[:MAX_OTHER_TIMES]]
    for time in times:
        of = {} if time == found.time else {"of": time}
        whose = f" of {time}" if of else ""
        candidates += [
            Candidate({"derive": "hour"} | of, f"the hour of the day{whose}, in UTC"),
            Candidate({"derive": "weekday"} | of, f"the day of the week{whose}, in UTC"),
        ]
    for start, end in combinations(times, 2):
        since = {} if start == found.time else {"since": start}
        spec = {"derive": "between", "of": end} | since
        candidates.append(Candidate(spec, f"seconds from {start} to {end}"))
    return _named(found, candidates)


def frequency(found: Inference, records: TrialRecords, key: Key) -> Candidates:
    """Return the one feature that says how busy a key is."""
    half_life = _half_life(3 * records.usual_gap(key))
    spec = {"derive": "count", "by": _by(key), "half_life": half_life}
    return _named(found, [Candidate(spec, f"how many records {_this(key)} has had lately")])


def of_history(found: Inference, records: TrialRecords, key: Key) -> Candidates:
    """Return the features of a key's history.

    Half-lives are multiples of the usual gap between its records, so they suit any pace of stream.
    """
    candidates = [
        Candidate({"derive": derive, "by": _by(key)} | options, meaning)
        for derive, options, meaning in _histories(found, records, key)
    ]
    return _named(found, candidates) | frequency(found, records, key)


def _histories(
    found: Inference, records: TrialRecords, key: Key
) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Yield each `derive` to try for a key, with its options and its meaning."""
    gap = records.usual_gap(key)
    burst, short, long = (_half_life(gap * gaps) for gaps in (0.1, 3, 50))
    this = _this(key)

    def most_varied(kind: str, limit: int) -> list[str]:
        names = [name for name, own in found.derivable.items() if own == kind and name not in key]
        return sorted(names, key=lambda name: -len(found.fields[name].counts))[:limit]

    yield "since_last", {}, f"seconds since {this}'s last record"
    yield "count", {"half_life": burst}, f"how many records {this} has just had"
    yield "count", {"half_life": long}, f"how many records {this} has had in the long run"
    for of in records.shared_classes:
        for labels, which in _SHARE_HALF_LIVES.items():
            meaning = f"the share of {quote(of)} in {this}'s {which} labels"
            options = {"of": of, "half_life": labels}
            yield "label_share", options, f"{meaning}; judged with {records.timing}"
    if len(key) > 1:
        return
    for of in most_varied("gaussian", MAX_NUMBERS):
        lately = {"of": of, "half_life": short}
        yield "ratio", {"of": of, "half_life": long}, f"{of} over {this}'s usual {of}"
        yield "trend", lately | {"against": long}, f"{this}'s recent {of} over its usual {of}"
        yield "mean", lately, f"{this}'s recent mean {of}"
        yield "sum", lately, f"{this}'s recent total {of}"
    for of in most_varied("categorical", MAX_NEW_VALUES):
        yield "is_new", {"of": of}, f"whether this {of} is new to {this}"


def _recurs(records: TrialRecords, key: Key) -> bool:
    """Tell whether a key has several values, and they come often enough to have a history."""
    sizes = np.bincount(records.key_codes(key) + 1)[1:]
    if not MIN_KEY_VALUES <= len(sizes) <= sizes.sum() / _MIN_RECURRENCE:
        return False
    return bool(sizes.max() <= _MAX_SHARE_OF_ONE * sizes.sum())


def _named(found: Inference, candidates: list[Candidate]) -> Candidates:
    """Name features after their options, with a suffix if one of the records' fields has a name."""
    named: Candidates = {}
    for candidate in candidates:
        spec = candidate.spec
        by = np.atleast_1d(spec.get("by", [])).tolist()
        derive = spec["derive"].removeprefix("label_")
        parts = (*by, spec.get("since"), spec.get("of"), derive, spec.get("half_life"))
        name = "_".join(str(part) for part in parts if part)
        while name in found.fields or name == found.label:
            name += "_derived"
        named[name] = candidate
    return named


def _by(key: Key) -> str | list[str]:
    """Return a key as a config writes it."""
    return key[0] if len(key) == 1 else list(key)


def _this(key: Key) -> str:
    return f"this {' and '.join(key)}"


def _half_life(seconds: float) -> str:
    """Return the shortest round duration, such as "1h", that covers `seconds`, or the longest."""
    return next((text for text in _HALF_LIVES if parse_duration(text) >= seconds), _HALF_LIVES[-1])
