"""The goal's scores by the values of `goal.segments`, and the segments that are clearly worse.

    segments = keeper.recent_segments()              # {field: {value: Tally}}; or total_segments()
    whole = add_segments(segments, another_workers)
    judge.scores(whole["priority"]["1"], aim)
    for weak in weak_segments(judge, whole, aim): weak.field, weak.value, weak.sentence

A record without the field counts under NO_PREDICTION (`__none__`), and values past the
scorekeeper's room count together under OTHER_CLASSES (`__other__`).
"""

import math
from collections.abc import Iterator
from statistics import NormalDist
from typing import NamedTuple

from msgspec import Struct

from stream_nb.scoring.judge import Aim, Judge, catches
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, shorten
from stream_nb.scoring.tally import Tally
from stream_nb.scoring.uncertainty import Sample

Segments = dict[str, dict[str, Tally]]  # by field, then by value

_FEWEST = 20  # labels behind a segment's score, and behind that of the rest
_WORSE_RATIO = 1.25  # of a segment's loss to the rest's; a smaller gap is not worth a look
_SMALLEST_GAP = 0.02  # between two shares


class WeakSegment(Struct, frozen=True):
    """A segment that scores clearly worse than the other records."""

    field: str
    value: str
    score: str  # accuracy, recall, cost, answered_accuracy or answered
    own: float
    others: float
    sentence: str


class _Score(NamedTuple):
    """A score as a loss for each record, which is 1 or 0 where the score is a share."""

    name: str
    wording: str
    losses: Sample


def add_segments(first: Segments, second: Segments) -> Segments:
    total = {field: dict(values) for field, values in first.items()}
    for field, values in second.items():
        own = total.setdefault(field, {})
        for value, tally in values.items():
            own[value] = own.get(value, Tally()) + tally
    return total


def weak_segments(judge: Judge, segments: Segments, aim: Aim) -> list[WeakSegment]:
    """Find the segments that are clearly worse than the rest of their field, the worst first.

    Many segments give chance many tries, so the bar rises with their number (Bonferroni's rule).
    """
    tries = max(sum(map(len, segments.values())), 1)
    bar = -NormalDist().inv_cdf(NormalDist().cdf(-judge.standard_errors) / tries)
    found = []
    for field, values in segments.items():
        scores = {value: list(_scores(judge, tally, aim)) for value, tally in values.items()}
        wholes = [_pooled(column) for column in zip(*scores.values(), strict=True)]
        for value, own in scores.items():
            for score, whole in zip(own, wholes, strict=True):
                if value != OTHER_CLASSES and _is_clearly_worse(score, whole, bar):
                    found.append(_describe(field, value, score, whole.without(score.losses)))
                    break
    return sorted(found, key=lambda weak: -abs(weak.own - weak.others))


def _scores(judge: Judge, tally: Tally, aim: Aim) -> Iterator[_Score]:
    """Yield the scores on which segments are compared.

    A class to find goes by recall, since average precision also follows how common the class is.
    """
    labelled = tally.labelled
    if aim.measure == "average_precision":
        support, caught, _ = catches(tally, aim.sought or "")
        yield _Score("recall", "recall", Sample.of_share(support - caught, support))
    elif aim.measure == "cost":
        yield _Score("cost", "the cost of a record", judge.cost(tally))
    elif aim.measure == "answered":
        answered = tally.answered
        wrong = Sample.of_share(answered - tally.right, answered)
        yield _Score("answered_accuracy", "the answers' accuracy", wrong)
        unanswered = Sample.of_share(labelled - answered, labelled)
        yield _Score("answered", "the share answered", unanswered)
    else:
        yield _Score("accuracy", "accuracy", Sample.of_share(labelled - tally.right, labelled))


def _pooled(scores: tuple[_Score, ...]) -> Sample:
    return Sample(*map(sum, zip(*(score.losses for score in scores), strict=True)))


def _is_clearly_worse(score: _Score, whole: Sample, bar: float) -> bool:
    """Test whether a segment's mean loss exceeds the rest's by much, and by `bar` errors."""
    own = score.losses
    rest = whole.without(own)
    if min(own.size, rest.size) < _FEWEST:
        return False
    gap = own.mean - rest.mean
    # A few rare losses would pass for a clear gap by the whole's variance alone.
    variance = max(whole.variance, own.variance)
    error = math.sqrt(variance / own.size + whole.variance / rest.size)
    large = own.mean > _WORSE_RATIO * rest.mean
    if score.name != "cost":
        large = (large or 1 - rest.mean > _WORSE_RATIO * (1 - own.mean)) and gap >= _SMALLEST_GAP
    return large and gap > bar * error


def _describe(field: str, value: str, score: _Score, rest: Sample) -> WeakSegment:
    own = score.losses.mean
    others = rest.mean
    form = ".3g"
    if score.name != "cost":
        own = 1 - own
        others = 1 - others
        form = ".1%"
    shown = "missing" if value == NO_PREDICTION else repr(shorten(value))
    sentence = (
        f"Where {shorten(field)} is {shown}, {score.wording} is clearly worse: {own:{form}} on"
        f" {score.losses.size:,.0f} labels, against {others:{form}} elsewhere."
    )
    return WeakSegment(field, value, score.name, own, others, sentence)
