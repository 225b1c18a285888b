"""Keeps `labels.otherwise` from teaching events whose real labels are missing.

Silence means innocence only while labels flow. An *outage* is a run of unlabelled events that is
far longer than this stream's usual gaps between labels, together with the events on either side
that lost a part of their labels to it. While it lasts its events wait on, since their labels may
still be delivered. Once later events have labels again, its own expire unlearned: the few labelled
ones too, as those alone would teach that every event is of their class.

All times are record times in milliseconds, except `now`.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from math import sqrt

import msgspec

from stream_nb.join.census import Cohort, events_among
from stream_nb.join.clock import FOREVER, NEVER
from stream_nb.join.label_gaps import FIRST_GAP, SHORTEST_OUTAGE, LabelGaps
from stream_nb.join.slots_kernel import Records

_HALF_LIFE_WAITS = 4  # of the memory of gaps
_GAPS_TO_RELY_ON = 50  # with fewer, the waiting events' gaps count too
_BRIEF_SHARE_OF_WAIT = 0.25
_PLAUSIBLE_FALL = 4  # the labelled share may really fall by this factor
_LABELS_TO_RESUME = 30  # expected ones, to tell that the events after an outage lack none
_SHORT_OF_LABELS = 0.9  # a cohort with less than this share of its usual labels
_SIGNIFICANT_DEVIATIONS = 3
_CATCH_UP_MS = 5000  # overdue labels may go on arriving for this long after the last one


class OutageState(msgspec.Struct):
    """What the guard has learned and decided. It is stored with the waiting events."""

    gaps: LabelGaps = msgspec.field(default_factory=LabelGaps)
    last_deadline: int = NEVER  # of the settled events
    last_label: int = NEVER  # when the latest of their labels came
    # Events with a deadline in this half-open range are not learned. While the outage lasts, it
    # ends at FOREVER and nothing in it expires.
    outage_from: int = FOREVER
    outage_until: int = FOREVER


class OutageGuard:
    """Decides how far waiting events may expire, and which of them must not be learned."""

    def __init__(self, wait: int) -> None:
        self.state = OutageState()
        self.unassumed = 0  # overdue events that wait on because no label is coming
        self._wait = wait
        self._reviewed_until = NEVER
        self._overdue_labels = 0
        self._catching_up_until = NEVER

    def adopt(self, stored: OutageState) -> None:
        """Carry on from a former owner's state, unless this one is more recent."""
        if stored.last_deadline >= self.state.last_deadline:
            self.state = stored

    def note_settled(self, heads: Records) -> None:
        """Learn the usual gaps from slots whose wait is over."""
        state = self.state
        deadlines, labelled, times = events_among(heads)
        trusted = (deadlines < state.outage_from) | (deadlines >= state.outage_until)
        if not len(deadlines):
            return
        last = int(deadlines[-1])
        elapsed = max(last - state.last_deadline, 0)
        state.gaps.fade(0.5 ** (elapsed / (_HALF_LIFE_WAITS * self._wait)))
        state.gaps.add_events(labelled[trusted], last)
        if not trusted.all():
            state.gaps.open_events = 0
        state.last_deadline = max(state.last_deadline, last)
        state.last_label = int(times[labelled].max(initial=state.last_label))

    def review(self, cohorts: Sequence[Cohort], until: int, now: int) -> int:
        """Return the deadline before which events may expire. It is at most `until`."""
        state = self.state
        if state.outage_until == FOREVER:
            if self._labels_are_catching_up(cohorts, until, now):
                return min(until, state.outage_from)
        elif any(state.outage_from <= c.last_deadline < state.outage_until for c in cohorts):
            return min(until, state.outage_until)
        state.outage_from = state.outage_until = FOREVER
        self.unassumed = 0
        for run in _unlabelled_runs(cohorts):
            if self._mark_if_outage(cohorts, run, until):
                break
        lasting = state.outage_until == FOREVER
        return min(until, state.outage_from if lasting else state.outage_until)

    def _labels_are_catching_up(self, cohorts: Sequence[Cohort], until: int, now: int) -> bool:
        """Tell whether events that were overdue at the last review are still getting labels."""

        def labels_before(deadline: int) -> int:
            start = self.state.outage_from
            return sum(c.labelled for c in cohorts if start <= c.last_deadline < deadline)

        if labels_before(self._reviewed_until) > self._overdue_labels:
            self._catching_up_until = now + _CATCH_UP_MS
        self._reviewed_until = until
        self._overdue_labels = labels_before(until)
        return now < self._catching_up_until

    def _mark_if_outage(self, cohorts: Sequence[Cohort], run: range, until: int) -> bool:
        """Mark the outage around a run of unlabelled cohorts, if it is one and has come due."""
        state = self.state
        carried = state.gaps.open_events if run.start == 0 else 0
        size = carried + _events(cohorts[run.start : run.stop])
        first_gap = not state.gaps.count and run.start == 0
        if size <= (FIRST_GAP if first_gap else SHORTEST_OUTAGE):
            return False
        gaps = self._usual_gaps(cohorts, run)
        if not (first_gap or size > gaps.longest_by_chance) or self._labels_flowed(cohorts, run):
            return False

        silent_from = max([state.last_label, *(c.last_label for c in cohorts[: run.start])])
        before = [c for c in cohorts[: run.start] if c.last_deadline > silent_from]
        start = run.start - _leading_shortfall(before[::-1], gaps)
        if cohorts[start].first_deadline >= until:
            return False

        # A shorter silence may only mean that labels have become rarer, so it must lack more.
        silent_until = min([until, *(c.last_label for c in cohorts[run.stop :] if c.labelled)])
        margin = 1 if silent_until - silent_from >= self._wait else _PLAUSIBLE_FALL
        too_long = margin * gaps.longest_by_chance
        due = [cohort for cohort in cohorts if cohort.first_deadline < until]
        stop = self._end_of_outage(due, run, gaps, until)
        if stop is None:
            if run.stop == len(cohorts) and carried + _events(due[run.start :]) > too_long:
                self.unassumed = _events(due[start:])
        elif size > too_long:
            state.outage_until = cohorts[stop - 1].last_deadline + 1
            # If labels have really become rarer, a few such outages make that the usual.
            state.gaps.add(gaps.longest_by_chance)
        else:
            return False
        state.outage_from = cohorts[start].first_deadline
        return True

    def _end_of_outage(
        self, due: Sequence[Cohort], run: range, gaps: LabelGaps, until: int
    ) -> int | None:
        """Return the first cohort that has its usual labels again, or None if none is in sight."""
        if run.stop >= len(due):
            return None
        reach = due[run[-1]].last_deadline + self._wait  # no later event can have lost labels
        after = [cohort for cohort in due[run.stop :] if cohort.first_deadline <= reach]
        stop = run.stop + _leading_shortfall(after, gaps)
        usual_labels = gaps.label_share * _events(due[stop:])
        return stop if until > reach or usual_labels >= _LABELS_TO_RESUME else None

    def _usual_gaps(self, cohorts: Sequence[Cohort], run: range) -> LabelGaps:
        """Return the gaps to hold a run against. A young service adds those that still wait."""
        gaps = self.state.gaps
        if gaps.count >= _GAPS_TO_RELY_ON:
            return gaps
        gaps = msgspec.structs.replace(gaps)
        unlabelled = 0
        for cohort in (*cohorts[: run.start], *cohorts[run.stop :]):
            if cohort.labelled:
                usual = cohort.events / cohort.labelled
                gaps.add(unlabelled + usual)
                gaps.add(usual, cohort.labelled - 1)
            unlabelled = 0 if cohort.labelled else unlabelled + cohort.events
        return gaps

    def _labels_flowed(self, cohorts: Sequence[Cohort], run: range) -> bool:
        """Tell whether the run was brief, and labels of others came while all of it waited."""
        gaps = self.state.gaps
        first = cohorts[run.start].first_deadline
        if run.start == 0 and gaps.open_events:
            first = min(first, gaps.open_since)
        last = cohorts[run[-1]].last_deadline
        if last - first > _BRIEF_SHARE_OF_WAIT * self._wait:
            return False
        arrivals = [self.state.last_label, *(cohort.last_label for cohort in cohorts)]
        return any(last - self._wait < arrival <= first for arrival in arrivals)


def _events(cohorts: Sequence[Cohort]) -> int:
    return sum(cohort.events for cohort in cohorts)


def _unlabelled_runs(cohorts: Sequence[Cohort]) -> Iterator[range]:
    """Yield the index range of each run of cohorts in which no event has a label."""
    start = 0
    for has_labels, group in groupby(cohorts, lambda cohort: cohort.labelled > 0):
        stop = start + len(list(group))
        if not has_labels:
            yield range(start, stop)
        start = stop


def _leading_shortfall(cohorts: Sequence[Cohort], gaps: LabelGaps) -> int:
    """Count the first cohorts that together have clearly fewer labels than is usual."""
    if not gaps.count:
        return 0
    usual = [gaps.label_share * cohort.events for cohort in cohorts]
    lacks = (_SHORT_OF_LABELS * n - c.labelled for n, c in zip(usual, cohorts, strict=True))
    totals = list(accumulate(lacks, initial=0.0))
    count = totals.index(max(totals))
    deviation = sqrt(gaps.burstiness * sum(usual[:count]))
    return count if totals[count] > _SIGNIFICANT_DEVIATIONS * deviation else 0
