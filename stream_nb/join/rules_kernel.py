"""The rules by which events and labels meet. They go by record time, not by order of arrival.

Labels and events are numbers here: each is the row that holds its bytes, or NONE.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stream_nb.join.clock import NEVER
from stream_nb.join.slots_kernel import NONE, Records
from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Indices, Mask

# The states of a slot. They are stored, so their numbers never change.
WAITING = 0  # an event
LABELLED = 1  # an event with its label, held back until it is due
EARLY = 2  # a label without its event
JOINED = 3  # the memory of an event that was learned with its late label
GONE = 4  # nothing
LEARNED = 5  # the memory of a record that came with its label
UNKNOWN = 6  # an event with a label of `labels.unknown`, held back in case that is corrected
STATES = 7
# An item is WAITING for an event, EARLY for a late label, and LEARNED for a labelled record. A
# table's new row with a label is two items: its event, and then its label as ROW_LABEL.
ROW_LABEL = LABELLED

LABEL_OUTCOMES = [
    "joined",
    "assumed",
    "orphan",
    "duplicate",
    "ignored",
    "corrected",
    "retracted",
    "conflict",
]
EVENT_OUTCOMES = ["repeated", "expired", "evicted", "copied", "labels_missing"]
MET, ASSUMED, ORPHAN, DUPLICATE, IGNORED, CORRECTED, RETRACTED, CONFLICT = range(8)
REPEATED, EXPIRED, EVICTED, COPIED, LABELS_MISSING, NO_OUTCOME = range(8, 14)

_SLOT = "state", "deadline", "time", "stated", "born", "label", "event", "changed"
SLOT = np.dtype([(name, np.int64) for name in _SLOT])
EFFECT = np.dtype(
    [
        ("outcome", np.int64),
        ("event", np.int64),  # the one that the next three concern
        ("born", np.int64),
        ("released", np.int64),  # the label to learn it with; an unknown one teaches nothing
        ("labelled", np.int64),  # its label, if that became known or changed
        ("delay", np.int64),  # from the event to its label, if they MET
        ("standing", np.int64),  # in a CONFLICT, the label that stays
        ("too_late", np.int64),  # and whether that is because it was learned
    ]
)
Slot: TypeAlias = Any  # one record of SLOT
Effect: TypeAlias = Any


class Rules(NamedTuple):
    """The config's rules, with `otherwise` as a label's row number."""

    wait: int
    otherwise: int
    correcting: bool
    unknown: Mask  # by row number, the labels that say that the truth will never be known
    # Events with a deadline in this half-open range lost their labels, and are not learned.
    outage_from: int
    outage_until: int


@entry_point
def load(heads: Records, labels: Indices, slots: Records) -> None:
    """Copy stored heads into the kernel's working form, with labels and events as row numbers.

    The rules treat UNKNOWN as LABELLED. It is stored apart so that the outage guard can skip it.
    """
    for row in range(len(slots)):
        head = heads[row]
        slot = slots[row]
        slot.state = LABELLED if head.state == UNKNOWN else head.state
        slot.deadline = head.deadline
        slot.time = head.time
        slot.stated = head.stated
        slot.born = head.born
        slot.label = labels[row]
        slot.changed = 0
        slot.event = row if slot.state <= LABELLED else NONE


@entry_point
def meet(items: Records, owners: Indices, slots: Records, rules: Rules, effects: Records) -> None:
    """Apply each item to its id's slot, `slots[owners[row]]`, and write what came of it.

    An item is an event, a late label or a labelled record, and has exactly one effect.
    """
    for row in range(len(items)):
        item = items[row]
        slot = slots[owners[row]]
        effect = effects[row]
        item.deadline += rules.wait
        item.stated = NEVER if item.state == WAITING else item.time
        _clear(effect)
        if item.state == WAITING:
            _on_event(item, slot, rules, effect)
        elif item.state == ROW_LABEL and slot.state == WAITING and slot.time == item.time:
            _join(slot, item, rules, effect)
            if not _is_unknown(item, rules):
                _release(slot, LEARNED, rules, effect)
        elif item.state in (EARLY, ROW_LABEL):
            item.state = EARLY
            item.event = NONE
            _on_label(item, slot, rules, effect)
        else:
            _on_learned(item, slot, effect)


@entry_point
def expire(slots: Records, evicting: bool, rules: Rules, effects: Records) -> None:
    """Settle each slot, because its wait is over or, if `evicting`, because the store is full."""
    for row in range(len(slots)):
        slot = slots[row]
        effect = effects[row]
        _clear(effect)
        # An evicted event's label may still come, so it is not assumed.
        if evicting and slot.state != EARLY and slot.label == NONE:
            effect.outcome = EVICTED
            _forget_event(slot, GONE)
        else:
            _settle(slot, rules, effect)


@compiled
def _on_event(item: Slot, slot: Slot, rules: Rules, effect: Effect) -> None:
    """Let an event join the label that came before it, or else wait for one.

    If its id is still in use, the event is a repeat and is dropped. A slot that is too far away in
    time to be the same id is settled and replaced.
    """
    early = slot.state == EARLY
    if slot.state == GONE or item.time > slot.deadline or (early and slot.time > item.deadline):
        _settle(slot, rules, effect)
        _put(item, slot)
    elif early and slot.label == NONE:
        effect.outcome = IGNORED
        item.stated = slot.stated
        _put(item, slot)
    elif early:
        _join(item, slot, rules, effect)
        _put(item, slot)
    else:
        effect.outcome = REPEATED


@compiled
def _on_learned(item: Slot, slot: Slot, effect: Effect) -> None:
    """Remember a labelled record. It has taught, so an event that waits with its id must not."""
    if slot.state == EARLY:
        effect.outcome = DUPLICATE if slot.label == item.label else ORPHAN
    elif slot.state <= LABELLED:
        effect.outcome = COPIED
    _put(item, slot)


@compiled
def _on_label(item: Slot, slot: Slot, rules: Rules, effect: Effect) -> None:
    """Apply a late label, or a tombstone (no label), to what is known of its id.

    It joins a waiting event, or waits for one. Where the id has a label already, this one is a
    duplicate, a conflict, or with `rules.correcting` a correction if it is the later of the two.
    """
    too_late = item.time > slot.deadline
    if slot.state == GONE or (too_late and slot.state >= EARLY):
        _settle(slot, rules, effect)
        _put(item, slot)
    elif slot.state == WAITING and too_late:
        effect.outcome = ORPHAN
    elif slot.state != WAITING and item.label == slot.label:
        effect.outcome = DUPLICATE
        if slot.state == EARLY and item.time < slot.time:  # the other may be too late to count
            slot.time = item.time
            slot.changed = True
        elif rules.correcting and item.time > slot.stated:
            slot.stated = item.time
            slot.changed = True
    elif not rules.correcting and item.label != NONE and slot.label != NONE:
        effect.outcome = CONFLICT
        effect.standing = slot.label
    elif item.time < slot.stated:
        effect.outcome = IGNORED
        if slot.state == EARLY and item.label != NONE and item.time < slot.time:
            slot.time = item.time
            slot.changed = True
    elif slot.state == WAITING and item.label == NONE:
        effect.outcome = IGNORED
        slot.stated, slot.changed = item.time, True  # the label that it means may be read later
    elif slot.state == WAITING:
        _join(slot, item, rules, effect)
    elif slot.state in (JOINED, LEARNED) or too_late:
        effect.standing = _label_to_learn(slot, rules)
        effect.too_late = True
        effect.outcome = DUPLICATE if _label_to_learn(item, rules) == effect.standing else CONFLICT
    else:
        _correct(item, slot, rules, effect)


@compiled
def _correct(item: Slot, slot: Slot, rules: Rules, effect: Effect) -> None:
    """Replace the label of an event that is not yet learned, or that has not come yet."""
    effect.outcome = RETRACTED if item.label == NONE else CORRECTED
    if slot.state == EARLY:
        if slot.label == NONE:
            effect.outcome = IGNORED
        else:
            item.time = slot.time
            item.deadline = max(slot.deadline, item.deadline)
        _put(item, slot)
        return
    # A label share cannot forget one label, so it takes the new one as well.
    if _label_to_learn(item, rules) != _label_to_learn(slot, rules):
        effect.event = slot.event
        effect.labelled = _label_to_learn(item, rules)
    slot.label = item.label
    slot.time = max(slot.time, item.time)
    slot.stated = item.stated
    slot.changed = True
    if slot.label != NONE and not _is_held(slot, rules):
        effect.event = slot.event
        effect.born = slot.born
        _release(slot, JOINED, rules, effect)


@compiled
def _join(event: Slot, given: Slot, rules: Rules, effect: Effect) -> None:
    """Give an event its label. `event` becomes the id's slot, and may be learned at once."""
    time = max(given.time, event.time)
    effect.outcome = MET
    effect.delay = time - event.time
    effect.event = event.event
    effect.born = event.born
    effect.labelled = given.label
    event.state = LABELLED
    event.time = time
    event.label = given.label
    event.stated = given.stated
    event.changed = True
    if not _is_held(event, rules):
        _release(event, JOINED, rules, effect)


@compiled
def _is_held(event: Slot, rules: Rules) -> bool:
    """Tell whether a labelled event waits on until it is due."""
    if _is_unknown(event, rules):
        return rules.correcting
    # With `otherwise`, learning it now and the unlabelled ones only later would skew the prior.
    return rules.otherwise != NONE


@compiled
def _is_unknown(slot: Slot, rules: Rules) -> bool:
    """Tell whether a slot's label is one of `labels.unknown`."""
    return bool(slot.label != NONE and rules.unknown[slot.label])


@compiled
def _release(event: Slot, memory: int, rules: Rules, effect: Effect) -> None:
    """Have a labelled event learned now, and remember its id for another `wait`."""
    effect.released = event.label
    event.deadline = event.time + rules.wait
    _forget_event(event, memory)


@compiled
def _settle(slot: Slot, rules: Rules, effect: Effect) -> None:
    """End a slot's wait: learn its event, with its label or `otherwise`, or give it up.

    A label without an event is an orphan. A labelled event leaves a memory of its id, so that a
    repeat of the label is known for a duplicate.
    """
    label = _label_to_learn(slot, rules)
    in_outage = rules.outage_from <= slot.deadline < rules.outage_until
    state = GONE
    if slot.state == EARLY:
        effect.outcome = ORPHAN
    elif slot.state <= LABELLED and label == NONE:
        effect.outcome = EXPIRED
    elif slot.state <= LABELLED and in_outage and not _is_unknown(slot, rules):
        effect.outcome = LABELS_MISSING
    elif slot.state <= LABELLED:
        effect.event = slot.event
        effect.born = slot.born
        effect.released = label
        if slot.state == LABELLED:
            state = JOINED
            slot.label = label
            slot.deadline = slot.time + rules.wait
        else:
            effect.outcome = ASSUMED
            effect.labelled = label
    _forget_event(slot, state)


@compiled
def _label_to_learn(slot: Slot, rules: Rules) -> int:
    """Return the label that a slot's event is learned with: its own, or else `otherwise`."""
    return int(rules.otherwise if slot.label == NONE else slot.label)


@compiled
def _put(item: Slot, slot: Slot) -> None:
    """Overwrite a slot with an item, and mark it to be saved."""
    slot.state = item.state
    slot.deadline = item.deadline
    slot.time = item.time
    slot.stated = item.stated
    slot.born = item.born
    slot.label = item.label
    slot.event = item.event
    slot.changed = True


@compiled
def _forget_event(slot: Slot, state: int) -> None:
    """Drop a slot's event, leaving it in `state`, and mark it to be saved."""
    slot.state = state
    slot.event = NONE
    slot.changed = True


@compiled
def _clear(effect: Effect) -> None:
    """Reset an effect to say that nothing happened."""
    effect.outcome = NO_OUTCOME
    effect.born = 0
    effect.too_late = False
    effect.released = effect.labelled = NONE
