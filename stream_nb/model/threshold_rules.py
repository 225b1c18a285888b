"""Faded histograms of served scores, and the rule that reads each goal's threshold off them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from stream_nb.errors import quote
from stream_nb.records.batch import Floats, Indices, Mask

State = Literal["holding", "too_few_labels", "unreachable"]
STATES = get_args(State)

BINS = 1024
MIN_LABELS = 20  # positives, and negatives of a class to find, before any rule trusts them

# A half-life of this / (share * (1 - share)) labels measures the share to about a tenth of its
# distance from 0 or 1.
_LABELS_VARIANCE = 50
# A young model improves quickly, so at first the half-life is this part of all labels so far.
_YOUNG_SHARE = 0.1
_MIN_HALF_LIFE = 50
# Positives beyond the goal's share that some threshold must show, so that luck does not pass.
_MIN_SURPLUS = 1.5
_HALF_LIFE_ALERTS = 100
_PAYBACK = 2  # how strongly alerts over the budget lower the allowance, and the reverse
_MAX_GAP_HALF_LIVES = 3  # a longer gap in record time is an outage, or a wrong clock
_PAUSE_SLOWDOWN = 3  # records that took this many times as long as others hold a pause


def _thresholds() -> Floats:
    """Return the possible thresholds: log odds from -80 to 16, densest near 0, and then 1.

    A waiting event keeps its scores in single precision, which tells no others apart. They are
    rounded so that they are short in JSON, and the same on every machine.
    """
    log_odds = np.sinh(np.linspace(np.arcsinh(-80), np.arcsinh(16), BINS - 1))
    tails = 1 / (1 + np.exp(np.abs(log_odds)))
    rounded = np.array([float(f"{tail:.3g}") for tail in tails])
    return np.append(np.where(log_odds < 0, rounded, np.round(1 - rounded, 10)), 1.0)


# A score's bin is the number of these that are below it. Stored histograms depend on them.
THRESHOLDS = _thresholds()
_SELECT_NONE = BINS - 1
_EVEN_ODDS = int(THRESHOLDS.searchsorted(0.5))
_NEGATIVES, _POSITIVES, _SERVED = range(3)


class HeldGoal(msgspec.Struct, frozen=True):
    """What a threshold is moved to hold."""

    measure: Literal["precision", "recall", "accuracy", "alert_share", "alert_rate"]
    target: Annotated[float, msgspec.Meta(gt=0)]  # a share; for `alert_rate`, alerts a second
    find: str | None = None
    period: Annotated[float, msgspec.Meta(ge=0)] = 0.0  # seconds that the rate is given for

    @property
    def is_budget(self) -> bool:
        """True if it limits the alerts, and so needs no labels."""
        return self.measure in ("alert_share", "alert_rate")

    def renamed(self, rename: Callable[[str], str]) -> "HeldGoal":
        """Return the goal with its class under a new name."""
        return msgspec.structs.replace(self, find=self.find and rename(self.find))

    def describe(self) -> str:
        """Name the goal in a few words, such as "70% precision for 'fraud'"."""
        about = f" for {quote(self.find)}" if self.find else ""
        if self.measure == "alert_rate":
            return f"{self.target * self.period:,.6g} alerts {_each(self.period)}{about}"
        share = f"{100 * self.target:.6g}%"
        if self.measure == "alert_share":
            return f"alerts on {share} of records{about}"
        return f"{share} {self.measure}{about}"


class ThresholdStatus(NamedTuple):
    """How a held goal stands, for the log, the metrics and a replay."""

    threshold: float
    state: State
    sentence: str


class Cut(NamedTuple):
    """A threshold, as an index into `THRESHOLDS`, and why it is there."""

    level: int
    state: State
    reason: str = ""

    def describe(self, goal: HeldGoal) -> ThresholdStatus:
        """Say in a sentence how the goal stands, and what happens to records meanwhile."""
        threshold = float(THRESHOLDS[self.level])
        opening = {
            "holding": f"Holding {goal.describe()}",
            "too_few_labels": f"Not yet holding {goal.describe()}: {self.reason}",
            "unreachable": f"Cannot reach {goal.describe()}: {self.reason}",
        }[self.state]
        effect = f"The threshold is {threshold}"
        if self.level == _SELECT_NONE:
            effect = f"No record is {'flagged' if goal.find else 'answered'} meanwhile"
        return ThresholdStatus(threshold, self.state, f"{opening}. {effect}.")


@dataclass
class ScoreCounts:
    """Faded counts of served scores by bin: of negatives, of positives, and of all records."""

    histograms: Floats = field(default_factory=lambda: np.zeros((3, BINS)))
    # All labels so far, unfaded: by outcome, and those that bore on the goal.
    negatives: float = 0.0
    positives: float = 0.0
    informative: float = 0.0
    # Faded like the served scores: the seconds (for a rate) or records (for a share) that they
    # cover, and the alerts beyond the budget.
    exposure: float = 0.0
    overspent: float = 0.0
    clock: int | None = None  # record time, in milliseconds

    def add_labelled(self, goal: HeldGoal, level: int, bins: Indices, positive: Mask) -> None:
        """Count labelled scores, after fading the earlier ones.

        Only labels that bear on the goal cause fading, so that a rare class is remembered longer.
        """
        bearing = positive if goal.measure == "recall" else positive | (bins > level)
        informative = int(np.count_nonzero(bearing))
        positives = int(np.count_nonzero(positive))
        self.informative += informative
        self.positives += positives
        self.negatives += len(bins) - positives
        share = 0.5 if goal.is_budget else goal.target
        settled = _LABELS_VARIANCE / (share * (1 - share))
        half_life = min(settled, max(_YOUNG_SHARE * self.informative, _MIN_HALF_LIFE))
        labelled = self.histograms[:_SERVED]
        labelled *= 0.5 ** (informative / half_life)
        labelled += np.bincount(bins + BINS * positive, minlength=2 * BINS).reshape(2, BINS)

    def add_served(self, goal: HeldGoal, level: int, bins: Indices, times: Indices) -> None:
        """Count scores that were served at `level` against the budget, after fading the earlier."""
        half_life = max(_HALF_LIFE_ALERTS / goal.target, goal.period)
        step = float(len(bins))
        if goal.measure == "alert_rate":
            step = self._advance_clock(times, half_life, goal.period)
        kept = 0.5 ** (step / half_life)
        if goal.measure == "alert_rate":  # a long step's beginning has faded by its end
            step = (1 - kept) * half_life / math.log(2)
        if self.exposure:  # before that, no threshold had been chosen
            alerts = int(np.count_nonzero(bins > level))
            self.overspent = self.overspent * kept + alerts - goal.target * step
        self.exposure = self.exposure * kept + step
        self.histograms[_SERVED] *= kept
        self.histograms[_SERVED] += np.bincount(bins, minlength=BINS)

    def forget_served(self) -> None:
        """Start a budget's counts afresh, and keep the labelled ones."""
        self.histograms[_SERVED] = 0
        self.exposure = 0.0
        self.overspent = 0.0
        self.clock = None

    def cut_for(self, goal: HeldGoal) -> Cut:
        """Return the threshold that would have held the goal on the counted scores."""
        if goal.is_budget:
            return self._cut_for_budget(goal)
        if self.positives < MIN_LABELS or (goal.find and self.negatives < MIN_LABELS):
            cautious = _EVEN_ODDS if goal.measure == "recall" else _SELECT_NONE
            return Cut(cautious, "too_few_labels", "too few predictions have got their labels")
        if goal.measure == "recall":
            return self._cut_for_recall(goal.target)
        return self._cut_for_precision(goal.target)

    def _cut_for_precision(self, target: float) -> Cut:
        """Select as many as can be, with that share of positives. Accuracy is such a share too."""
        negatives, positives = _above(self.histograms[:_SERVED])
        surplus = positives * (1 - target) - negatives * target
        if surplus.max() >= _MIN_SURPLUS:
            lowest = int(np.argmax(surplus >= 0))
            # Scores that no label has vouched for stay below the threshold.
            occupied = self.histograms[:_SERVED, lowest + 1 :].any(axis=0)
            return Cut(lowest + int(occupied.argmax()), "holding")
        if positives[0] * (1 - target) < 2 * _MIN_SURPLUS:
            return Cut(_SELECT_NONE, "too_few_labels", "too few predictions have got their labels")
        best = (positives / np.maximum(positives + negatives, MIN_LABELS)).max()
        if best >= target:
            return Cut(_SELECT_NONE, "too_few_labels", "too few labels show that it is reached")
        reason = f"the best threshold gives about {100 * best:.3g}% on recent labels"
        return Cut(_SELECT_NONE, "unreachable", reason)

    def _cut_for_recall(self, target: float) -> Cut:
        """Select as few as can be, with that share of all positives."""
        positives = self.histograms[_POSITIVES]
        enough = int(np.count_nonzero(_above(positives) >= target * positives.sum()))
        if not enough:
            return Cut(0, "unreachable", "the model gives too many of that class no chance at all")
        return Cut(enough - 1, "holding")

    def _cut_for_budget(self, goal: HeldGoal) -> Cut:
        """Select as many as the budget allows, less what was overspent."""
        budget = goal.target * self.exposure
        if not budget:
            span = ", over some record time" if goal.measure == "alert_rate" else ""
            return Cut(_SELECT_NONE, "too_few_labels", f"too few records have been scored{span}")
        served = self.histograms[_SERVED]
        alerts = _above(served)
        allowed = min(max(budget - _PAYBACK * self.overspent, 0), 2 * budget)
        level = int(np.argmax(alerts <= allowed))
        if served.sum() < budget:
            return Cut(level, "unreachable", "there are fewer records than that")
        if self.overspent < -budget / 2 and budget >= _HALF_LIFE_ALERTS / 2:
            return Cut(level, "unreachable", "too many records have the same score")
        return Cut(level, "holding")

    def _advance_clock(self, times: Indices, half_life: float, period: float) -> float:
        """Move the clock to these records' median time, and return the seconds that they took.

        The median ignores a few wrong times. The clock goes back only after a wrong jump ahead,
        since workers' records come a little out of order. A pause counts for one `period` at most,
        or its budget would be spent in a flood of false alarms.
        """
        known = np.sort(times[times >= 0])  # -1 is Kafka's "no timestamp"
        if not len(known):
            return 0.0
        early, now, late = known[np.arange(1, 4) * len(known) // 4].tolist()
        if self.clock is None:
            self.clock = now - 4 * (now - early)  # a block earlier
        seconds = (now - self.clock) / 1000
        if seconds > 0 or seconds < -half_life:
            self.clock = now
        seconds = max(seconds, 0.0)
        longest = _MAX_GAP_HALF_LIVES * half_life
        if not self.exposure:
            return min(seconds, longest)
        usual = self.exposure * len(times) / float(self.histograms[_SERVED].sum())
        if seconds > longest:
            return usual
        present = 4 * min(now - early, late - now) / 1000  # a pause is in only one of the two
        return min(seconds, max(period, _PAUSE_SLOWDOWN * max(usual, present)))


def _above(histograms: Floats) -> Floats:
    """Return, for each level, the count of the scores that are above its threshold."""
    counts = np.zeros_like(histograms)
    counts[..., -2::-1] = histograms[..., :0:-1].cumsum(axis=-1)
    return counts


def _each(seconds: float) -> str:
    """Name a rate's period, such as "a day"."""
    named = {1: "a second", 60: "a minute", 3600: "an hour", 86_400: "a day"}
    if seconds in named:
        return named[int(seconds)]
    if seconds % 86_400 == 0:
        return f"in {seconds / 86_400:,.0f} days"
    return f"in {seconds:,.6g} seconds"
