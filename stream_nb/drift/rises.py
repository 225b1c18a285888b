"""Whether a rise in an error rate is large and beyond doubt, in compiled code."""

import math
from typing import NamedTuple

from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Floats, Indices

NONE = -1
GROUP = 16  # labels that go into ADWIN as one value
_HISTORY, _SHORTEST_BASELINE = 512, 16  # groups
_SUSPECT_FOR = 32  # groups after ADWIN sees a change
_SPANS = (2, 4, 8, 16, 32, 64, 128)
_CRITICAL_G, _CONFIRMING_G = 32.0, 12.0


class Series(NamedTuple):
    """Groups of labels: those that were remembered, then the new ones."""

    sums: Indices  # a running count of errors: before each group, and after the last
    firsts: Indices  # as of each new group, the oldest that is remembered


@entry_point
def first_rise(
    series: Series, changes: Floats, suspect: int, worth: float, witness: Series, witnessed: bool
) -> tuple[int, int, float, float]:
    """Fills in `series.firsts`. `changes` has ADWIN's width and total where it saw one, else 0.

    Returns for how many groups it is still suspect; the first new group that raises an alarm,
    or NONE; and the error rate before and after.
    """
    sums, first, alarm, before, after = series.sums, 0, NONE, 0.0, 0.0
    for group in range(len(changes)):
        end = len(sums) - len(changes) + group
        first, width = max(first, end - _HISTORY), int(changes[group, 0])
        if width:
            suspect = _SUSPECT_FOR
            better = changes[group, 1] * (end - first) < (sums[end] - sums[first]) * width
            if better and width >= _SHORTEST_BASELINE:  # the new normal
                first = max(first, end - width)
        series.firsts[group], suspect = first, max(suspect - 1, 0)
        if suspect % 2 and alarm == NONE:
            span, before, after = _clearest_rise(series, group, worth)
            if span and (not witnessed or _has_risen(witness, group, span)):
                alarm = group
    return suspect, alarm, before, after


@compiled
def _clearest_rise(series: Series, group: int, worth: float) -> tuple[int, float, float]:
    """The longest span that rose enough, or 0; and the rates of the clearest one."""
    longest, clearest = 0, (0.0, 0.0, 0.0)
    for span in _SPANS:
        older, before, after = _split(series, group, span)
        # A low error rate matters once it triples.
        if older and after - before >= min(worth, max(2 * before, worth / 5)):
            g = _surprise(older, span, before, after)
            if g >= _CRITICAL_G:
                longest, clearest = span, (g, before, after) if g > clearest[0] else clearest
    return longest, clearest[1], clearest[2]


@compiled
def _has_risen(series: Series, group: int, longest_span: int) -> bool:
    risen = False
    for span in _SPANS:
        older, before, after = _split(series, group, span)
        if span <= longest_span and after > before:
            risen |= _surprise(older, span, before, after) >= _CONFIRMING_G
    return risen


@compiled
def _split(series: Series, group: int, span: int) -> tuple[int, float, float]:
    """The groups before a recent span, their error rate, and the span's. Zeros if too few."""
    sums, first = series.sums, series.firsts[group]
    end = len(sums) - len(series.firsts) + group
    older = end - span - first
    if older < _SHORTEST_BASELINE:
        return 0, 0.0, 0.0
    before, after = sums[end - span] - sums[first], sums[end] - sums[end - span]
    return older, before / older / GROUP, after / span / GROUP


@compiled
def _surprise(older: int, span: int, before: float, after: float) -> float:
    """The G statistic of a split."""
    pooled = (older * before + span * after) / (older + span)
    return 2 * GROUP * (older * _divergence(before, pooled) + span * _divergence(after, pooled))


@compiled
def _divergence(share: float, expected: float) -> float:
    wrong = share * math.log(share / expected) if share > 0 else 0.0
    return wrong + ((1 - share) * math.log((1 - share) / (1 - expected)) if share < 1 else 0.0)
