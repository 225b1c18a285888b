"""Recent drift: each feature's peak score, and each kind's run of alarms."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.scoring.outcomes import Basis

FRESH_ALARM_S = 900
_HOLD_S = 60
_SLICE_S = 5

_Scores = dict[str, FeatureScore]


class AlarmRun(NamedTuple):
    """Alarms of one kind, each of which came while the one before was still fresh."""

    began: float
    size: int
    latest: Alarm
    latest_time: float
    basis: Basis  # of the records that raised the latest
    scored: int  # that basis's labels up to the latest, to tell which came after it


def extend_run(
    run: AlarmRun | None, alarm: Alarm, now: float, basis: Basis, scored: int
) -> AlarmRun:
    """Return the run with one more alarm, or a new run if the old one has gone stale."""
    if run is None or now - run.latest_time >= FRESH_ALARM_S:
        return AlarmRun(now, 1, alarm, now, basis, scored)
    return AlarmRun(run.began, run.size + 1, alarm, now, basis, scored)


class Peaks:
    """Each feature's highest drift score of the last minute.

    At speed a test window lasts milliseconds, so a scrape would seldom see the one that alarmed.
    """

    def __init__(self) -> None:
        self._slices: deque[tuple[float, _Scores]] = deque(maxlen=_HOLD_S // _SLICE_S + 1)
        self._latest: _Scores = {}

    def add(self, scores: Iterable[tuple[str, FeatureScore]], now: float) -> None:
        """Note a step's scores in the current slice of time. A feature may come several times."""
        if not (self._slices and 0 <= now - self._slices[-1][0] < _SLICE_S):
            self._slices.append((now, {}))
        step: _Scores = {}
        _keep_highest(step, scores)
        _keep_highest(self._slices[-1][1], step.items())
        self._latest |= step

    def held(self, now: float) -> _Scores:
        """Return each feature's peak, or its latest score if the last minute had no test."""
        peaks = dict(self._latest)
        for started, scores in self._slices:
            if now - started < _HOLD_S + _SLICE_S:
                _keep_highest(peaks, scores.items())
        return peaks


def _keep_highest(peaks: _Scores, scores: Iterable[tuple[str, FeatureScore]]) -> None:
    """Raise each feature's entry in `peaks` to the highest of its scores."""
    for feature, score in scores:
        if feature not in peaks or score > peaks[feature]:
            peaks[feature] = score
