"""The golden files stand for what users have stored. Add files for a new version; change none."""

import struct
from pathlib import Path

import msgspec
import numpy as np
import pytest
from support.join_rules import listed
from support.streams import FEATURES

from stream_nb.consumers.model_store.learning_log import (
    ENTRY,
    Configured,
    Drop,
    Forget,
    Recreated,
    Rename,
    Reset,
    Start,
    learned_in,
    unpack_evidence,
)
from stream_nb.consumers.model_store.snapshots import MANIFEST
from stream_nb.consumers.model_store.stored_config import StoredConfig
from stream_nb.errors import StreamNBError
from stream_nb.features.stored import unpack_update
from stream_nb.join.arrivals import Items
from stream_nb.join.events import edited_context, labels_for_history, unpack_events
from stream_nb.join.formats import CHANGES, FORWARD, by_partition
from stream_nb.join.origins import refusal
from stream_nb.join.rules_kernel import (
    EARLY,
    GONE,
    JOINED,
    LABELLED,
    LEARNED,
    ROW_LABEL,
    UNKNOWN,
    WAITING,
)
from stream_nb.join.slots import Slots
from stream_nb.model.held_threshold import read_observations
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.records.blobs import Blobs
from stream_nb.records.edits import Edits, Erasure, are_erased
from stream_nb.records.messages import Message
from stream_nb.records.packing import unpack_batch
from stream_nb.records.schema import Schema

GOLDEN = Path(__file__).parents[1] / "golden"


def messages(name):
    return msgspec.msgpack.decode((GOLDEN / name).read_bytes())


def test_learning_log_version_1_opens_whole():
    start, step, reset = map(ENTRY.open, messages("learning-log-v1.msgpack"))
    assert (start, reset) == (Start([("events", 0, 5)]), Reset("0a1b2c3d"))
    assert (step.offsets, step.mode) == ([("events", 0, 8)], "classic")
    rows = unpack_batch(step.rows)
    model = Model(rows.schema, ModelSettings(mode="classic"))
    model.learn(rows)
    described = model.describe()
    assert described["class_counts"] == {"a": 2, "b": 0.5}
    assert {name: feature["classes"]["a"] for name, feature in described["features"].items()} == {
        "size": {"weight": 2, "mean": 2, "variance": 1},
        "colour": {"total": 1, "counts": {"red": 1}},
        "new": {"total": 2, "counts": {"false": 1, "true": 1}},
        "note": {"total": 3, "top_tokens": {"hi": 2, "中": 1}},
    }


def assert_the_two_late_rows(rows, saved):
    assert (saved.slots.tolist(), saved.table.classes) == ([0, -1], ["a", "b"])
    # The last two bytes are the pairs' score and the model's age, which these were served without.
    last = saved.table.levels[0, :2, -8:].tolist()
    assert last == [[41, *[0] * 7], [0, 80, 80, 80, 81, 91, 0, 0]]
    model = Model(rows.schema, ModelSettings())
    model.learn(rows, saved)
    described = model.describe()
    assert described["class_counts"] == {"a": 1, "b": 0.5}
    assert {name: feature["classes"]["a"] for name, feature in described["features"].items()} == {
        "size": {"weight": 1, "mean": 1.5, "variance": 0},
        "colour": {"total": 1, "counts": {"red": 1}},
        "new": {"total": 1, "counts": {"true": 1}},
        "note": {"total": 3, "top_tokens": {"hi": 2, "中": 1}},
    }


def first_two_labelled(slots):
    two = slots.take(slice(2))
    return Slots.pack(two.heads, two.ids, Blobs.of([b"a", b"b"]), two.payloads)


def assert_third_is_label(items, *fields, origin):
    slot = listed(items)[2]
    assert (slot.state, slot.id, slot.time, slot.deadline, slot.label) == (EARLY, *fields)
    assert refusal(items, 2, None).message == Message(*origin)


def assert_the_two_events(stored, contexts):
    model = Model(Schema.parse(FEATURES), ModelSettings())
    releases = first_two_labelled(stored)
    joined = unpack_events(releases, contexts, model)
    assert joined.served.predicted.tolist() == [0, 1]
    assert np.round(joined.served.probabilities, 3).tolist() == [[0.999, 0.001], [0.128, 0.872]]
    assert_the_two_late_rows(joined.batch, joined.saved)


def test_a_version_1_step_with_late_rows_opens_whole():
    (step,) = map(ENTRY.open, messages("learning-log-late-v1.msgpack"))
    assert (step.offsets, step.clocks) == ([("fraud.join", 0, 3)], [("events", 0, 1001)])
    rows = unpack_batch(step.rows)
    model = Model(rows.schema, ModelSettings())
    assert_the_two_late_rows(rows, unpack_evidence(step.late, rows, model))


def test_join_message_version_1_opens_whole():
    (forward,) = map(FORWARD.open, messages("join-v1.msgpack"))
    *events, _ = listed(items := forward.unpack())
    assert forward.partitions == 3
    assert [(event.id, event.time) for event in events] == [("7", 1000), ("8", 1001)]
    assert_third_is_label(items, "7", 1500, 1600, "a", origin=["labels", 1, 9, b"k", b"{}"])
    assert_the_two_events(items, forward.contexts)
    # Stored events depend on it: another hash would send their labels elsewhere.
    two = items.take(slice(2))
    sent = by_partition(Items(two.heads, two.ids, two.labels, two.payloads), 3)
    assert [partition for partition, _ in sent] == [0, 2]


def test_waiting_store_change_version_1_opens_whole():
    (changes,) = map(CHANGES.open, messages("waiting-v1.msgpack"))
    *slots, deleted = listed(packed := Slots.unpack(changes.data()))
    assert [(s.id, s.state, s.deadline, s.time, s.label) for s in slots] == [
        ("7", WAITING, 2000, 1000, None),
        ("8", LABELLED, 2001, 1400, "b"),
        ("9", EARLY, 2600, 1500, "a"),
        ("5", JOINED, 1900, 900, "b"),
    ]
    assert (deleted.id, deleted.state, changes.size) == ("6", GONE, 4)
    assert {slot.stated for slot in slots} == {None}
    assert_the_two_events(packed, changes.contexts)


SENT = 1_699_999_999_970


def assert_the_two_keyed_events(stored, contexts):
    risk = {"derive": "label_share", "of": "b", "by": "shop", "half_life": 1}
    model = Model(Schema.parse({"size": "gaussian", "risk": risk}), ModelSettings())
    releases = first_two_labelled(stored)
    joined = unpack_events(releases, contexts, model)
    assert joined.batch.numbers.tolist() == [[0, 1.5], [1, 5.25]]
    assert joined.served.predicted.tolist() == joined.served.lasting.tolist() == [0, 1]
    assert joined.saved.table.levels[0, 1, :8].tolist() == [69, 75, 85, 77, 69, 74, 84, 75]
    assert joined.saved.table.levels.shape == (2, 2, 23)
    (keys,) = labels_for_history(releases, contexts).raw.values()
    assert keys.tolist() == [-8296731658787463277, -298603077121352560]


def test_join_message_version_2_opens_whole():
    events, labels = map(FORWARD.open, messages("join-v2.msgpack"))
    assert [(e.id, e.time) for e in listed(events.unpack())] == [("7", SENT), ("8", SENT)]
    assert_the_two_keyed_events(events.unpack(), events.contexts)
    items = listed(labels.unpack())
    assert [(each.id, each.label) for each in items[:2]] == [("7", "b"), ("8", "b")]
    assert_third_is_label(
        labels.unpack(), "7", SENT + 20, SENT + 20, None, origin=["labels", 0, 2, b"7", None]
    )


def test_waiting_store_change_version_2_opens_whole():
    arrived, labelled = map(CHANGES.open, messages("waiting-v2.msgpack"))
    slots = listed(Slots.unpack(arrived.data() + labelled.data()))
    assert [(s.id, s.state, s.label, s.stated) for s in slots] == [
        ("7", WAITING, None, None),
        ("8", WAITING, None, None),
        ("7", LABELLED, None, SENT + 20),
        ("8", LABELLED, "b", SENT + 10),
        ("9", EARLY, None, SENT + 20),
    ]
    assert (arrived.size, labelled.size) == (2, 3)
    assert_the_two_keyed_events(Slots.unpack(labelled.data()), labelled.contexts)


def test_join_message_version_3_opens_whole():
    (forward,) = map(FORWARD.open, messages("join-v3.msgpack"))
    assert [(item.id, item.state, item.label) for item in listed(forward.unpack())] == [
        ("1", WAITING, None),
        ("2", WAITING, None),
        ("2", ROW_LABEL, "a"),
        ("3", LEARNED, "b"),
    ]


def test_waiting_store_change_version_3_opens_whole():
    arrived, expired = map(CHANGES.open, messages("waiting-v3.msgpack"))
    slots = listed(Slots.unpack(arrived.data()))
    assert [(s.id, s.state) for s in slots] == [("1", WAITING), ("2", LEARNED), ("3", LEARNED)]
    assert (arrived.size, expired.size) == (3, 0)
    assert (expired.outages.gaps.count, expired.outages.gaps.total) == (2, 3)


def test_snapshot_manifest_version_1_opens_whole():
    (manifest,) = map(MANIFEST.open, messages("snapshot-manifest-v1.msgpack"))
    assert msgspec.structs.astuple(manifest.chunks) == ("0a1b2c3d", 3, 1_000_000, 2, 10, 11)
    assert (manifest.origin, manifest.created) == ("worker", 1e9)
    assert (manifest.log_position, manifest.offsets) == (42, [("events", 0, 8)])


CONFIG = StoredConfig(["events"], {"size": "gaussian"}, {"alpha": 0.5})


def test_learning_log_version_2_opens_whole():
    start, recreated, configured, part, step, drop, reset = map(
        ENTRY.open, messages("learning-log-v2.msgpack")
    )
    assert start == Start([("events", 0, 5)], {"events": "old"})
    assert recreated == Recreated("events", "old", "new", [("events", 0, 0)])
    assert (configured, drop, reset) == (Configured(CONFIG), Drop(["a"], True), Reset("0a1b2c3d"))
    assert (step.offsets, step.clocks) == ([("events", 0, 8)], [("events", 0, 1001)])
    assert (step.topic_ids, step.mode, step.parts) == ({"events": "new"}, "adaptive", 1)
    on_arrival, late = learned_in(msgspec.structs.replace(step, learned=part.data + step.learned))
    assert (len(unpack_batch(on_arrival.rows)), on_arrival.late) == (3, None)
    rows = unpack_batch(late.rows)
    model = Model(rows.schema, ModelSettings())
    assert_the_two_late_rows(rows, unpack_evidence(late.late, rows, model))


def test_a_version_2_log_with_a_history_opens_whole():
    configured, seen = map(ENTRY.open, messages("learning-log-history-v2.msgpack"))
    assert (configured.config.max_keys, seen.inputs, seen.features) == (9, ["events"], ["spend"])
    update = unpack_update(seen.update)
    assert (update.times.tolist(), update.is_record.tolist()) == ([1000, 0], [True, False])
    assert (update.labels.tolist(), update.classes) == ([-1, 0], ["fraud"])
    assert [column.tolist() for column in update.raw.values()] == [[7, -8], [1.5, 2.5]]


def test_learning_log_version_3_opens_whole():
    stored = messages("learning-log-v3.msgpack")
    configured, served = entries = list(map(ENTRY.open, stored))
    assert configured.config.goal == HeldGoal("precision", 0.7, "bad")
    assert served.find == "bad"
    observations = read_observations(served.observations)
    assert observations.tolist() == [(600, 6, 1000), (3, 2, 1001), (512, 1, -1)]
    assert [ENTRY.seal(entry)[:6] for entry in entries] == [b"SNBL\3\0"] * 2


def test_snapshot_manifest_version_2_opens_whole():
    (manifest,) = map(MANIFEST.open, messages("snapshot-manifest-v2.msgpack"))
    assert msgspec.structs.astuple(manifest.chunks) == ("0a1b2c3d", 3, 1_000_000, 2, 10, 11)
    assert (manifest.log_position, manifest.offsets) == (42, [("events", 0, 8)])
    assert (manifest.topic_ids, manifest.log_id) == ({"events": "new"}, "log")
    assert manifest.config == CONFIG


ERASURE = Erasure(9, {"card": [-8626535332357394510]}, [("events", 0, 8)])


def test_renames_and_erasures_of_learning_log_version_3_open_whole():
    rename, forget, step = map(ENTRY.open, messages("learning-log-edits-v3.msgpack"))
    assert (rename, forget, step.last_erasure) == (Rename("a", "b"), Forget(ERASURE), 9)
    hashes = np.array(forget.erasure.hashes["card"])
    assert are_erased(["123", "124"], hashes).tolist() == [True, False]


def test_snapshot_manifest_version_3_opens_whole():
    (manifest,) = map(MANIFEST.open, messages("snapshot-manifest-v3.msgpack"))
    assert (manifest.origin, manifest.config) == ("rename", CONFIG)
    assert manifest.ledger().edits == Edits({"a": "b"}, [ERASURE])


def test_damage_and_newer_versions_are_told_apart():
    entry = messages("learning-log-v1.msgpack")[1]
    for damaged in (None, b"", b"{}" * 9, entry[:-1], entry[:-1] + b"!"):
        with pytest.raises(ValueError, match=r"not a learning log entry|checksum"):
            ENTRY.open(damaged)
    with pytest.raises(StreamNBError, match="Upgrade"):
        ENTRY.open(entry[:4] + struct.pack("<H", 99) + entry[6:])


def test_an_unknown_label_after_an_erasure_opens_whole():
    entry, waiting = messages("unknown-label-v3.msgpack")
    step = ENTRY.open(entry)
    assert (step.last_erasure, len(step.id)) == (9, 8)
    change = CHANGES.open(waiting)
    (slot,) = listed(Slots.unpack(change.data()))
    assert (slot.id, slot.state, slot.label) == ("1", UNKNOWN, "blocked")
    (context,) = change.contexts.values()
    assert edited_context(context, Edits(erasures=[ERASURE]))[1] == {}
