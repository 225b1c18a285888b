"""Stored state with a good checksum and bad content is refused, or stays inside its arrays.

`make test-bounds` runs these with every index checked.
"""

import random
import struct
import zlib
from collections import Counter
from dataclasses import replace

import msgspec
import numpy as np
import pytest
from model.streams import MIXED, adaptive, batch_of, mixed_rows
from support.streams import as_messages

from stream_nb.errors import InputError
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.join.events import describe_context, labels_for_history
from stream_nb.join.slots import HEAD, Slots
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.file import dump_model, load_model
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.pipeline import Pipeline
from stream_nb.records.blobs import Blobs
from stream_nb.records.packing import pack_batch, unpack_batch
from stream_nb.records.schema import Schema

HEADER = struct.Struct("<8sIQI")
# So many that pairs are screened.
FEATURES = MIXED | {
    "visits": {"derive": "count", "by": "shop", "half_life": "1h"},
    "spend": {"derive": "mean", "of": "amount", "by": "shop", "half_life": "1h"},
    "risk": {"derive": "label_share", "of": "c1", "by": "shop", "half_life": 4},
    "novel": {"derive": "is_new", "of": "retries", "by": "shop"},
}
ROWS = [row for seed in range(6) for row in mixed_rows(100, seed)]
MESSAGES = as_messages(ROWS, times=list(range(1000, 601_000, 1000)))
WHOLE_NUMBERS = [-(2**63), -1, 0, 1, 31, 32, 2**31, 2**62, 2**63 - 1]
FRACTIONS = [-np.inf, -1e30, -1, 0, 1e-30, 1, 1e30, np.inf, np.nan]


def body_of(model):
    return msgspec.msgpack.decode(dump_model(model)[HEADER.size :])


def file_of(body, version=2):
    packed = msgspec.msgpack.encode(body)
    return HEADER.pack(b"STREAMNB", version, len(packed), zlib.crc32(packed)) + packed


def serve(model):
    decoder = Decoder(model.schema, RecordFields())
    result = Pipeline(decoder, DecidingModel(model)).process(MESSAGES, 10**6)
    assert not result.dead_letters
    return model


def with_bins(edges, telling):
    """The file of a model whose feature `age` has these finite edges, and those telling ones."""
    body = body_of(adaptive(ROWS))
    arrays = body["adaptive"]["age"]
    arrays["edges"] = np.append(edges, np.full(32 - len(edges), np.inf)).astype("<f8").tobytes()
    arrays["telling"] = np.isin(np.arange(32), telling).astype("<i8").tobytes()
    return file_of(body)


@pytest.mark.parametrize(
    ("edges", "telling"),
    [
        pytest.param(range(31), [], id="no room left for a telling edge"),
        pytest.param(range(31), range(15), id="one even edge too many"),
        pytest.param(range(20), range(17), id="too many telling edges"),
        pytest.param(range(20), range(16, 32), id="telling edges that do not exist"),
        pytest.param([1, np.inf, 2], [], id="a gap"),
        pytest.param([2, 1], [], id="out of order"),
        pytest.param([1, 2], [31], id="a telling last edge"),
    ],
)
def test_bins_that_the_kernel_could_outgrow_are_refused(edges, telling):
    with pytest.raises(InputError, match="the bins of 'age' are not valid"):
        load_model(with_bins(edges, telling))


def test_a_feature_with_every_bin_in_use_goes_on_learning():
    model, _ = load_model(with_bins(range(31), range(16)))
    for _ in range(4):
        model.learn(batch_of(ROWS))
    assert dump_model(load_model(dump_model(model))[0]) == dump_model(model)


def places_in(holder):
    """Yield the container and key of every value, at any depth."""
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, dict | list):
            yield from places_in(value)
        if not isinstance(value, str):
            yield holder, key


def damaged(value, chance):
    """The value with its type kept, and some of its content missing, repeated or extreme."""
    if isinstance(value, dict):
        return {key: each for key, each in value.items() if chance.random() < 0.8}
    if isinstance(value, list):
        return chance.choices(value, k=len(value) + chance.choice([-1, 0, 1])) if value else []
    if not isinstance(value, bytes):
        return chance.choice(FRACTIONS if isinstance(value, float) else [*WHOLE_NUMBERS, 2**64 - 1])
    dtype = chance.choice(["<f8", "<f8", "<f4", "<i8"])
    if not value or len(value) % np.dtype(dtype).itemsize or chance.random() < 0.1:
        return chance.choice([value[:-8], value + value[:8], b""])
    array = np.frombuffer(value, dtype).copy()
    start = chance.choice([0, chance.randrange(len(array))])
    stretch = array[start : start + chance.choice([1, 15, 31, len(array)])]
    extreme = chance.choice(WHOLE_NUMBERS if dtype == "<i8" else FRACTIONS)
    stretch[:] = np.arange(len(stretch)) if chance.random() < 0.3 else extreme
    return array.tobytes()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(("mode", "files"), [("classic", 150), ("adaptive", 600)])
def test_a_damaged_file_is_refused_or_serves_and_is_saved_again(mode, files):
    whole = msgspec.msgpack.encode(
        body_of(serve(Model(Schema.parse(FEATURES), ModelSettings(mode=mode))))
    )
    chance = random.Random(1)
    outcomes = Counter()
    for _ in range(files):
        body = msgspec.msgpack.decode(whole)
        of_all = body.get("adaptive", {}).get("")
        pairs = of_all and chance.random() < 0.2 and msgspec.msgpack.decode(of_all["pairs"])
        holder, key = chance.choice(list(places_in(pairs or body)))
        holder[key] = damaged(holder[key], chance)
        if pairs:
            of_all["pairs"] = msgspec.msgpack.encode(pairs)
        try:
            model, _ = load_model(file_of(body, version=1 if chance.random() < 0.1 else 2))
        except InputError:
            outcomes["refused"] += 1
            continue
        serve(model).predict(batch_of(ROWS[:20]), explain=True)
        dump_model(model)
        outcomes["served"] += 1
    assert min(outcomes["refused"], outcomes["served"]) > files / 10


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(lambda rows: {"classes": ["c"] * len(rows.classes)}, id="a class twice"),
        pytest.param(
            lambda rows: {"terms": (*rows.terms[:-1], ["t"] * len(rows.terms[-1]))},
            id="a token twice",
        ),
        pytest.param(lambda rows: {"numbers": rows.numbers * np.inf}, id="infinite numbers"),
        pytest.param(lambda rows: {"weights": rows.weights + 1e200}, id="vast weights"),
        pytest.param(lambda rows: {"weights": rows.weights * np.nan}, id="no weights"),
        pytest.param(
            lambda rows: {"bags": [replace(bag, counts=-bag.counts) for bag in rows.bags]},
            id="negative counts",
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_logged_rows_that_no_record_could_give_are_refused(damage):
    rows = batch_of(ROWS)
    assert len(unpack_batch(pack_batch(rows))) == len(rows)
    with pytest.raises(ValueError, match="inconsistent"):
        unpack_batch(pack_batch(replace(rows, **damage(rows))))


@pytest.mark.parametrize("evidence_size", [-1, 101])
def test_a_waiting_event_whose_evidence_lies_outside_it_is_refused(evidence_size):
    key, context = describe_context(Schema.parse({"shop": "categorical"}), [])
    heads = np.zeros(1, HEAD)
    heads["context"] = key

    def read(size):
        event = struct.pack("<10xi8x100x", size)
        slots = Slots.pack(heads, Blobs.of([b"id"]), Blobs.of([b"label"]), Blobs.of([event]))
        return labels_for_history(slots, {key: context})

    assert read(100).classes == ["label"]
    with pytest.raises(ValueError, match="shorter than its head says"):
        read(evidence_size)
