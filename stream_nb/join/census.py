"""Counts of the events that wait, by when they are due and by whether they have a label."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from stream_nb.join.clock import NEVER
from stream_nb.join.rules_kernel import LABELLED, LEARNED, WAITING
from stream_nb.join.slots_kernel import Records
from stream_nb.records.batch import Indices, Mask

_COHORTS_PER_WAIT = 256


@dataclass
class Cohort:
    """Events that are due at about the same time. Times are in milliseconds."""

    events: int
    labelled: int  # of those events
    first_deadline: int
    last_deadline: int
    last_label: int  # when the latest of their labels came

    def absorb(self, other: "Cohort") -> None:
        """Add another cohort's events to this one."""
        self.events += other.events
        self.labelled += other.labelled
        self.first_deadline = min(self.first_deadline, other.first_deadline)
        self.last_deadline = max(self.last_deadline, other.last_deadline)
        self.last_label = max(self.last_label, other.last_label)


class Census:
    """The cohorts of one store. It follows the store's changes, so a rebuild restores it too."""

    def __init__(self, wait: int) -> None:
        self._width = max(wait // _COHORTS_PER_WAIT, 1)
        self.cohorts: dict[int, Cohort] = {}  # by deadline // width
        self.labelled = 0  # events, in all cohorts

    def update(self, removed: Records, added: Records) -> None:
        """Take note of the heads of the slots that left the store, and of those that entered."""
        for key, cohort in self._grouped(added).items():
            self.labelled += cohort.labelled
            if key in self.cohorts:
                self.cohorts[key].absorb(cohort)
            else:
                self.cohorts[key] = cohort
        for key, gone in self._grouped(removed).items():
            cohort = self.cohorts[key]
            cohort.events -= gone.events
            cohort.labelled -= gone.labelled
            self.labelled -= gone.labelled
            if not cohort.events:
                del self.cohorts[key]

    def _grouped(self, heads: Records) -> dict[int, Cohort]:
        """Count the events among these heads into cohorts."""
        deadlines, labelled, times, _ = events_among(heads)
        if not len(deadlines):
            return {}
        keys, starts, sizes = np.unique(
            deadlines // self._width, return_index=True, return_counts=True
        )
        columns = (
            sizes,
            np.add.reduceat(labelled.astype(np.int64), starts),
            deadlines[starts],
            deadlines[starts + sizes - 1],
            np.maximum.reduceat(np.where(labelled, times, NEVER), starts),
        )
        cohorts = map(Cohort, *(column.tolist() for column in columns))
        return dict(zip(keys.tolist(), cohorts, strict=True))


class EventColumns(NamedTuple):
    """Events in the order of their deadlines. A record that came with its label is one too."""

    deadlines: Indices
    labelled: Mask
    times: Indices  # of a labelled event, when its label came
    came_labelled: Mask


def events_among(heads: Records) -> EventColumns:
    """Return the events among these slots, without early labels and the ids of joined events."""
    states = heads["state"]
    labelled = (states == LABELLED) | (states == LEARNED)
    rows = np.flatnonzero(labelled | (states == WAITING))
    rows = rows[heads["deadline"][rows].argsort(kind="stable")]
    came_labelled = states[rows] == LEARNED
    return EventColumns(heads["deadline"][rows], labelled[rows], heads["time"][rows], came_labelled)


def pooled(censuses: Iterable[Census]) -> list[Cohort]:
    """Return the cohorts of several stores as one list, the soonest due first."""
    merged: dict[int, Cohort] = {}
    for census in censuses:
        for key, cohort in census.cohorts.items():
            if key in merged:
                merged[key].absorb(cohort)
            else:
                merged[key] = replace(cohort)
    return [merged[key] for key in sorted(merged)]
