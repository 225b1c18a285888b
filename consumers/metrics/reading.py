"""A copy of all that a monitor knows, which the metrics and the live page are made from."""

from collections.abc import Mapping
from dataclasses import dataclass

from stream_nb.model.threshold_rules import ThresholdStatus
from stream_nb.scoring.names import count_of
from stream_nb.scoring.tally import Tally

from ..config.service import Config
from ..kafka.port import Offsets
from .drift import AlarmRun
from .durations import Durations
from .health import Status, Trouble
from .journal import Journal
from .quality import Assessment

# The kinds of record that are read but neither predicted nor rejected, each with its noun.
SKIPPED = {"delete": "delete", "idle_update": "idle update", "tombstone": "tombstone"}

Series = dict[str, dict[tuple[str, ...], float]]  # by metric, then by its labels' values


@dataclass(frozen=True)
class Reading:
    """One worker's figures, as of one moment between two steps."""

    config: Config
    time: float
    series: Series
    histograms: dict[str, Durations]  # by metric
    assessments: dict[str, Assessment]  # by basis
    class_names: list[str]  # of those that have series
    journal: Journal
    alarm_runs: dict[str, AlarmRun]  # by kind of drift
    since_alarm: Tally  # the last few labels, of those that came after a fresh concept alarm
    started: float
    last_record: float | None
    last_labels: dict[str, float]  # by basis, when one was last scored
    lags: Offsets | None  # by owned partition; None until measured under the present assignment
    first_deadline: float | None  # of a waiting event, while the model has learned nothing
    status: Status
    registry: Trouble | None
    threshold: ThresholdStatus | None = None  # under a held goal

    def counts(self, metric: str) -> dict[str, float]:
        """Return the values of a metric that has at most one label, by that label."""
        return {"".join(labels): value for labels, value in self.series.get(metric, {}).items()}

    def total(self, metric: str) -> float:
        """Return the sum of a metric over all its series."""
        return sum(self.series[metric].values())

    @property
    def lag(self) -> float | None:
        """The records left in the worker's partitions, or None while that is unknown."""
        return None if self.lags is None else sum(self.lags.values())


def describe_skipped(kinds: Mapping[str, float]) -> str:
    """Put the skipped kinds of record into words.

    >>> describe_skipped({"labelled": 7, "delete": 3, "tombstone": 1})
    '3 deletes, 1 tombstone'
    """
    return ", ".join(count_of(kinds[k], noun) for k, noun in SKIPPED.items() if kinds.get(k))
