from collections import Counter
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.join_rules import Event, Label, as_found, listed, pack

from stream_nb.errors import StreamNBError
from stream_nb.join.clock import FOREVER, NEVER
from stream_nb.join.horizon import ExpiryLimit, Horizon
from stream_nb.join.joiner import Joiner, JoinResult
from stream_nb.join.store import STEP_BYTES, SlotStore

WAIT = 10


def event(time, id="e"):
    return Event(id, time, 1, f"{id}@{time}".encode())


def label(time, name="a", id="e"):
    return Label(id, time, time, name, ("labels", 0, time, None, b"{}"))


def joined(*steps, otherwise=None, capacity=100, until=FOREVER, correcting=False):
    found = JoinResult()
    with closing(SlotStore(None)) as store:
        joiner = Joiner(store, WAIT, otherwise, capacity, correcting=correcting, unknown=["?"])
        for step in steps:
            joiner.meet(pack(step), 0, found)
        for _ in range(3):
            joiner.expire(until, FOREVER, STEP_BYTES, found)
        left = Counter(
            slot.state for slot in listed(store.due(FOREVER, FOREVER, STEP_BYTES)[0].slots)
        )
        assert Counter(dict(enumerate(store.counts.tolist()))) == left
    return as_found(found)


@pytest.mark.parametrize(
    ("items", "learned", "counts"),
    [
        ([event(0), label(10)], ["e@0 a"], {"joined": 1}),
        ([label(5), event(0)], ["e@0 a"], {"joined": 1}),
        ([label(0), event(9)], ["e@9 a"], {"joined": 1}),
        ([event(0), label(11)], [], {"orphan": 1, "expired": 1}),
        ([label(11), event(0)], [], {"orphan": 1, "expired": 1}),
        ([label(0), event(11)], [], {"orphan": 1, "expired": 1}),
        ([label(0)], [], {"orphan": 1}),
        ([label(50), label(5), event(0)], ["e@0 a"], {"joined": 1, "duplicate": 1}),
        ([event(0), label(1), label(11)], ["e@0 a"], {"joined": 1, "duplicate": 1}),
        ([event(0), label(1), label(12)], ["e@0 a"], {"joined": 1, "orphan": 1}),
        ([event(0), label(1), label(2, "b")], ["e@0 a"], {"joined": 1, "conflict": 1}),
        ([label(1), label(2, "b"), event(3)], ["e@3 a"], {"joined": 1, "conflict": 1}),
        ([event(0), event(1), label(2)], ["e@0 a"], {"joined": 1, "repeated": 1}),
        ([event(0), label(1), event(20), label(21, "b")], ["e@0 a", "e@20 b"], {"joined": 2}),
        ([event(0, "a\0b"), label(1, id="a\0c")], [], {"orphan": 1, "expired": 1}),
    ],
)
@pytest.mark.parametrize("one_step", [True, False])
def test_what_becomes_of_an_id(items, learned, counts, one_step):
    found = joined(items) if one_step else joined(*([item] for item in items))
    assert [f"{r.event.decode()} {r.label}" for r in found.releases] == learned
    assert found.labels + found.unlearned == counts
    assert len(found.conflicts) == counts.get("conflict", 0)


@pytest.mark.parametrize(
    ("items", "learned", "shared", "counts"),
    [
        ([event(0), label(1), label(10, "b")], "b", "a b", "joined corrected"),
        ([event(0), label(1), label(1, "b")], "b", "a b", "joined corrected"),
        ([event(0), label(2), label(1, "b")], "a", "a", "joined ignored"),
        ([event(0), label(1), label(5), label(3, "b")], "a", "a", "joined duplicate ignored"),
        ([event(0), label(1), label(2, None)], "ok", "a ok", "joined retracted"),
        ([event(0), label(1, "ok"), label(2, None)], "ok", "ok", "joined retracted"),
        (
            [event(0), label(1), label(2, None), label(3)],
            "a",
            "a ok a",
            "joined retracted corrected",
        ),
        ([event(0), label(2, None), label(1)], "ok", "ok", "ignored ignored assumed"),
        ([label(1), label(2, "b"), event(0)], "b", "b", "corrected joined"),
        ([label(0), label(9, "b"), event(15)], "b", "b", "corrected joined"),
        ([label(1), label(2, None), event(0)], "ok", "ok", "retracted ignored assumed"),
        ([label(1, None), label(2), event(0)], "a", "a", "ignored joined"),
        ([label(1, None)], "", "", "orphan"),
        ([event(0), label(5), label(11, "b")], "a", "a", "joined conflict"),
        ([event(0), label(5), label(11, None)], "a", "a", "joined conflict"),
    ],
)
@pytest.mark.parametrize("one_step", [True, False])
def test_the_latest_label_stands_until_its_event_is_due(items, learned, shared, counts, one_step):
    steps = [items] if one_step else [[item] for item in items]
    found = joined(*steps, otherwise="ok", correcting=True)
    assert [release.label for release in found.releases] == learned.split()
    assert [release.label for release in found.labelled] == shared.split()
    assert found.labels + found.unlearned == Counter(counts.split())
    assert len(found.conflicts) == found.labels["conflict"]


@pytest.mark.parametrize(
    ("items", "correcting", "learned", "counts"),
    [
        ([event(0), label(1, "?")], False, "", "joined unknown"),
        ([label(1, "?"), event(2)], False, "", "joined unknown"),
        ([event(0), label(1, "?"), label(2, "?")], False, "", "joined duplicate unknown"),
        ([event(0), label(1, "?"), label(2)], False, "", "joined conflict unknown"),
        ([event(0), label(1), label(2, "?")], False, "a", "joined conflict"),
        ([event(0), label(1, "?")], True, "", "joined unknown"),
        ([event(0), label(1, "?"), label(2)], True, "a", "joined corrected"),
        ([label(1), label(2, "?"), event(3)], True, "", "corrected joined unknown"),
        (
            [event(0), label(1, "?"), label(2, None), label(3)],
            True,
            "a",
            "joined retracted corrected",
        ),
    ],
)
@pytest.mark.parametrize("otherwise", [None, "ok"])
def test_an_unknown_label_teaches_nothing(items, correcting, learned, counts, otherwise):
    for steps in ([items], [[item] for item in items]):
        found = joined(*steps, otherwise=otherwise, correcting=correcting)
        assert [release.label for release in found.releases] == learned.split()
        assert [each.label for each in found.labelled if each.label != "ok"] == learned.split()
        assert found.labels + found.unlearned == Counter(counts.split())


def test_a_held_label_can_be_corrected_to_unknown():
    found = joined([event(0), label(1)], [label(2, "?")], otherwise="ok", correcting=True)
    assert (found.releases, found.unlearned) == ([], {"unknown": 1})


def test_without_otherwise_only_an_early_label_can_be_corrected():
    items = [label(1), label(2, "b"), event(3), label(4, "c"), label(5, None), label(1)]
    found = joined(items, correcting=True)
    assert [release.label for release in found.releases] == ["b"]
    assert [letter.rejection.error for letter in found.conflicts] == [
        "id 'e' is learned as 'b'; it is too late to change that to 'c'",
        "id 'e' is learned as 'b'; it is too late to take that back",
    ]
    assert joined([label(1), label(2, None), event(3)], correcting=True).unlearned == {"expired": 1}


def test_past_the_cap_an_event_whose_label_was_taken_back_is_not_assumed():
    items = [event(0), label(1), label(2, None), event(3, "x")]
    found = joined(items, otherwise="ok", capacity=1, until=0, correcting=True)
    assert (found.unlearned, found.releases) == ({"evicted": 1}, [])


@given(st.lists(st.sampled_from(["a", "b", "ok", None]), max_size=WAIT), st.data())
def test_the_order_in_which_corrections_are_read_does_not_matter(names, data):
    items = [event(0), *(label(time, name) for time, name in enumerate(names))]
    found = joined(data.draw(st.permutations(items)), otherwise="ok", correcting=True)
    latest = [None, *names][-1] or "ok"
    assert [release.label for release in found.releases] == [latest]
    assert (found.labelled[-1].label, found.conflicts) == (latest, [])
    assert found.labels.total() - found.labels["assumed"] == len(names)


def test_with_otherwise_both_classes_are_learned_at_the_same_age():
    items = [event(0, "x"), event(1, "y"), event(2, "z"), label(3, "fraud", "y")]
    assert joined(items, otherwise="ok", until=10).releases == []
    found = joined(items, otherwise="ok", until=12)
    assert [release.label for release in found.releases] == ["ok", "fraud"]


def test_past_the_cap_the_oldest_events_are_counted_and_not_assumed():
    found = joined([event(t, str(t)) for t in range(5)], otherwise="ok", capacity=3, until=0)
    assert (found.unlearned, found.releases) == ({"evicted": 2}, [])


def test_huge_events_expire_a_few_at_a_time():
    found, steps = JoinResult(), []
    with closing(SlotStore(None)) as store:
        joiner = Joiner(store, WAIT, "ok", 100)
        joiner.meet(pack([Event(str(n), n, 1, bytes(10_000)) for n in range(8)]), 0, found)
        for _ in range(3):
            _, finished = joiner.expire(FOREVER, FOREVER, 25_000, found)
            steps.append((finished, len(found.born)))
    assert steps == [(False, 3), (False, 6), (True, 8)]


ITEM = st.builds(event, st.integers(0, 40), st.sampled_from("xy")) | st.builds(
    label, st.integers(0, 40), st.sampled_from("ab"), st.sampled_from("xy")
)


@given(st.lists(st.lists(ITEM, max_size=5), max_size=5), st.sampled_from([None, "ok"]))
def test_every_event_and_label_is_accounted_for_once(steps, otherwise):
    found, items = joined(*steps, otherwise=otherwise), [item for step in steps for item in step]
    sent = Counter(map(type, items))
    assert len(found.releases) + found.unlearned.total() == sent[Event]
    assert found.labels.total() - found.labels["assumed"] == sent[Label]
    assert len(found.releases) == found.labels["joined"] + found.labels["assumed"]
    assert joined(items, otherwise=otherwise).labels == found.labels


TOMBSTONE = st.builds(label, st.integers(0, 40), st.none(), st.sampled_from("xy"))


@given(st.lists(st.lists(ITEM | TOMBSTONE, max_size=5), max_size=5), st.sampled_from([None, "ok"]))
def test_with_corrections_too_everything_is_accounted_for_once(steps, otherwise):
    found = joined(*steps, otherwise=otherwise, correcting=True)
    sent = Counter(type(item) for step in steps for item in step)
    assert len(found.releases) + found.unlearned.total() == sent[Event]
    assert found.labels.total() - found.labels["assumed"] == sent[Label]
    assert len(found.releases) == found.labels["joined"] + found.labels["assumed"]


def test_time_waits_for_a_backlog_but_not_for_an_idle_partition():
    horizon, clocks = Horizon(), {"events": 900, "labels": 200}

    def limit(ends, read, step, now=0):
        return horizon.advance(ends, read, clocks, step, now)

    ends = {"events": 5000, "labels": 5000}
    assert limit(ends, {"events": 5000, "labels": 10}, 1).time == NEVER  # it may be in a burst
    assert limit(ends, {"events": 5000, "labels": 2000}, 1).time == 200
    assert limit(ends, ends, 2) == ExpiryLimit(900, 2)
    assert limit(ends, ends, 3, now=6000) == ExpiryLimit(6000, 3)
    # What an idle partition vouched for does not cover records that come after it.
    assert limit(ends | {"labels": 5010, "new": 1}, ends, 4, now=7000).time == NEVER


def test_a_folder_that_cannot_hold_the_store_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamNBError, match=r"labels\.directory"):
        SlotStore(tmp_path / "file")
    with closing(SlotStore(tmp_path / "new")):
        assert list((tmp_path / "new").iterdir()) == []
