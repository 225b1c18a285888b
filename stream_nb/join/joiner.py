"""A batch of items meets the stored slots of its ids, and slots that are due are settled."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from stream_nb.errors import quote
from stream_nb.join import rules_kernel as kernel
from stream_nb.join.clock import FOREVER
from stream_nb.join.index_kernel import UNUSED
from stream_nb.join.origins import refusal
from stream_nb.join.outages import OutageGuard, OutageState
from stream_nb.join.rules_kernel import EFFECT, GONE, LABELLED, NO_OUTCOME, SLOT, UNKNOWN, Rules
from stream_nb.join.slots import (
    HEAD,
    NO_SLOTS,
    Slots,
    checksums_of,
    first_equal_labels,
    first_equals,
)
from stream_nb.join.slots_kernel import NONE, Records
from stream_nb.join.store import SlotStore, Stored
from stream_nb.records.batch import Indices, Mask
from stream_nb.records.blobs import NULL, Blobs
from stream_nb.records.columns import Rejection
from stream_nb.records.messages import DeadLetter, Offsets, Partition


@dataclass
class JoinResult:
    """What the join did in one step."""

    # Events that are ready to be scored and learned, each with its label, context and `born`.
    releases: list[Slots] = field(default_factory=list)
    # Events whose label became known or changed; with `otherwise`, long before their release.
    labelled: list[Slots] = field(default_factory=list)
    conflicts: list[DeadLetter] = field(default_factory=list)
    labels: Counter[str] = field(default_factory=Counter)  # joined, orphan, duplicate, ...
    unlearned: Counter[str] = field(default_factory=Counter)  # events, by reason
    delays: list[int] = field(default_factory=list)  # from event to label, in milliseconds
    # Messages for the join's topic and for its log of changes, each with its partition's number.
    forwards: list[tuple[int, bytes]] = field(default_factory=list)
    changes: list[tuple[int, bytes]] = field(default_factory=list)
    changed: set[Partition] = field(default_factory=set)  # the join partitions of those changes
    absorbed: Offsets = field(default_factory=dict)  # how far it has read its own partitions
    progress: int = 0  # of the join, which dates the events that arrived in this step
    clocks: Offsets = field(default_factory=dict)  # how far the inputs are in record time
    overdue: set[Partition] = field(default_factory=set)  # inputs with records older than the wait

    @property
    def born(self) -> Indices:
        """Return the join's progress at the arrival of each released event."""
        return np.concatenate([part.heads["born"] for part in self.releases])


class Joiner:
    """Applies the join's rules to one store.

    Its methods return the slots that they changed, packed, for the log. A deleted one is GONE.
    """

    def __init__(
        self,
        store: SlotStore,
        wait: int,
        otherwise: str | None,
        capacity: int,
        *,
        correcting: bool = False,
        guard: OutageGuard | None = None,
        aliases: Mapping[str, str] | None = None,
        unknown: Collection[str] = (),
    ) -> None:
        self._unknown = {name.encode() for name in unknown}
        self._aliases = aliases or {}
        self._guard = guard
        self._store = store
        self._correcting = correcting
        self._wait = wait
        self._capacity = capacity
        # It is the last row of every batch, so that it has a number like any other label.
        label = Blobs.of([otherwise.encode() if otherwise else None])
        none = Blobs.of([b""])
        self._otherwise = Slots.pack(np.zeros(1, HEAD), none, label, none)
        self.origin = 0  # of the slots that it writes

    @property
    def over_capacity(self) -> bool:
        return len(self._store) > self._capacity

    def meet(self, items: Slots, progress: int, result: JoinResult) -> Slots:
        """Apply arriving items to their ids' slots, and add what came of them to `result`."""
        count = len(items)
        if not count:
            return NO_SLOTS
        stored = self._store.find(items)
        rows, loaded, rules = self._load(items, stored.slots)
        # An id's slot has the row of its first item.
        owners = first_equals(rows.ids)
        wanted = np.flatnonzero(owners[count:-1] < count)
        slots = np.zeros(count, SLOT)
        effects = np.empty(count, EFFECT)
        slots["state"] = GONE
        slots[owners[count + wanted]] = loaded[count + wanted]
        loaded["born"] = progress
        kernel.meet(loaded[:count], owners, slots, rules, effects)
        _report(rows, effects, rules.unknown, result)
        replaced = wanted[slots["changed"][owners[count + wanted]] != 0]
        return self._save(rows, slots, rules.unknown, stored.take(replaced))

    def expire(self, until: int, born_by: int, room: int, result: JoinResult) -> tuple[Slots, bool]:
        """Settle the slots that are due, or if none is, evict those over the capacity.

        It reads about `room` bytes of slots, and also returns whether that finished the job.
        """
        due, finished = self._store.due(until, born_by, room)
        evicting = not due.slots and self.over_capacity
        if evicting:
            due, _ = self._store.due(UNUSED, FOREVER, room, len(self._store) - self._capacity)
        if self._guard and not evicting:
            self._guard.note_settled(due.slots.heads)
        rows, loaded, rules = self._load(due.slots)
        slots = loaded[:-1]  # all but the row of `otherwise`
        effects = np.empty(len(slots), EFFECT)
        kernel.expire(slots, evicting, rules, effects)
        _report(rows, effects, rules.unknown, result)
        return self._save(rows, slots, rules.unknown, due), finished and not self.over_capacity

    def restore(self, changes: Slots) -> None:
        """Apply logged changes to the store, to rebuild it. The last change of each id counts."""
        stored = self._store.find(changes)
        count = len(changes)
        owners = first_equals(Blobs.concatenate([changes.ids, stored.slots.ids]))
        lasts = np.full(count, NONE)
        np.maximum.at(lasts, owners[:count], np.arange(count))
        latest = changes.take(np.sort(lasts[lasts != NONE]))
        self._store.replace(stored.take(np.flatnonzero(owners[count:] < count)), latest.packed())

    def _load(self, *parts: Slots) -> tuple[Slots, Records, Rules]:
        """Return the parts as one batch, the same in the kernel's working form, and the rules."""
        rows = Slots.concatenate([*parts, self._otherwise])
        labels = first_equal_labels(rows.labels, self._aliases)
        loaded = np.empty(len(rows), SLOT)
        kernel.load(rows.heads, labels, loaded)
        state = self._guard.state if self._guard else OutageState()
        outage = state.outage_from, state.outage_until
        unknown = np.zeros(len(rows), np.bool_)
        if self._unknown:
            firsts = np.flatnonzero(labels == np.arange(len(rows)))
            unknown[firsts] = [name in self._unknown for name in rows.labels[firsts]]
        return rows, loaded, Rules(self._wait, labels.item(-1), self._correcting, unknown, *outage)

    def _save(self, rows: Slots, slots: Records, unknown: Mask, replaced: Stored) -> Slots:
        """Pack the changed slots, store them in place of the old ones, and return them."""
        changed = np.flatnonzero(slots["changed"])
        slots = slots.take(changed)
        heads = np.zeros(len(slots), HEAD)
        for name in ("state", "deadline", "time", "stated", "born"):
            heads[name] = slots[name]
        heads["state"][(slots["state"] == LABELLED) & unknown[slots["label"]]] = UNKNOWN
        heads["origin"] = self.origin
        packed = _assemble(rows, heads, rows.ids[changed], slots["label"], slots["event"])
        self._store.replace(replaced, packed)
        return packed


def load_join_kernels(folder: Path | None) -> None:
    """Compile or load the kernels now, since a transaction could not wait for a compiler."""
    with closing(SlotStore(folder)) as store:
        joiner = Joiner(store, 0, None, 1)
        blank = Blobs.of([b""])
        result = JoinResult()
        items = Slots.pack(np.zeros(1, HEAD), blank, blank, blank)
        for count in (1, 2):  # numba takes a view of one head for another type
            joiner.meet(Slots.unpack(items.data * count), 0, result)
        joiner.expire(FOREVER, FOREVER, 1, result)
    checksums_of(blank)


def _report(rows: Slots, effects: Records, unknown: Mask, result: JoinResult) -> None:
    """Add the kernel's effects to a step's result: counts, events to learn and dead letters.

    An event whose label is `unknown` is only counted. NONE picks `otherwise`, which never is.
    """
    outcomes = effects["outcome"]
    counts = iter(np.bincount(outcomes, minlength=NO_OUTCOME).tolist())
    for counter, names in (
        (result.labels, kernel.LABEL_OUTCOMES),
        (result.unlearned, kernel.EVENT_OUTCOMES),
    ):
        counter.update({name: count for name, count in zip(names, counts, strict=False) if count})
    met = outcomes == kernel.MET
    if unknown.any():
        met &= ~unknown[effects["labelled"]]
        result.unlearned += Counter(unknown=int(unknown[effects["released"]].sum()))
        for label in ("released", "labelled"):
            effects[label][unknown[effects[label]]] = NONE
    result.delays += effects["delay"][met].tolist()
    events = _events(rows, effects, "released")
    result.releases += events
    same = (effects["released"] == effects["labelled"]).all()
    result.labelled += events if same else _events(rows, effects, "labelled")
    for row in np.flatnonzero(outcomes == kernel.CONFLICT).tolist():
        result.conflicts.append(_conflict(rows, row, effects[row], unknown))


def _events(rows: Slots, effects: Records, label: str) -> list[Slots]:
    """Return the events whose effect has a label in the field `label`, each with that label."""
    own = effects.take(np.flatnonzero(effects[label] != NONE))
    if not len(own):
        return []
    heads = np.zeros(len(own), HEAD)
    heads["born"] = own["born"]
    no_ids = Blobs(b"", *np.zeros((2, len(own)), np.int64))
    return [_assemble(rows, heads, no_ids, own[label], own["event"])]


def _assemble(rows: Slots, heads: Records, ids: Blobs, labels: Indices, events: Indices) -> Slots:
    """Pack new slots whose labels and events are taken from these row numbers of `rows`.

    NONE picks the last row, which has no event.
    """
    heads["context"] = rows.heads["context"][events]
    names = rows.labels[labels]
    names.sizes[labels == NONE] = NULL
    return Slots.pack(heads, ids, names, rows.payloads[events])


def _conflict(rows: Slots, row: int, effect: Records, unknown: Mask) -> DeadLetter:
    """Return the dead letter for a label that conflicts with the one that stands."""

    def quoted(texts: Blobs, at: int) -> str:
        return quote(None if at == NONE else texts[at].decode())

    standing = quoted(rows.labels, int(effect["standing"]))
    new = rows.labels[row] and quoted(rows.labels, row)
    if effect["too_late"]:
        change = f"change that to {new}" if new else "take that back"
        fate = "left unlearned" if unknown[effect["standing"]] else "learned"
        why = f"is {fate} as {standing}; it is too late to {change}"
    else:
        why = f"is labelled {standing}, and now {new}"
    return refusal(rows, row, Rejection("conflicting_label", f"id {quoted(rows.ids, row)} {why}"))
