"""The judge's findings on a replay: the verdict, a held goal's yield, challengers and segments."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from stream_nb.offline.backtest.pairing import Entry, compare_models
from stream_nb.offline.backtest.timeline import ClassSeries, Series
from stream_nb.records.batch import Floats, Indices
from stream_nb.scoring.goal import parse_alerts
from stream_nb.scoring.judge import (
    FEWEST_ANSWERS,
    FEWEST_OF_CLASS,
    Aim,
    Held,
    Judge,
    Verdict,
    catches,
    meets,
)
from stream_nb.scoring.names import short_names
from stream_nb.scoring.segments import Segments, WeakSegment, weak_segments
from stream_nb.scoring.tally import Tally
from stream_nb.scoring.uncertainty import Comparison

Scores = dict[str, float | None]

_DAY_MS = 86_400_000
_PERIODS = 8  # into which the scored records are cut, to see how much a held score varies


@dataclass(frozen=True)
class Rival:
    """How the model fared against one challenger."""

    name: str
    scores: Scores  # the challenger's, on the goal
    shown: str  # its value of the measure, in words
    result: Comparison | None  # for the model; None if they cannot be compared
    lead: float = 0.0  # the model's


@dataclass(frozen=True)
class Judgement:
    """All that follows from the goal, over the records of the headline."""

    verdict: Verdict  # against guessing
    scores: Scores
    # What a held goal yielded. For a budget in record time, its key is "alerts_per_day".
    held: Held | None = None
    held_sentence: str = ""
    alerts_per_day: float | None = None  # predictions of the class to find; it takes record times
    rivals: list[Rival] = field(default_factory=list)  # the best first
    segments: dict[str, dict[str, Scores]] = field(default_factory=dict)  # the largest first
    weak_segments: list[WeakSegment] = field(default_factory=list)

    @property
    def satisfied(self) -> bool:
        """True if the model beats guessing, and keeps any goal that it holds."""
        return self.verdict.standing == "beats" and (self.held is None or self.held.met)

    def rivals_that(self, result: Comparison | None) -> list[Rival]:
        """Return the challengers against which the model has this result."""
        return [rival for rival in self.rivals if rival.result == result]

    @property
    def rival_sentences(self) -> Iterator[str]:
        """Name the challengers that won, that lost, and that were too close to tell."""
        short = short_names(rival.name for rival in self.rivals)
        ties = self.rivals_that("ties")
        for sentence, rivals in (
            ("It is beaten by {}.", self.rivals_that("loses")),
            ("It beats {}.", self.rivals_that("beats")),
            ("It is behind {}, but not clearly.", [rival for rival in ties if rival.lead < 0]),
            ("It is ahead of {}, but not clearly.", [rival for rival in ties if rival.lead > 0]),
            ("It is level with {}.", [rival for rival in ties if rival.lead == 0]),
            ("It is not compared with {}, which scored other records.", self.rivals_that(None)),
        ):
            if rivals and self.verdict.standing != "unknown":
                yield sentence.format(" and ".join(f"{short[r.name]} ({r.shown})" for r in rivals))


def judge_replay(
    judge: Judge,
    model: Entry,
    challengers: Mapping[str, Entry],
    segments: Segments,
    series: Series | None = None,
    first_record: int = 0,
) -> Judgement:
    """Judge the headline's records, which begin at `first_record` of the model's `series`."""
    tally = model.tally
    aim = judge.aim(tally)
    verdict = judge.verdict(tally, aim)
    periods = _Periods.of(series, first_record)
    held = None if verdict.standing == "unknown" else _held(judge, verdict, periods)
    if held and not _has_enough_behind_it(held, tally, aim):
        held = Held(held.key, held.target, held.value, held.low, held.high, met=False)
    rivals = [_rival(judge, aim, model, name, entry) for name, entry in challengers.items()]
    alerts = periods.alerts_and_days(aim.sought) if periods else None
    return Judgement(
        verdict,
        judge.scores(tally, aim),
        held,
        _describe_held(held, tally, aim) if held else "",
        float(alerts[0].sum() / alerts[1].sum()) if alerts else None,
        sorted(rivals, key=lambda rival: rival.lead),
        {
            name: {
                value: judge.scores(each, aim)
                for value, each in sorted(values.items(), key=lambda item: -item[1].labelled)
            }
            for name, values in segments.items()
        },
        weak_segments(judge, segments, aim),
    )


def _rival(judge: Judge, aim: Aim, model: Entry, name: str, entry: Entry) -> Rival:
    scores = judge.scores(entry.tally, aim)
    shown = _show(aim, scores)
    if not model.tally.labelled or entry.tally.labelled != model.tally.labelled:
        return Rival(name, scores, shown, None)
    return Rival(name, scores, shown, *compare_models(judge, aim, model, entry))


def _show(aim: Aim, scores: Scores) -> str:
    """Put a challenger's scores in few words."""
    value = scores[aim.measure]
    if value is None:
        return "no score"
    if aim.measure == "accuracy":
        return f"{value:.1%}"
    if aim.measure == "answered":
        return f"answers {value:.1%}, {scores['answered_accuracy'] or 0:.1%} rightly"
    shown = f"cost {value:.3g}" if aim.measure == "cost" else f"average precision {value:.3f}"
    return f"{shown}, catches {scores['recall'] or 0:.1%}" if aim.sought else shown


@dataclass(frozen=True)
class _Periods:
    """The whole stretches of a series from some record on, grouped into a few periods."""

    series: Series
    bounds: Indices  # of the periods, as numbers of stretches

    @classmethod
    def of(cls, series: Series | None, first_record: int) -> "_Periods | None":
        if series is None:
            return None
        # The stretch that holds the first record only gives the time at which the next begins.
        start = int(series.ends.searchsorted(first_record, "right")) + 1
        if len(series.ends) - start < _PERIODS:
            return None
        return cls(series, np.linspace(start, len(series.ends), _PERIODS + 1).astype(np.int64))

    def sums(self, counts: Indices) -> Indices:
        return np.add.reduceat(counts, self.bounds[:-1])

    def of_class(self, name: str | None) -> ClassSeries:
        nothing = np.zeros(len(self.series.ends), np.int64)
        return self.series.classes.get(name or "", ClassSeries(nothing, nothing, nothing, nothing))

    def alerts_and_days(self, name: str | None) -> tuple[Indices, Floats] | None:
        """Return each period's predictions of a class and its length, if records have times."""
        times = self.series.times
        if times is None or name not in self.series.classes:
            return None
        days = np.diff(times[self.bounds - 1]) / _DAY_MS
        return (self.sums(self.of_class(name).alerts), days) if days.any() else None

    def parts_and_wholes(self, key: str, sought: str | None) -> tuple[Indices, Indices]:
        """Return the two counts in each period whose ratio a held goal is about."""
        series = self.series
        own = self.of_class(sought)
        part, whole = {
            "accuracy": (series.right, series.answered),
            "precision": (own.caught, own.flagged),
            "recall": (own.caught, own.support),
            "alerts": (own.flagged, series.labelled),
        }[key]
        return self.sums(part), self.sums(whole)


def _held(judge: Judge, verdict: Verdict, periods: _Periods | None) -> Held | None:
    """Return a held goal's yield, with a range that covers both chance and the stream's changes."""
    held = verdict.held
    if periods is None:
        return held
    if held:
        error = _ratio_error(*periods.parts_and_wholes(held.key, verdict.sought))
        reach = judge.standard_errors * error
        low = max(min(held.low, held.value - reach), 0.0)
        high = min(max(held.high, held.value + reach), 1.0)
        return Held(held.key, held.target, held.value, low, high, held.met)
    per_second = parse_alerts(judge.goal.alerts).per_second if judge.goal.alerts else None
    counted = periods.alerts_and_days(verdict.sought)
    if not (per_second and counted):
        return None
    alerts, days = counted
    target = per_second * _DAY_MS / 1000
    rate = float(alerts.sum() / days.sum())
    by_chance = judge.standard_errors * math.sqrt(alerts.sum()) / float(days.sum())
    reach = max(by_chance, judge.standard_errors * _ratio_error(alerts, days))
    met = meets("alerts", target, rate - by_chance, rate + by_chance)
    return Held("alerts_per_day", target, rate, max(rate - reach, 0.0), rate + reach, met)


def _ratio_error(parts: Indices, wholes: Indices | Floats) -> float:
    """Return the standard error of sum(parts) / sum(wholes), by the method of batch means."""
    if not wholes.sum():
        return 0.0
    residuals = parts - wholes * (parts.sum() / wholes.sum())
    return float(math.sqrt(len(parts) * residuals.var(ddof=1)) / wholes.sum())


def _has_enough_behind_it(held: Held, tally: Tally, aim: Aim) -> bool:
    """Return False if a goal is kept only by flagging or answering next to nothing."""
    if held.key == "precision":
        return catches(tally, aim.sought or "").caught >= FEWEST_OF_CLASS
    return held.key != "accuracy" or tally.answered >= FEWEST_ANSWERS


def _describe_held(held: Held, tally: Tally, aim: Aim) -> str:
    """Say what a held goal yields, or that it cannot be reached."""
    form = ",.1f" if held.key == "alerts_per_day" else ".1%"
    goal = {
        "alerts_per_day": f"{held.target:,.6g} alerts a day",
        "alerts": f"alerts on {held.target * 100:g}% of records",
    }.get(held.key, f"{held.target * 100:g}% {held.key}")
    result = f"{held.value:{form}} ({held.low:{form}} to {held.high:{form}})"
    if not _has_enough_behind_it(held, tally, aim):
        return f"The goal of {goal} cannot be reached: next to no record is sure enough."
    if held.met:
        return f"Holding the goal of {goal} yields {result}."
    failure = "cannot be" if held.key in ("precision", "accuracy") else "is not"
    return f"The goal of {goal} {failure} reached on these records: it yields {result}."
