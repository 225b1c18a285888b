"""The packed join against the simple rules, and its store's bounds."""

import random
import zlib
from contextlib import closing

import numpy as np
import pytest
from support.join_rules import Event, Found, Label, Learned, SimpleJoiner, as_found, listed, pack

from stream_nb.join import slots as slots_module
from stream_nb.join import store as store_module
from stream_nb.join.clock import FOREVER
from stream_nb.join.joiner import Joiner, JoinResult
from stream_nb.join.slots import Slots, checksums_of
from stream_nb.join.store import STEP_BYTES, SlotStore
from stream_nb.records.blobs import Blobs

WAIT = 30


def random_item(rng, now, ids, correcting):
    id, time = f"é{rng.randrange(ids)}", max(now + rng.randint(-WAIT, WAIT), 0)
    if (kind := rng.random()) < 0.45:
        return Event(id, time, rng.randint(1, 3), rng.randbytes(rng.choice([1, 40, 700])))
    if kind < 0.5:
        return Learned(id, time, rng.choice(["a", "ok"]))
    name = rng.choice(["a", "a", "b", "ok", *[None] * correcting])
    return Label(id, time, time + rng.choice([0, 0, 5]), name, ("labels", 0, now, None, b"{}"))


def everything_in(store):
    due, whole = store.due(FOREVER, FOREVER, FOREVER)
    assert whole
    return listed(due.slots)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("otherwise", [None, "ok"])
@pytest.mark.parametrize("correcting", [False, True])
def test_it_does_what_the_simple_rules_do(seed, otherwise, correcting, monkeypatch):
    monkeypatch.setattr(store_module, "_SPARE_BYTES", 0)
    monkeypatch.setattr(store_module, "_READ_BYTES", 600)  # less than some slots take
    if seed % 2:  # ids, and labels, with equal hashes
        hashes_of = slots_module.hashes_of
        for module in (slots_module, store_module):
            monkeypatch.setattr(module, "hashes_of", lambda blobs: hashes_of(blobs) & np.uint32(7))
    rng, log = random.Random(seed), []
    ids, capacity = [(5, 100), (60, 25), (900, 300)][seed // 2]
    simple = SimpleJoiner(WAIT, otherwise, capacity, correcting)
    with closing(SlotStore(None)) as store, closing(SlotStore(None)) as rebuilt:
        joiner = Joiner(store, WAIT, otherwise, capacity, correcting=correcting)
        for step in range(1, 30):
            result, expected, now = JoinResult(), Found(), 4 * step
            count = rng.randrange(min(3 * ids, 80))
            items = [random_item(rng, now, ids, correcting) for _ in range(count)]
            log.append(joiner.meet(pack(items), step, result))
            simple.meet(items, step, expected)
            limit = now - rng.choice([0, 20, 500]), step - rng.randrange(3)
            log.append(joiner.expire(*limit, FOREVER, result)[0])
            simple.expire(*limit, expected)
            found = as_found(result)
            for each in (found, expected):  # a label share does not ask when an event came
                each.labelled = [release._replace(born=0) for release in each.labelled]
            assert found == expected
            assert everything_in(store) == sorted(simple.slots.values(), key=lambda s: s.deadline)
        for start in range(0, len(log), 7):
            changes = Slots.unpack(b"".join(part.data for part in log[start : start + 7]))
            Joiner(rebuilt, WAIT, otherwise, capacity).restore(changes)
        assert everything_in(rebuilt) == everything_in(store)
        assert rebuilt.counts.tolist() == store.counts.tolist()


def test_more_are_due_than_are_looked_at_together(monkeypatch):
    monkeypatch.setattr(store_module, "_DUE_AT_ONCE", 37)
    rng, result, finished = random.Random(0), JoinResult(), False
    events = [Event(str(n), rng.randrange(200), 1, b"%d" % n) for n in range(1500)]
    with closing(SlotStore(None)) as store:
        joiner = Joiner(store, WAIT, "ok", 2000)
        joiner.meet(pack(events[:500]), 1, result)
        joiner.meet(
            pack([event._replace(time=event.time - 99) for event in events[500:]]), 2, result
        )
        while not finished:
            _, finished = joiner.expire(150 + WAIT, 1, STEP_BYTES, result)
    due = sorted((event for event in events[:500] if event.time < 150), key=lambda e: e.time)
    assert [release.event for release in as_found(result).releases] == [e.event for e in due]


def test_one_event_that_never_leaves_does_not_make_the_file_grow(monkeypatch):
    monkeypatch.setattr(store_module, "_SPARE_BYTES", 50_000)
    result, sizes = JoinResult(), []
    with closing(SlotStore(None)) as store:
        joiner = Joiner(store, WAIT, None, 10**6)
        for step in range(300):
            joiner.origin = step
            events = [Event(f"{step}/{n}", step, 1, bytes(200)) for n in range(20)]
            joiner.meet(pack(events + [Event("stays", 10**9, 1, b"!")] * (step == 3)), 0, result)
            joiner.expire(step, FOREVER, STEP_BYTES, result)
            sizes.append(store.file_bytes)
        live = sum(store.due(FOREVER, FOREVER, FOREVER)[0].slots.sizes)
        assert (store.oldest_origin(), everything_in(store)[-1].event) == (3, b"!")
    assert max(sizes) < 3 * live


def test_an_ids_checksum_is_zlibs():
    ids = [random.Random(size).randbytes(size) for size in range(300)]
    assert checksums_of(Blobs.of(ids)).tolist() == list(map(zlib.crc32, ids))


def test_slots_that_are_cut_short_or_give_wrong_sizes_are_refused():
    data = pack([Event("e", 0, 1, b"event")] * 2).data
    negative = data[:4] + np.int32(-70).tobytes() + data[8:]
    for damaged in (data[:-1], data + b"!", data[:10], negative):
        with pytest.raises(ValueError, match="cut short"):
            Slots.unpack(damaged)
