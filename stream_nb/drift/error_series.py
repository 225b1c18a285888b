"""One series of right and wrong answers: its recent errors, and how bursty they usually are."""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.drift.rises import (
    BLOCK_GROUPS,
    GROUP,
    LONGEST_BASELINE,
    NONE,
    PAIRS_REMEMBERED,
    Differences,
    Series,
    first_rise,
    learn_burstiness,
)
from stream_nb.records.batch import Indices, Mask

_CRITICAL_G = 32.0  # for errors that are independent of each other
_INDEPENDENT_G = 2.0  # their usual rise from one block to the next is seldom more
# A new series is taken to be calm, so that one change does not pass for burstiness.
_CALM_START = (0.0,) * 6


class Strictness(NamedTuple):
    """What it takes for a rise in one kind of series to be an alarm."""

    least_rise: float  # in the error rate
    burst_factor: float  # the critical G grows by this much for each unit of burstiness


class Rise(NamedTuple):
    """A large and significant rise in an error rate."""

    label: int  # the number of the label that completed the evidence
    before: float
    after: float


class StoredErrors(msgspec.Struct, array_like=True):
    """The state of an `ErrorSeries`, without the labels of an unfinished group."""

    errors: list[int]  # in each of the latest groups
    baseline: int  # how many of those the next test looks back on
    groups: int  # all that it has seen
    differences: list[list[int]]  # for each block size, the latest G statistics in tenths


class ErrorSeries:
    """Errors counted in groups of labels, and tested for a rise that their bursts do not explain.

    In each step, call `add`, then `first_rise` until no series has one, then `end_step`. An alarm
    restarts the baseline. The burstiness outlives it, or each burst would be a surprise again.
    """

    def __init__(self, strictness: Strictness) -> None:
        self._strictness = strictness
        self._differences = _differences([_CALM_START] * len(BLOCK_GROUPS))
        self._groups = 0
        self._unfinished = np.empty(0, np.bool_)
        self._series = _without_new_groups(np.zeros(1, np.int64))
        self._baseline = 0  # where it started before this step, as a place in the sums
        self._last_labels = np.empty(0, np.int64)  # the number of each new group's last label

    @classmethod
    def from_counts(cls, strictness: Strictness, errors: list[int]) -> "ErrorSeries":
        """Return a series that has seen groups with these errors, all of them its baseline."""
        series = cls(strictness)
        series._add_groups(np.array(errors, np.int64))
        series.end_step()
        return series

    @classmethod
    def restore(cls, strictness: Strictness, stored: StoredErrors) -> "ErrorSeries":
        """Return the series that was stored. Raise ValueError if it is inconsistent."""
        if not 0 <= stored.baseline <= len(stored.errors):
            raise ValueError("an error history is shorter than its baseline")
        if len(stored.differences) != len(BLOCK_GROUPS):
            raise ValueError("an error history has other block sizes")
        series = cls(strictness)
        series._series = _without_new_groups(np.cumsum([0, *stored.errors], dtype=np.int64))
        series._baseline = len(stored.errors) - stored.baseline
        series._groups = stored.groups
        series._differences = _differences(
            [[tenths / 10 for tenths in latest] for latest in stored.differences]
        )
        return series

    def store(self) -> StoredErrors:
        """Return what `restore` takes. Whole tenths keep hundreds of classes within one message."""
        errors = np.diff(self._series.sums).tolist()
        differences = []
        for ring, added in zip(self._differences.latest, self._differences.added, strict=True):
            oldest_first = np.roll(ring[:added], -added).tolist()
            differences.append([round(10 * g) for g in oldest_first])
        return StoredErrors(errors, len(errors) - self._baseline, self._groups, differences)

    def add(self, labels: Indices, wrong: Mask) -> bool:
        """Take a step's answers with their labels' numbers, and tell whether a group was filled."""
        held = len(self._unfinished)
        wrong = np.concatenate([self._unfinished, wrong])
        whole = len(wrong) // GROUP * GROUP
        self._unfinished = wrong[whole:]
        if whole:
            self._last_labels = labels[GROUP - 1 - held :: GROUP]
            self._add_groups(wrong[:whole].reshape(-1, GROUP).sum(axis=1, dtype=np.int64))
        return whole > 0

    def first_rise(self, since: int, witness: "ErrorSeries | None" = None) -> Rise | None:
        """Return this step's first rise. Groups that end before label `since` count for nothing.

        A `witness` must have risen too. It has had the same labels, and has just been tested.
        """
        series = self._series
        skipped = int(self._last_labels.searchsorted(since))
        series.baselines[:] = self._old_groups + skipped if skipped else self._baseline
        group, before, after = first_rise(
            series,
            skipped,
            self._strictness.least_rise,
            (witness or self)._series,
            witness is not None,
        )
        return None if group == NONE else Rise(self._last_labels.item(group), before, after)

    def restart(self) -> None:
        """Drop the groups of earlier steps from the baseline."""
        self._baseline = self._old_groups

    def end_step(self) -> None:
        """Keep the baseline that the last test reached, and forget the groups that are too old."""
        sums, baselines, _ = self._series
        if len(baselines):
            self._baseline = baselines.item(-1)
        forgotten = max(len(sums) - 1 - LONGEST_BASELINE, 0)
        self._baseline = max(self._baseline - forgotten, 0)
        self._series = _without_new_groups(sums[forgotten:])

    @property
    def _old_groups(self) -> int:
        return len(self._series.sums) - 1 - len(self._series.baselines)

    def _add_groups(self, errors: Indices) -> None:
        """Append groups with these errors, each with the critical G that applies to it."""
        old = self._series.sums
        sums = np.concatenate([old, old[-1] + errors.cumsum()])
        usual = np.empty(len(errors))
        learn_burstiness(sums, self._groups, self._differences, usual)
        burstiness = np.maximum(usual - _INDEPENDENT_G, 0)
        critical = _CRITICAL_G + self._strictness.burst_factor * burstiness
        # Only every second group is tested, as the shortest span is two groups long.
        critical[self._groups % 2 :: 2] = np.inf
        self._series = Series(sums, np.full(len(errors), self._baseline, np.int64), critical)
        self._groups += len(errors)


def _differences(by_size: Sequence[Sequence[float]]) -> Differences:
    """Return the kernel's record of these differences, oldest first for each block size."""
    latest = np.full((len(by_size), PAIRS_REMEMBERED), np.inf)
    kept = [values[-PAIRS_REMEMBERED:] for values in by_size]
    for ring, values in zip(latest, kept, strict=True):
        ring[: len(values)] = values
    return Differences(latest, np.sort(latest), np.array(list(map(len, kept)), np.int64))


def _without_new_groups(sums: Indices) -> Series:
    return Series(sums, np.empty(0, np.int64), np.empty(0))
