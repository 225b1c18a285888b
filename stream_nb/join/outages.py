"""Keeps `labels.otherwise` from teaching events whose real labels are missing.

Silence means innocence only while labels flow. An *outage* is a run of unlabelled events that is
far longer than this stream's usual gaps between labels, together with the events on either side
that lost a part of their labels to it. While it lasts its events wait on, since their labels may
still be delivered. Once later events have labels again, its own expire unlearned: the few labelled
ones too, as those alone would teach that every event is of their class.

All times are record times in milliseconds, except `now`.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate, dropwhile, groupby
from math import sqrt

import msgspec
import numpy as np

from stream_nb.join.census import Census, Cohort, EventColumns, events_among, pooled
from stream_nb.join.clock import FOREVER, NEVER
from stream_nb.join.label_gaps import FIRST_GAP, SHORTEST_OUTAGE, LabelGaps
from stream_nb.join.slots_kernel import Records
from stream_nb.records.batch import Mask

_HALF_LIFE_WAITS = 4  # of the memory of gaps
_GAPS_TO_RELY_ON = 50  # with fewer, the waiting events' gaps count too
_BRIEF_SHARE_OF_WAIT = 0.25  # a run this brief is no outage if other labels came while it waited
_BURSTS_PER_WAIT = 20  # events within `wait` / 20 are one burst, and a longer pause ends it
_PLAUSIBLE_FALL = 4  # the labelled share may really fall by this factor
_LABELS_TO_RESUME = 30  # expected ones, to tell that the events after an outage lack none
_SHORT_OF_LABELS = 0.9  # a cohort with less than this share of its usual labels
_SIGNIFICANT_DEVIATIONS = 3
_CATCH_UP_MS = 5000  # overdue labels may go on arriving for this long after the last one
_LONG_OUTAGE_COHORTS = 1000  # in each partition; steady traffic gives that many in four waits
_GROWTH_BETWEEN_REVIEWS = 1.03  # of a long outage's cohorts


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
        self._burst_ms = max(wait // _BURSTS_PER_WAIT, 1)
        self._reviewed_until = NEVER
        self._overdue_labels = 0
        self._catching_up_until = NEVER
        self._reviewed_cohorts = 0
        self._reviewed_labels = 0

    def adopt(self, stored: OutageState) -> None:
        """Carry on from a former owner's state, unless this one is more recent."""
        if stored.last_deadline >= self.state.last_deadline:
            self.state = stored

    def note_settled(self, heads: Records) -> None:
        """Learn the usual gaps from slots whose wait is over."""
        state = self.state
        events = events_among(heads)
        deadlines = events.deadlines
        if not len(deadlines):
            return
        last = int(deadlines[-1])
        elapsed = max(last - state.last_deadline, 0)
        state.gaps.fade(0.5 ** (elapsed / (_HALF_LIFE_WAITS * self._wait)))
        trusted = (deadlines < state.outage_from) | (deadlines >= state.outage_until)
        state.gaps.add_events(self._label_pattern(events, trusted), last)
        if not trusted.all():
            state.gaps.open_events = 0
        state.last_deadline = max(state.last_deadline, last)
        state.last_label = int(events.times[events.labelled].max(initial=state.last_label))

    def _label_pattern(self, events: EventColumns, trusted: Mask) -> Mask:
        """Return, for each event outside an outage, whether it got a label, in the order to count.

        The usual gaps between labels are learned from this, to tell when labels have stopped. A
        series of records that came labelled, such as a training set, says nothing of that, so it
        counts as one. Events of about one time are shuffled, since their order is an accident.
        """
        follows_labelled = np.roll(events.came_labelled, 1)
        follows_labelled[0] = not self.state.gaps.open_events
        rows = np.flatnonzero(trusted & ~(events.came_labelled & follows_labelled))
        bursts = (events.deadlines[rows] - events.deadlines[0]) // self._burst_ms
        places = bursts + np.random.default_rng(0).random(len(rows))
        pattern: Mask = events.labelled[rows[places.argsort()]]
        return pattern

    def review(self, censuses: Sequence[Census], until: int, now: int) -> int:
        """Return the deadline before which events may expire. It is at most `until`.

        One outage is marked at a time. One that has ended stays marked until its events are gone.
        One that lasts is judged afresh each time, unless its labels are just being delivered.
        """
        state = self.state
        if self._long_outage_goes_on(censuses):
            return min(until, state.outage_from)
        cohorts = pooled(censuses)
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
        self._overdue_labels = self._labels_in_outage(cohorts, until)  # its start may have moved
        lasting = state.outage_until == FOREVER
        return min(until, state.outage_from if lasting else state.outage_until)

    def _long_outage_goes_on(self, censuses: Sequence[Census]) -> bool:
        """Tell whether a long outage has had no label and little growth since its last review.

        A review reads every cohort, and an outage adds cohorts without end. Reviewing each time
        would slow a worker or a replay ever more.
        """
        cohorts = sum(len(census.cohorts) for census in censuses)
        labels = sum(census.labelled for census in censuses)
        is_long = self.unassumed and cohorts > _LONG_OUTAGE_COHORTS * len(censuses)
        similar = (
            self._reviewed_cohorts <= cohorts < _GROWTH_BETWEEN_REVIEWS * self._reviewed_cohorts
        )
        if is_long and similar and labels == self._reviewed_labels:
            return True
        self._reviewed_cohorts = cohorts
        self._reviewed_labels = labels
        return False

    def _labels_are_catching_up(self, cohorts: Sequence[Cohort], until: int, now: int) -> bool:
        """Tell whether events that were overdue at the last review are still getting labels."""
        if self._labels_in_outage(cohorts, self._reviewed_until) > self._overdue_labels:
            self._catching_up_until = now + _CATCH_UP_MS
        self._reviewed_until = until
        self._overdue_labels = self._labels_in_outage(cohorts, until)
        return now < self._catching_up_until

    def _labels_in_outage(self, cohorts: Sequence[Cohort], until: int) -> int:
        """Count the labelled events that are due from the outage's start to `until`."""
        return sum(c.labelled for c in cohorts if self.state.outage_from <= c.last_deadline < until)

    def _mark_if_outage(self, cohorts: Sequence[Cohort], run: range, until: int) -> bool:
        """Mark the outage around a run of unlabelled cohorts, if it is one and has come due.

        While the run's end is not in sight, it is marked as lasting, so that its events wait on.
        """
        state = self.state
        tail = self._tail_of_labelled_burst(cohorts, run)
        run = run[tail:]
        carried = state.gaps.open_events if run.start == 0 else 0  # already settled
        size = carried + _events(cohorts[run.start : run.stop])
        first_gap = not state.gaps.count and run.start == 0
        if size <= (FIRST_GAP if first_gap else SHORTEST_OUTAGE):
            return False
        gaps = self._usual_gaps(cohorts, run)
        if not (first_gap or size > gaps.longest_by_chance) or self._labels_flowed(cohorts, run):
            return False

        # Events that still waited when labels stopped may have lost theirs too.
        silent_from = max([state.last_label, *(c.last_label for c in cohorts[: run.start])])
        before = [c for c in cohorts[: run.start] if c.last_deadline > silent_from]
        start = run.start if tail else run.start - _leading_shortfall(before[::-1], gaps)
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

    def _tail_of_labelled_burst(self, cohorts: Sequence[Cohort], run: range) -> int:
        """Count the run's first cohorts that only end a burst whose labels have come."""
        before = cohorts[run.start - 1].last_deadline if run.start else self.state.last_deadline
        for count, index in enumerate(run):
            if cohorts[index].first_deadline - before > self._burst_ms:
                return count if count and self._labels_flowed(cohorts, run[:count]) else 0
            before = cohorts[index].last_deadline
        return 0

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
        # Wholly labelled bursts before the run may be a training set; see `_label_pattern`.
        before = self._burst_counts(cohorts[: run.start])
        before = dropwhile(lambda counts: counts[0] == counts[1], before)
        unlabelled = 0
        for events, labelled in (*before, *self._burst_counts(cohorts[run.stop :])):
            if labelled:
                usual = events / labelled
                gaps.add(unlabelled + usual)
                gaps.add(usual, labelled - 1)
            unlabelled = 0 if labelled else unlabelled + events
        return gaps

    def _burst_counts(self, cohorts: Sequence[Cohort]) -> Iterator[tuple[int, int]]:
        """Yield the number of events in each burst, and how many of them have a label."""
        start = cohorts[0].first_deadline if cohorts else 0
        for _, group in groupby(cohorts, lambda c: (c.first_deadline - start) // self._burst_ms):
            burst = list(group)
            yield _events(burst), sum(cohort.labelled for cohort in burst)

    def _labels_flowed(self, cohorts: Sequence[Cohort], run: range) -> bool:
        """Tell whether the run was brief, and labels of others came while all of it waited."""
        state = self.state
        first = cohorts[run.start].first_deadline
        continues_settled = run.start == 0 and first - state.last_deadline <= self._burst_ms
        if continues_settled and state.gaps.open_events:
            first = min(first, state.gaps.open_since)
        last = cohorts[run[-1]].last_deadline
        if last - first > _BRIEF_SHARE_OF_WAIT * self._wait:
            return False
        arrivals = [state.last_label, *(cohort.last_label for cohort in cohorts)]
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
