"""Concept drift: the model has started to be wrong more often, overall or on one class.

Short memories can absorb a change at once, so the errors of the lasting statistics count too.
"""

from collections.abc import Sequence
from typing import NamedTuple

import msgspec
import numpy as np

from stream_nb.drift.alarm import Alarm
from stream_nb.drift.error_series import ErrorSeries, Rise, StoredErrors, Strictness
from stream_nb.drift.predictions import MOST_SETTLING
from stream_nb.drift.rises import GROUP
from stream_nb.errors import quote
from stream_nb.records.batch import Codes, Indices, Mask

MAX_WATCHED_CLASSES = 256
_SETTLING = 1000  # labels after a start or an alarm, in which classes trade errors freely

_OVERALL = Strictness(least_rise=0.05, burst_factor=50)
_ONE_CLASS = Strictness(least_rise=0.2, burst_factor=50)
# This series tells a change from a burst best: the model gets over both, but these errors stay.
_LASTING = Strictness(least_rise=0.2, burst_factor=22)


class StoredConcept(msgspec.Struct):
    """The state of a `ConceptDrift`."""

    served: StoredErrors
    lasting: StoredErrors
    classes: dict[str, StoredErrors]
    labels_since_alarm: int


class _Test(NamedTuple):
    """A series that has new groups, and how to test it."""

    series: ErrorSeries
    measure: str  # what an alarm calls it
    settling: int = 0  # labels to leave out after a start or an alarm
    witness: ErrorSeries | None = None
    label: str | None = None  # the class, for a series of one class


class ConceptDrift:
    """Watches the errors as served, those of the lasting statistics, and those on each class.

    Any alarm restarts every series' baseline, so that one change is one alarm.
    """

    def __init__(self) -> None:
        self._served = ErrorSeries(_OVERALL)
        self._lasting = ErrorSeries(_LASTING)
        self._classes: dict[str, ErrorSeries] = {}
        self._labels = 0  # how many it has seen, and so the number of the next
        self._restarted = 0  # the number of the first label since the last alarm
        self._settled = 0  # and of the first after the model's warm-up

    @classmethod
    def restore(cls, stored: StoredConcept) -> "ConceptDrift":
        """Return the detector that was stored. Raise ValueError if it is inconsistent."""
        drift = cls()
        drift._served = ErrorSeries.restore(_OVERALL, stored.served)
        drift._lasting = ErrorSeries.restore(_LASTING, stored.lasting)
        for name, errors in stored.classes.items():
            drift._classes[name] = ErrorSeries.restore(_ONE_CLASS, errors)
        drift._labels = stored.labels_since_alarm
        return drift

    @classmethod
    def from_version_1(cls, errors: dict[str, list[int]], lasting: list[int]) -> "ConceptDrift":
        """Return a detector that has seen these error counts: by class, and overall under ""."""
        drift = cls()
        overall = errors.get("", [])
        drift._served = ErrorSeries.from_counts(_OVERALL, overall)
        drift._lasting = ErrorSeries.from_counts(_LASTING, lasting)
        for name in filter(None, errors):
            drift._classes[name] = ErrorSeries.from_counts(_ONE_CLASS, errors[name])
        drift._labels = GROUP * len(overall)
        return drift

    def store(self) -> StoredConcept:
        """Return what `restore` takes."""
        classes = {name: series.store() for name, series in self._classes.items()}
        since_alarm = self._labels - self._restarted
        return StoredConcept(self._served.store(), self._lasting.store(), classes, since_alarm)

    def settle(self, unpredicted: int) -> None:
        """Take the number of labels that met an empty model, and raise no alarm for as many more.

        Late labels take that long once more to judge the model's first predictions, and so tune it.
        """
        left = max(self._settled - self._labels, 0) + unpredicted
        self._settled = self._labels + min(left, MOST_SETTLING)

    def update(
        self, rows: Indices, labels: Codes, classes: Sequence[str], wrong: Mask, lasting_wrong: Mask
    ) -> list[Alarm]:
        """Take a step's labelled rows, and return its alarms. Each array has a value for each."""
        first = self._labels
        self._labels += len(rows)
        numbers = np.arange(first, self._labels)
        tests = self._add_overall(numbers, wrong, lasting_wrong)
        tests += self._add_by_class(numbers, labels, classes, wrong)
        alarms = []
        while found := self._first_rise(tests):
            rise, test = found
            row = rows.item(rise.label - first)
            if rise.label >= self._settled:
                change = test.measure, rise.before, rise.after
                alarms.append(Alarm(row, "concept", None, *change, label=test.label))
            self._restarted = rise.label + 1
            for series in (self._served, self._lasting, *self._classes.values()):
                series.restart()
        for test in tests:
            test.series.end_step()
        return alarms

    def _add_overall(self, numbers: Indices, wrong: Mask, lasting_wrong: Mask) -> list[_Test]:
        """Extend the two series of all labels, and return the tests that are due."""
        tests = []
        if self._served.add(numbers, wrong):
            tests.append(_Test(self._served, "the error rate"))
        if self._lasting.add(numbers, lasting_wrong):
            # One outlier can spoil a bell curve for good. A real change also trips up the model.
            measure = "the error rate of the lasting statistics alone"
            tests.append(_Test(self._lasting, measure, witness=self._served))
        return tests

    def _add_by_class(
        self, numbers: Indices, labels: Codes, classes: Sequence[str], wrong: Mask
    ) -> list[_Test]:
        """Extend the series of each watched class, and return the tests that are due."""
        tests = []
        codes = np.bincount(labels).nonzero()[0].tolist()
        if not all(classes[code] in self._classes for code in codes):
            # In the order of arrival, so that batching does not decide which classes are watched.
            codes = list(dict.fromkeys(labels.tolist()))
        for code in codes:
            name = classes[code]
            if name not in self._classes:
                if len(self._classes) >= MAX_WATCHED_CLASSES:
                    continue
                self._classes[name] = ErrorSeries(_ONE_CLASS)
            own = (labels == code).nonzero()[0]
            if self._classes[name].add(numbers[own], wrong[own]):
                measure = f"the error rate on {quote(name)}"
                tests.append(_Test(self._classes[name], measure, _SETTLING, label=name))
        return tests

    def _first_rise(self, tests: list[_Test]) -> tuple[Rise, _Test] | None:
        """Return the earliest rise since the last alarm in any of the series, with its test."""
        rises = []
        for test in tests:
            rise = test.series.first_rise(self._restarted + test.settling, test.witness)
            if rise:
                rises.append((rise, test))
        return min(rises, key=lambda found: found[0].label, default=None)
