"""Each feature's highest drift score of the last minute.

At speed a test window lasts milliseconds, so a scrape would all but never see the one that alarmed.
"""

from collections import deque
from collections.abc import Iterable

from stream_nb.drift.alarm import FeatureScore

_HOLD_S, _SLICE_S = 60, 5

_Scores = dict[str, FeatureScore]


class Peaks:
    def __init__(self) -> None:
        self._slices: deque[tuple[float, _Scores]] = deque(maxlen=_HOLD_S // _SLICE_S + 1)
        self._latest: _Scores = {}

    def add(self, scores: Iterable[tuple[str, FeatureScore]], now: float) -> None:
        if not (self._slices and 0 <= now - self._slices[-1][0] < _SLICE_S):
            self._slices.append((now, {}))
        step = _keep_highest({}, scores)
        _keep_highest(self._slices[-1][1], step.items())
        self._latest |= step

    def held(self, now: float) -> _Scores:
        """On a slow stream a minute can pass with no test, and the latest score stands."""
        peaks = dict(self._latest)
        for started, scores in self._slices:
            if now - started < _HOLD_S + _SLICE_S:
                _keep_highest(peaks, scores.items())
        return peaks


def _keep_highest(peaks: _Scores, scores: Iterable[tuple[str, FeatureScore]]) -> _Scores:
    for feature, score in scores:
        if feature not in peaks or score > peaks[feature]:
            peaks[feature] = score
    return peaks
