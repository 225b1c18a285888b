"""The model file: a fixed header, then MessagePack that holds raw little-endian arrays."""

import json
import os
import struct
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any
from uuid import uuid4

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import InputError
from stream_nb.features.stored import StoredHistory
from stream_nb.model.adaptive.state import DIRECT, FEW_CLASSES, MEMORIES
from stream_nb.model.adaptive.tables import WHOLE_MODEL
from stream_nb.model.adaptive.upgrade import add_arrays_of_version_2
from stream_nb.model.editing import rename_classes
from stream_nb.model.held_threshold import StoredThreshold
from stream_nb.model.kernel import MEAN, VARIANCE, WEIGHT
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode, ModelSettings
from stream_nb.model.statistics import CAPS, AdaptiveArrays, Counted, Gaussian, Statistics
from stream_nb.model.term_cells import SIZE, TermTable
from stream_nb.model.term_table import dense, selected, table_of
from stream_nb.records.batch import BERNOULLI_TERMS, Floats
from stream_nb.records.schema import Schema
from stream_nb.records.values import MAX_NUMBER, respelled

MAGIC = b"STREAMNB"
FORMAT_VERSION = 3

_HEADER = struct.Struct("<8sIQI")  # magic, format version, the body's length and its CRC-32
_LARGEST = 10 * MAX_NUMBER**2  # above any variance, and far from overflow

_Tally = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class _Body(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    features: dict[str, Any]
    settings: dict[str, Any]
    mode: Mode
    version: _Tally
    capped: dict[str, _Tally]
    classes: list[str]
    class_weights: memoryview
    gaussian: dict[str, tuple[memoryview, memoryview]]
    counted: dict[str, tuple[list[str], memoryview, memoryview]]
    extra: str  # JSON, whose integers have no size limit
    adaptive: AdaptiveArrays = {}
    history: StoredHistory | None = None
    threshold: StoredThreshold | None = None
    # By feature, as int32: each term's number of cells, and each cell's class. A feature that is
    # not here has a cell for every term and class.
    sparse: dict[str, tuple[memoryview, memoryview]] = {}


def dump_model(model: Model, extra: dict[str, Any] | None = None) -> bytes:
    """Return the model and any JSON-ready metadata as a file's bytes, equal for equal models."""
    learned = model.statistics()
    body = _Body(
        features=model.schema.specs,
        settings=model.settings.model_dump(),
        mode=learned.mode,
        version=learned.version,
        capped=learned.capped,
        classes=learned.classes,
        class_weights=_raw(learned.class_weights),
        gaussian={
            name: (_raw(moments), _raw(pooled))
            for name, (moments, pooled) in learned.gaussian.items()
        },
        counted={},
        sparse={},
        extra=json.dumps(extra or {}),
        adaptive=learned.adaptive,
        history=learned.history,
        threshold=learned.threshold,
    )
    for name, counted in learned.counted.items():
        _store_terms(body, name, counted)
    packed = msgspec.msgpack.encode(body)
    version = 3 if body.sparse else _lowest_version(model)
    return _HEADER.pack(MAGIC, version, len(packed), zlib.crc32(packed)) + packed


def _store_terms(body: _Body, name: str, counted: Counted) -> None:
    """Add a feature's categories or tokens to a file's body."""
    terms, table, totals = counted
    counts = table.counts
    memories = table.memories
    if len(totals) > FEW_CLASSES:  # then only the cells that have learned anything
        body.sparse[name] = _raw(table.blocks[:, SIZE], "<i4"), _raw(table.owners, "<i4")
    else:
        counts = dense(table, counts, np.arange(len(terms)), len(totals))
        memories = dense(table, memories, np.arange(len(terms)), len(totals))
    body.counted[name] = terms, _raw(counts), _raw(totals)
    if body.adaptive:
        body.adaptive[name] |= {
            "cells": _raw(memories, "<f4").tobytes(),
            "touched": _raw(table.touched, "<i8").tobytes(),
            "term_energy": _raw(table.accumulator, "<f4").tobytes(),
        }


def load_model(data: bytes) -> tuple[Model, dict[str, Any]]:
    """Return the model that these bytes hold, bit for bit, and its metadata; or refuse them."""
    version, packed = _unwrap(data)
    try:
        body = msgspec.msgpack.decode(packed, type=_Body)
        schema = Schema.parse(body.features)
        settings = ModelSettings.model_validate(body.settings)
        extra = json.loads(body.extra)
        _require(isinstance(extra, dict), "its metadata is not an object")
        learned = _statistics(body, schema.expanded)
        if version == 1 and learned.adaptive:
            add_arrays_of_version_2(learned, schema)
        model = Model(schema, settings, learned)
        rename_classes(model, respelled)  # an earlier release may have stored `True`
        return model, extra
    except (ValueError, OverflowError, RecursionError, msgspec.DecodeError) as error:
        raise InputError(f"the model file is inconsistent: {error}") from None


def write_model(
    path: str | os.PathLike[str], model: Model, extra: dict[str, Any] | None = None
) -> None:
    """Write the model to `path` in one step, so that a crash leaves the old file or the new."""
    data = dump_model(model, extra)
    target = Path(os.path.realpath(path))
    draft = target.parent / f".{uuid4().hex}.tmp"
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"cannot write the model to {path}: it is not a regular file")
        with draft.open("xb") as file:
            with suppress(FileNotFoundError):
                draft.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise InputError(f"cannot write the model to {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def read_model(path: str | os.PathLike[str]) -> tuple[Model, dict[str, Any]]:
    """Read a model file and its metadata. Any failure is an InputError that names the path."""
    try:
        with open(path, "rb") as file:
            data = file.read(len(MAGIC))
            if data == MAGIC:  # a foreign file may be huge
                data += file.read()
        return load_model(data)
    except OSError as error:
        raise InputError(f"cannot read the model at {path}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _lowest_version(model: Model) -> int:
    """Return the oldest format that can hold the model, so that older releases can read it."""
    if model.threshold or model.schema.has_pieces or model.schema.time_fields:
        return 3
    return 2 if model.adaptive or model.schema.derives else 1


def _unwrap(data: bytes) -> tuple[int, memoryview]:
    """Check a file's header, length and checksum, and return its format version and body."""
    if data[: len(MAGIC)] != MAGIC:
        raise InputError("this is not a stream-nb model file")
    if len(data) < _HEADER.size:
        raise InputError("the model file is truncated within its header")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise InputError(
            f"the model file has format {version}, which is newer than this release's"
            f" {FORMAT_VERSION}. Upgrade stream-nb."
        )
    body = memoryview(data)[_HEADER.size :]
    if len(body) < length:
        raise InputError(f"the model file is truncated: {length - len(body):,} bytes are missing")
    if not version or len(body) > length or zlib.crc32(body) != checksum:
        raise InputError("the model file is corrupt: its header does not match its content")
    return version, body


def _statistics(body: _Body, schema: Schema) -> Statistics:
    """Return a file's statistics, with every shape and number checked: the kernel trusts them."""
    _require(body.capped.keys() == set(CAPS), "its caps are not the known ones")
    _require(
        body.gaussian.keys() == {feature.name for feature in schema.numeric}
        and body.counted.keys() == {feature.name for feature in schema.discrete},
        "its statistics do not match its features",
    )
    owners = {WHOLE_MODEL, *schema.specs} if body.mode == "adaptive" else set()
    _require(body.adaptive.keys() == owners, "its statistics do not match its mode")
    _require(_distinct(body.classes), "a class is empty or named twice")
    classes = len(body.classes)
    class_weights = _counts(body.class_weights, "the classes", classes)
    _require(class_weights.all(), "a class has no weight")
    gaussian = {
        name: Gaussian(_moments(moments, repr(name), classes), _moments(pooled, repr(name)))
        for name, (moments, pooled) in body.gaussian.items()
    }
    counted = {}
    for feature in schema.discrete:
        terms, _, totals = body.counted[feature.name]
        owner = repr(feature.name)
        valid = tuple(terms) == BERNOULLI_TERMS if feature.kind == "bernoulli" else _distinct(terms)
        _require(valid, f"the vocabulary of {owner} is not valid")
        counted[feature.name] = Counted(
            terms, _term_table(body, feature.name), _counts(totals, owner, classes)
        )
    return Statistics(
        body.mode,
        body.version,
        body.capped,
        body.classes,
        class_weights,
        gaussian,
        counted,
        body.adaptive,
        body.history,
        body.threshold,
    )


def _term_table(body: _Body, name: str) -> TermTable:
    """Return a feature's stored cells, with every size, class and number checked."""
    terms, stored_counts, _ = body.counted[name]
    owner = repr(name)
    classes = len(body.classes)
    if name in body.sparse:
        sizes = _array(body.sparse[name][0], owner, len(terms), dtype="<i4")
        _require(_within(sizes, 0, classes), f"a term of {owner} has too many classes")
        owners = _array(body.sparse[name][1], owner, sizes.sum(), dtype="<i4")
        places = np.repeat(np.arange(len(terms)) * classes, sizes) + owners
        in_order = _within(owners, 0, classes - 1) and (np.diff(places) > 0).all()
        _require(in_order, f"the classes of a term of {owner} are not valid")
        counts = _counts(stored_counts, owner, len(owners))
    else:
        counts = _counts(stored_counts, owner, len(terms) * classes)
        sizes = np.full(len(terms), classes)
        owners = np.tile(np.arange(classes, dtype=np.int32), len(terms))
    table = table_of(sizes, owners, counts, np.zeros((len(counts), 0), np.float32))
    if body.adaptive:
        stored = body.adaptive[name]
        table = table._replace(
            memories=_array(stored.get("cells", b""), owner, len(counts), MEMORIES, dtype="<f4"),
            touched=_array(stored.get("touched", b""), owner, len(terms), dtype="<i8"),
            accumulator=_array(stored.get("term_energy", b""), owner, len(terms), dtype="<f4"),
        )
        unsigned = table.memories[:, DIRECT + 1 :], table.touched, table.accumulator
        finite = np.isfinite(table.memories).all() and np.isfinite(table.accumulator).all()
        valid = finite and all((array >= 0).all() for array in unsigned)
        _require(valid, f"a score or a fading count of {owner} is out of range")
    return table if name in body.sparse else selected(table, np.arange(len(terms)))


def _raw(array: NDArray[Any], dtype: str = "<f8") -> memoryview:
    """Return an array's bytes row by row, by default as little-endian doubles."""
    return np.ascontiguousarray(array, dtype).reshape(-1).view(np.uint8).data


def _array(raw: memoryview | bytes, owner: str, *shape: int, dtype: str = "<f8") -> NDArray[Any]:
    """Read stored numbers, which must fill the shape. `owner` names them in the error."""
    size = np.dtype(dtype).itemsize * np.prod(shape)
    _require(len(raw) == size, f"an array of {owner} has the wrong size")
    return np.frombuffer(raw, dtype).reshape(shape)


def _counts(raw: memoryview, owner: str, *shape: int) -> Floats:
    """Read stored counts, and refuse any that is negative, huge or not a number."""
    counts = _array(raw, owner, *shape)
    _require(_within(counts, 0, _LARGEST), f"a count of {owner} is out of range")
    return counts


def _moments(raw: memoryview, owner: str, *shape: int) -> Floats:
    """Read stored triples of weight, mean and variance, and refuse any that is out of range."""
    moments = _array(raw, owner, *shape, 3)
    _require(
        _within(moments[..., [WEIGHT, VARIANCE]], 0, _LARGEST)
        and _within(moments[..., MEAN], -2 * MAX_NUMBER, 2 * MAX_NUMBER),
        f"a weight, mean or variance of {owner} is out of range",
    )
    return moments


def _within(array: NDArray[Any], low: float, high: float) -> bool:
    return bool(((array >= low) & (array <= high)).all())


def _distinct(names: Collection[str]) -> bool:
    """Return whether no name is empty or repeated."""
    return len(set(names) - {""}) == len(names)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)
