"""The join's rules, one id at a time and in a dict; and the real join behind the same calls."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from stream_nb.errors import quote
from stream_nb.join.clock import NEVER
from stream_nb.join.joiner import JoinResult
from stream_nb.join.origins import pack_origins
from stream_nb.join.rules_kernel import EARLY, JOINED, LABELLED, LEARNED, WAITING
from stream_nb.join.slots import HEAD, Slots
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import DeadLetter, Message, Messages, Partition


class Event(NamedTuple):
    id: str
    time: int
    context: int
    event: bytes


class Label(NamedTuple):
    id: str
    time: int
    since: int
    label: str | None
    origin: tuple


class Learned(NamedTuple):
    id: str
    time: int
    label: str


class Release(NamedTuple):
    context: int
    event: bytes
    label: str
    born: int = 0


@dataclass(frozen=True)
class Slot:
    id: str
    state: int
    deadline: int
    time: int
    label: str | None
    context: int
    event: bytes | None
    born: int
    stated: int | None = None


@dataclass
class Found:
    releases: list = field(default_factory=list)
    labelled: list = field(default_factory=list)
    conflicts: list = field(default_factory=list)
    labels: Counter = field(default_factory=Counter)
    unlearned: Counter = field(default_factory=Counter)
    delays: list = field(default_factory=list)


def packed_origin(topic, number, offset, key, value):
    return pack_origins(Messages.of(Partition(topic, number), [offset], [0], [key], [value]))[0]


def pack(items):
    heads, labels, payloads = np.zeros(len(items), HEAD), [], []
    for head, item in zip(heads, items, strict=True):
        head["state"] = {Event: WAITING, Label: EARLY, Learned: LEARNED}[type(item)]
        head["time"], head["deadline"] = item.time, getattr(item, "since", item.time)
        head["context"] = getattr(item, "context", 0)
        labels.append((label := getattr(item, "label", None)) and label.encode())
        is_label = isinstance(item, Label)
        payloads.append(packed_origin(*item.origin) if is_label else getattr(item, "event", b""))
    ids = [item.id.encode() for item in items]
    return Slots.pack(heads, *map(Blobs.of, (ids, labels, payloads)))


def listed(slots):
    """Each as a `Slot`."""
    heads = [dict(zip(HEAD.names, head, strict=True)) for head in slots.heads.tolist()]
    return [
        Slot(
            id.decode(),
            *(head[name] for name in ("state", "deadline", "time")),
            label and label.decode(),
            head["context"],
            payload or None,
            head["born"],
            None if head["stated"] == NEVER else head["stated"],
        )
        for head, id, label, payload in zip(
            heads, slots.ids, slots.labels, slots.payloads, strict=True
        )
    ]


def as_found(result: JoinResult):
    def events(parts):
        return [Release(s.context, s.event, s.label, s.born) for p in parts for s in listed(p)]

    counted = result.conflicts, result.labels, result.unlearned, result.delays
    return Found(events(result.releases), events(result.labelled), *counted)


class SimpleJoiner:
    """`slots` is in the order of writing, which decides between equal deadlines."""

    def __init__(self, wait, otherwise, capacity, correcting):
        self._wait, self._otherwise, self._capacity = wait, otherwise, capacity
        self._correcting = correcting
        self.slots, self._changed = {}, set()

    def meet(self, items, progress, result):
        rules = {Event: self._on_event, Label: self._on_label, Learned: self._on_learned}
        for item in items:
            rules[type(item)](item, self.slots.get(item.id), progress, result)
        for id in dict.fromkeys(item.id for item in items if item.id in self._changed):
            self.slots[id] = self.slots.pop(id)
        self._changed.clear()

    def expire(self, until, born_by, result):
        by_deadline = sorted(self.slots.values(), key=lambda slot: slot.deadline)
        due = [slot for slot in by_deadline if slot.deadline < until and slot.born <= born_by]
        for slot in due:
            self._settle(slot, result)
        for slot in () if due else by_deadline[: max(len(self.slots) - self._capacity, 0)]:
            self._evict(slot, result)
        self._changed.clear()

    def _on_event(self, item, old, progress, result):
        deadline = item.time + self._wait
        new = Slot(item.id, WAITING, deadline, item.time, None, item.context, item.event, progress)
        if old is None:
            self._put(new)
        elif item.time > old.deadline or (old.state == EARLY and old.time > deadline):
            self._settle(old, result)
            self._put(new)
        elif old.state == EARLY and old.label is None:
            result.labels["ignored"] += 1
            self._put(replace(new, stated=old.stated))
        elif old.state == EARLY:
            self._join(new, old, result)
        else:
            result.unlearned["repeated"] += 1

    def _on_learned(self, item, old, progress, result):
        if old and old.state == EARLY:
            result.labels["duplicate" if old.label == item.label else "orphan"] += 1
        elif old and old.state in (WAITING, LABELLED):
            result.unlearned["copied"] += 1
        id, time, label = item.id, item.time, item.label
        self._put(Slot(id, LEARNED, time + self._wait, time, label, 0, None, progress, time))

    def _on_label(self, item, old, progress, result):
        deadline = item.since + self._wait
        new = Slot(item.id, EARLY, deadline, item.time, item.label, 0, None, progress, item.time)
        too_late = old is not None and item.time > old.deadline
        if old is None or (too_late and old.state in (EARLY, JOINED, LEARNED)):
            if old:
                self._settle(old, result)
            self._put(new)
        elif old.state == WAITING and too_late:
            result.labels["orphan"] += 1
        elif old.state != WAITING and item.label == old.label:
            self._on_duplicate(new, old, result)
        elif not self._correcting and item.label is not None and old.label is not None:
            error = f"is labelled {quote(old.label)}, and now {quote(item.label)}"
            self._refuse(item, error, result)
        elif old.stated is not None and item.time < old.stated:
            result.labels["ignored"] += 1
            if old.state == EARLY and item.label is not None and item.time < old.time:
                self._put(replace(old, time=item.time))
        elif old.state == WAITING and item.label is None:
            result.labels["ignored"] += 1
            self._put(replace(old, stated=item.time))  # the label that it means may be read later
        elif old.state == WAITING:
            self._join(old, new, result)
        elif old.state in (JOINED, LEARNED) or too_late:
            self._on_late_correction(item, old.label or self._otherwise, result)
        else:
            self._correct(old, new, result)

    def _on_duplicate(self, new, old, result):
        result.labels["duplicate"] += 1
        if old.state == EARLY and new.time < old.time:  # the other may be too late to count
            self._put(replace(old, time=new.time))
        elif self._correcting and (old.stated is None or new.time > old.stated):
            self._put(replace(old, stated=new.time))

    def _on_late_correction(self, item, learned, result):
        if (item.label or self._otherwise) == learned:
            result.labels["duplicate"] += 1
            return
        change = "take that back" if item.label is None else f"change that to {quote(item.label)}"
        self._refuse(item, f"is learned as {quote(learned)}; it is too late to {change}", result)

    def _refuse(self, item, why, result):
        result.labels["conflict"] += 1
        rejection = Rejection("conflicting_label", f"id {quote(item.id)} {why}")
        result.conflicts.append(DeadLetter(Message(*item.origin), rejection))

    def _correct(self, old, new, result):
        """`new` replaces the label of an event that is held back, or that has not come."""
        if old.state == EARLY and old.label is None:
            result.labels["ignored"] += 1
            self._put(new)
            return
        result.labels["retracted" if new.label is None else "corrected"] += 1
        if old.state == EARLY:
            self._put(replace(new, time=old.time, deadline=max(old.deadline, new.deadline)))
            return
        self._put(replace(old, label=new.label, time=max(old.time, new.time), stated=new.stated))
        # A label share cannot forget one label, so it takes the new one as well.
        if (label := new.label or self._otherwise) and label != (old.label or self._otherwise):
            result.labelled.append(Release(old.context, old.event, label))

    def _join(self, event, given, result):
        label, time = given.label, max(given.time, event.time)
        assert label is not None
        result.labels["joined"] += 1
        result.labelled.append(Release(event.context, event.event, label))
        result.delays.append(time - event.time)
        if self._otherwise is None:
            result.releases.append(Release(event.context, event.event, label, event.born))
            deadline = time + self._wait
            self._put(
                Slot(event.id, JOINED, deadline, time, label, 0, None, event.born, given.stated)
            )
        else:
            # Learning it now, and the unlabelled ones only later, would skew the prior.
            self._put(replace(event, state=LABELLED, time=time, label=label, stated=given.stated))

    def _settle(self, slot, result):
        self._drop(slot)
        if slot.state in (JOINED, LEARNED):
            return
        if slot.state == EARLY:
            result.labels["orphan"] += 1
        elif (label := slot.label or self._otherwise) is None:
            result.unlearned["expired"] += 1
        elif slot.state == LABELLED:
            result.releases.append(Release(slot.context, slot.event, label, slot.born))
            memory = replace(slot, state=JOINED, label=label, context=0, event=None)
            self._put(replace(memory, deadline=slot.time + self._wait))
        else:
            result.labels["assumed"] += 1
            result.releases.append(Release(slot.context, slot.event, label, slot.born))
            result.labelled.append(result.releases[-1])

    def _evict(self, slot, result):
        """An event's label may still come, so it is not assumed."""
        if slot.state != EARLY and slot.label is None:
            self._drop(slot)
            result.unlearned["evicted"] += 1
        else:
            self._settle(slot, result)

    def _put(self, slot):
        self.slots[slot.id] = slot
        self._changed.add(slot.id)

    def _drop(self, slot):
        del self.slots[slot.id]
