"""The model file."""

import json
import os
import struct
import zlib
from pathlib import Path

import msgspec
import numpy as np
import pytest
from model.streams import batch_of, classic, mixed_rows

from stream_nb.errors import InputError
from stream_nb.model.file import dump_model, load_model, read_model, write_model

GOLDEN = Path(__file__).parents[1] / "golden"
ROWS = mixed_rows(120)
HEADER = struct.Struct("<8sIQI")


@pytest.fixture
def data():
    return (GOLDEN / "model-v1.snb").read_bytes()


@pytest.mark.parametrize("cut", [0, 60])
def test_a_loaded_model_continues_bit_for_bit(cut):
    model = classic(ROWS[:cut], alpha=0.5, priors={"c0": 0.4, "c3": 0.6}, max_tokens=40)
    extra = {"offsets": [["events", 0, 2**70]], "note": "免费"}
    loaded, loaded_extra = load_model(dump_model(model, extra))
    assert loaded_extra == extra
    rest = batch_of(ROWS[cut:])
    assert loaded.run(rest).probabilities.tobytes() == model.run(rest).probabilities.tobytes()
    assert dump_model(loaded) == dump_model(model)


def test_the_golden_file_is_read_and_written_as_before(data):
    golden = json.loads((GOLDEN / "model-v1.json").read_text(encoding="utf-8"))
    model, extra = load_model(data)
    assert (model.describe(), extra) == (golden["described"], golden["extra"])
    assert dump_model(classic(golden["rows"], **golden["settings"]), extra) == data


def test_every_truncation_and_every_flipped_byte_is_refused(data):
    for position in range(len(data)):
        with pytest.raises(InputError, match="truncated" if position >= 8 else "not a stream-nb"):
            load_model(data[:position])
        damaged = bytearray(data)
        damaged[position] ^= 1
        with pytest.raises(
            InputError, match="corrupt" if position >= HEADER.size else "model file"
        ):
            load_model(bytes(damaged))


def test_a_newer_format_asks_for_an_upgrade(data):
    with pytest.raises(InputError, match=r"format 4.*Upgrade"):
        load_model(data[:8] + struct.pack("<I", 4) + data[12:])


def floats(*values):
    return np.array(values, "<f8").tobytes()


@pytest.mark.parametrize(
    ("path", "value", "cause"),
    [
        (["classes"], ["ok", "ok"], "named twice"),
        (["classes"], ["ok", "fraud", "third"], "wrong size"),
        (["class_weights"], floats(1, 0), "no weight"),
        (["class_weights"], floats(1, np.nan), "out of range"),
        (["version"], -1, "version"),
        (["capped"], {}, "caps"),
        (["mode"], "other", "mode"),
        (["settings", "alpha"], -1, "alpha"),
        (["features", "age"], "categorical", "do not match"),
        (["gaussian", "age", 0], floats(1, 2, 3), "'age' has the wrong size"),
        (["gaussian", "age", 1], floats(1, 2, -3), "'age' is out of range"),
        (["gaussian", "age", 1], floats(1, np.inf, 3), "'age' is out of range"),
        (["counted", "shop", 0], ["one"], "'shop' has the wrong size"),
        (["counted", "shop", 0], ["same", "same"], "vocabulary of 'shop'"),
        (["counted", "shop", 2], floats(1, -1), "'shop' is out of range"),
        (["counted", "retries", 0], ["no", "yes"], "vocabulary of 'retries'"),
        (["extra"], "[]", "metadata"),
        pytest.param(["extra"], "[" * 100_000, "(recursion|Stack overflow)", id="deep"),
    ],
)
def test_an_inconsistent_file_with_a_good_checksum_is_refused(data, path, value, cause):
    body = parent = msgspec.msgpack.decode(data[HEADER.size :])
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    packed = msgspec.msgpack.encode(body)
    with pytest.raises(InputError, match=f"(?s)inconsistent.*{cause}"):
        load_model(HEADER.pack(b"STREAMNB", 1, len(packed), zlib.crc32(packed)) + packed)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    path = tmp_path / "model"
    write_model(path, classic(ROWS), {"first": True})
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(InputError, match="No space left"):
        write_model(path, classic())
    assert read_model(path)[1] == {"first": True}
    assert list(tmp_path.iterdir()) == [path]


def test_replacing_a_file_keeps_its_permissions_and_links(tmp_path):
    path, link = tmp_path / "model", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    write_model(link, classic(), {"second": True})
    assert read_model(path)[1] == {"second": True}
    assert path.stat().st_mode & 0o777 == 0o600


def test_bad_paths_are_named(tmp_path):
    (tmp_path / "table.csv").write_text("a,b\n")
    with pytest.raises(InputError, match=r"table\.csv: this is not a stream-nb model"):
        read_model(tmp_path / "table.csv")
    with pytest.raises(InputError, match="absent: No such file"):
        read_model(tmp_path / "absent")
    with pytest.raises(InputError, match="not a regular file"):
        write_model(tmp_path, classic())
