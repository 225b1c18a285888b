"""The golden files stand for what users have stored. Add files for a new version; change none."""

import struct
from pathlib import Path

import msgspec
import pytest

from stream_nb.consumers.service.learning_log import ENTRY, Reset, Start
from stream_nb.consumers.service.snapshots import MANIFEST
from stream_nb.errors import StreamNBError
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.records.packing import unpack_batch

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


def test_snapshot_manifest_version_1_opens_whole():
    (manifest,) = map(MANIFEST.open, messages("snapshot-manifest-v1.msgpack"))
    assert msgspec.structs.astuple(manifest.chunks) == ("0a1b2c3d", 3, 1_000_000, 2, 10, 11)
    assert (manifest.origin, manifest.created) == ("worker", 1e9)
    assert (manifest.log_position, manifest.offsets) == (42, [("events", 0, 8)])


def test_damage_and_newer_versions_are_told_apart():
    entry = messages("learning-log-v1.msgpack")[1]
    for damaged in (None, b"", b"{}" * 9, entry[:-1], entry[:-1] + b"!"):
        with pytest.raises(ValueError, match=r"not a learning log entry|checksum"):
            ENTRY.open(damaged)
    with pytest.raises(StreamNBError, match="Upgrade"):
        ENTRY.open(entry[:4] + struct.pack("<H", 99) + entry[6:])
