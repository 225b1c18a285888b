"""Whether the model has started to be wrong more often, overall or on one class."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import numpy as np

# `river.drift.ADWIN` wraps this window, but forgets everything after any change, even a welcome
# one, and so misses a rise that follows a fall. It also takes seconds to import.
from river._river_rust.drift import AdaptiveWindowing

from stream_nb.drift.alarm import Alarm
from stream_nb.errors import quote
from stream_nb.records.batch import Codes, Indices, Mask

MAX_WATCHED_CLASSES = 256
OVERALL = ""  # no class has this name
_GROUP = 16  # labels that go into ADWIN as one value
_HISTORY, _SHORTEST_BASELINE = 512, 16  # groups
_SUSPECT_FOR = 32  # groups after ADWIN sees a change
_SPANS = (2, 4, 8, 16, 32, 64, 128)
_CRITICAL_G = 32.0
_SETTLING = 1000  # labels after a start or an alarm in which classes trade errors freely


class _Errors:
    """ADWIN proposes a change. An alarm also needs a rise that is large and beyond doubt."""

    def __init__(self, worth: float, history: Iterable[int] = ()) -> None:
        self._worth = worth
        self._adwin = AdaptiveWindowing(0.2, 2, 5, 2, 4)  # keen, since it only proposes
        self.history: deque[int] = deque(maxlen=_HISTORY)  # errors in each group
        self._partial = np.empty(0, np.bool_)
        self._suspect = 0
        for errors in history:
            self.add(errors)

    def groups(self, rows: Indices, wrong: Mask) -> Iterator[tuple[int, int]]:
        """The last row of each group that these complete, and its errors."""
        held = len(self._partial)
        wrong = np.concatenate([self._partial, wrong])
        whole = len(wrong) // _GROUP * _GROUP
        self._partial = wrong[whole:]
        errors = wrong[:whole].reshape(-1, _GROUP).sum(axis=1)
        return zip(rows[_GROUP - 1 - held :: _GROUP].tolist(), errors.tolist(), strict=True)

    def add(self, errors: int) -> tuple[float, float] | None:
        """The error rate before and after, on an alarm."""
        self.history.append(errors)
        if self._adwin.update(errors):
            self._suspect = _SUSPECT_FOR
            width, total = int(self._adwin.get_width()), self._adwin.get_total()
            better = total * len(self.history) < sum(self.history) * width
            if better and width >= _SHORTEST_BASELINE:  # the new normal
                self.history = deque(list(self.history)[-width:], _HISTORY)
        if not self._suspect:
            return None
        self._suspect -= 1
        return self._rise() if self._suspect % 2 else None

    def _rise(self) -> tuple[float, float] | None:
        sums = list(accumulate(reversed(self.history)))
        pooled, rises = sums[-1] / len(sums) / _GROUP, []
        for span in _SPANS:
            if (older := len(sums) - span) < _SHORTEST_BASELINE:
                break
            before, after = (
                (sums[-1] - sums[span - 1]) / older / _GROUP,
                sums[span - 1] / span / _GROUP,
            )
            # A low error rate matters once it triples.
            if after - before >= min(self._worth, max(2 * before, self._worth / 5)):
                surprise = older * _divergence(before, pooled) + span * _divergence(after, pooled)
                if (g := 2 * _GROUP * surprise) >= _CRITICAL_G:
                    rises.append((g, before, after))
        return max(rises)[1:] if rises else None


class ConceptDrift:
    """Any alarm restarts every detector, so that one change is one alarm."""

    def __init__(self, histories: dict[str, list[int]] | None = None) -> None:
        self._watched = {n: self._new(n, past) for n, past in (histories or {}).items()}
        self._seen = _GROUP * len((histories or {}).get(OVERALL, ()))

    @property
    def histories(self) -> dict[str, list[int]]:
        return {name: list(errors.history) for name, errors in self._watched.items()}

    def update(
        self, rows: Indices, labels: Codes, classes: Sequence[str], wrong: Mask
    ) -> list[Alarm]:
        """`labels` and `wrong` hold one value for each of `rows`."""
        alarms = []
        while alarm := self._first_alarm(rows, labels, classes, wrong):
            alarms.append(alarm)
            self._watched, self._seen = {}, 0
            later = slice(rows.searchsorted(alarm.row, "right"), None)
            rows, labels, wrong = rows[later], labels[later], wrong[later]
        return alarms

    def _first_alarm(
        self, rows: Indices, labels: Codes, classes: Sequence[str], wrong: Mask
    ) -> Alarm | None:
        settled = max(0, _SETTLING - self._seen)
        self._seen += len(rows)
        alarms = [self._feed(OVERALL, rows, wrong)]
        for code in np.flatnonzero(np.bincount(labels[settled:])).tolist():
            if classes[code] in self._watched or len(self._watched) <= MAX_WATCHED_CLASSES:
                own = settled + np.flatnonzero(labels[settled:] == code)
                alarms.append(self._feed(classes[code], rows[own], wrong[own]))
        return min(filter(None, alarms), key=lambda alarm: alarm.row, default=None)

    def _feed(self, name: str, rows: Indices, wrong: Mask) -> Alarm | None:
        if name not in self._watched:
            self._watched[name] = self._new(name)
        watched = self._watched[name]
        for row, errors in watched.groups(rows, wrong):
            if rise := watched.add(errors):
                measure = f"the error rate on {quote(name)}" if name else "the error rate"
                return Alarm(row, "concept", None, measure, *rise)
        return None

    @staticmethod
    def _new(name: str, history: Iterable[int] = ()) -> _Errors:
        return _Errors(0.05 if name == OVERALL else 0.2, history)


def _divergence(share: float, expected: float) -> float:
    pairs = ((share, expected), (1 - share, 1 - expected))
    return sum(p * math.log(p / q) for p, q in pairs if p > 0)
