"""The late-label join in a replay: each label is learned right where it stands in the history."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from msgspec import structs

from stream_nb.formats.decoder import Decoded
from stream_nb.join.arrivals import Arrivals
from stream_nb.join.clock import RecordClock
from stream_nb.join.events import (
    Joined,
    describe_context,
    keeping_evidence,
    pack_events,
    unpack_events,
)
from stream_nb.join.joiner import FOREVER, Event, Findings, Joiner, Label, Release
from stream_nb.join.store import EARLY, LABELLED, STEP_BYTES, WAITING, SlotStore
from stream_nb.model.saved_evidence import Lateness, Served
from stream_nb.model.scores import Scores, join_scores
from stream_nb.records.batch import Batch, Indices, concatenate
from stream_nb.records.schema import Schema

from ..config import LabelSettings

_EXPIRE_EVERY = 1000  # messages, counted from the source's start, so that every run is the same


class Learner(NamedTuple):
    schema: Schema
    views: int
    classes: Callable[[], list[str]]
    # With each row's note, which comes back with its label.
    run: Callable[[Batch, Lateness], tuple[Scores, list[Any]]]


class Stretch(NamedTuple):
    scores: Scores  # of the decoded batch's rows
    notes: list[Any]


# Told at once, since a long gap may settle every waiting event. With when each was learned.
OnJoined = Callable[[Indices, Joined], None]


class ReplayJoin:
    def __init__(self, settings: LabelSettings, learner: Learner) -> None:
        self._learner = learner
        self._store = SlotStore(settings.directory)
        self._joiner = Joiner(
            self._store, settings.wait_ms, settings.otherwise, settings.max_waiting
        )
        self._clock = RecordClock()
        self._contexts: dict[int, bytes] = {}
        self.found = Findings()

    def summary(self) -> dict[str, int]:
        """What became of the labels, and of the events that were not learned."""
        counts, found = self._joiner.counts, self.found
        waiting = {
            "events_waiting": counts[WAITING] + counts[LABELLED],
            "labels_waiting": counts[EARLY],
        }
        unlearned = {
            f"events_{reason}": count for reason, count in found.unlearned.items() if count
        }
        return {"joined": 0, **found.labels, **unlearned, **waiting}

    def feed(self, decoded: Decoded, stamps: Indices, first: int, on_joined: OnJoined) -> Stretch:
        """`stamps` has a time for each message, and `first` is the first one's number."""
        cuts = [
            0,
            *range(-first % _EXPIRE_EVERY or _EXPIRE_EVERY, len(stamps), _EXPIRE_EVERY),
            len(stamps),
        ]
        arrivals, parts, notes = Arrivals(decoded), [], []
        self.found.unlearned["no_id"] += arrivals.without_id
        watermark = self._clock.watermark
        times, since, marks = self._clock.read(stamps, FOREVER)
        items, places = arrivals.items(
            times, since, 0, arrivals.rows.tolist(), decoded.late.messages.tolist()
        )
        for start, end in pairwise(cuts):
            if (first + start) % _EXPIRE_EVERY == 0:
                until = int(marks[start - 1]) if start else watermark
                self._expire(until, first + start, on_joined)
            rows = np.arange(*decoded.messages.searchsorted([start, end]))
            own = slice(*places.searchsorted([start, end]))
            part, releases = self._run(decoded, rows, items[own], places[own])
            parts.append(part.scores)
            notes += part.notes
            if releases:
                on_joined(first + places[own][[r.after for r in releases]], self._unpack(releases))
        self.found.delays.clear()
        return Stretch(join_scores(parts), notes)

    def finish(self, records: int, on_joined: OnJoined) -> None:
        self._expire(self._clock.watermark, records - 1, on_joined)
        self._store.close()

    def _expire(self, until: int, record: int, on_joined: OnJoined) -> None:
        finished = False
        while not finished:
            finished = self._joiner.expire(until, FOREVER, STEP_BYTES, self.found)
            self._joiner.flush()
            releases, self.found.releases = self.found.releases, []
            if releases:
                joined = self._unpack(releases)
                self._learner.run(joined.batch, joined.lateness)
                on_joined(np.full(len(joined.batch), record), joined)

    def _run(
        self, decoded: Decoded, rows: Indices, items: list[Event | Label], places: Indices
    ) -> tuple[Stretch, list[Release]]:
        """Until it is predicted, an event is only its row's number, in the context 0."""
        learner, joiner = self._learner, self._joiner
        joiner.meet(items, 0, self.found)
        releases, self.found.releases = self.found.releases, []
        events = [item for item in items if isinstance(item, Event)]
        first_row = int(rows[0]) if len(rows) else 0
        waiting = np.array([event.event - first_row for event in events], np.int64)
        batch = decoded.batch.take(rows)
        kept = keeping_evidence(
            learner.views,
            len(batch),
            waiting,
            [event.id for event in events],
            len(learner.classes()),
        )

        # One batch holds these rows and the released ones, each where it stands in the history.
        batches, slots, when = [batch], [kept.slots], [decoded.messages[rows]]
        if fresh := [release for release in releases if not release.context]:
            own = np.array([release.event - first_row for release in fresh])
            classes, labels = np.unique(
                np.array([r.label for r in fresh], object), return_inverse=True
            )
            batches.append(
                replace(batch.take(own), labels=labels.astype(np.int32), classes=list(classes))
            )
            slots.append(kept.slots[own])
            when.append(places[[release.after for release in fresh]])
        served = kept.served
        if stored := [release for release in releases if release.context]:
            old = self._unpack(stored)
            batches.append(old.batch)
            slots.append(
                np.where(old.lateness.slots < 0, -1, old.lateness.slots + len(served.levels))
            )
            when.append(places[[release.after for release in stored]])
            served.align(old.lateness.served.classes, len(old.lateness.served.classes))
            served = Served(
                np.concatenate([served.levels, old.lateness.served.levels]), served.classes
            )
        order = np.argsort(np.concatenate(when), kind="stable")
        lateness = Lateness(order >= len(batch), np.concatenate(slots)[order], served)
        scores, notes = learner.run(concatenate(batches).take(order), lateness)
        predicted = np.flatnonzero(~lateness.late)
        scores, notes = scores.take(predicted), [notes[row] for row in predicted.tolist()]

        key, self._contexts[key] = describe_context(learner.schema, scores.classes)
        packed = pack_events(batch, scores, kept._replace(served=served), notes)
        for id, slot in joiner.changed.items():
            if slot and slot.event is not None and not slot.context:
                joiner.changed[id] = structs.replace(
                    slot, context=key, event=packed[slot.event - first_row]
                )
        joiner.flush()
        return Stretch(scores, notes), [
            r if r.context else structs.replace(r, context=key, event=packed[r.event - first_row])
            for r in releases
        ]

    def _unpack(self, releases: list[Release]) -> Joined:
        learner = self._learner
        return unpack_events(
            releases, self._contexts, learner.schema, learner.views, learner.classes()
        )
