"""Making, exporting and restoring the arrays of the pairs."""

from collections.abc import Iterator
from itertools import islice

import msgspec
import numpy as np

from stream_nb.kernels.lanes import QUAD, padded
from stream_nb.model.adaptive.state import (
    IN_ROUND,
    IN_USE,
    PAIR_CELLS,
    PAIR_WEIGHT,
    SCREENING_CELLS,
    WEIGHT_ACCUMULATOR,
    Pairs,
    Singles,
)
from stream_nb.model.term_table import enlarged
from stream_nb.records.batch import Indices
from stream_nb.records.schema import Schema

# Slots for pairs in use. Between these limits, there are two for each feature.
_FEWEST_SLOTS = 16
_MOST_SLOTS = 32


class _StoredPair(msgspec.Struct, array_like=True):
    """One pair in use, as a model file holds it: by its features' names, with only used cells."""

    names: tuple[str, str]
    stats: tuple[float, float, float]  # its weight, that weight's accumulator, and its age
    used: bytes  # uint16: the cells that have learned anything
    cells: bytes  # float32, those by the classes
    accumulator: bytes  # float32


class _StoredPairs(msgspec.Struct):
    """The pairs in use and the state of their screening, as a model file holds them."""

    pairs: list[_StoredPair]
    # The round of screening that is under way. It is begun anew if these features change.
    features: list[str]
    counters: tuple[int, int]
    candidates: list[tuple[int, int]]
    errors: bytes  # float32
    agreement: bytes  # float64


def all_pairs(features: int) -> Iterator[list[int]]:
    """Yield every pair of feature indices once, neighbours first.

    In this order, any run of `features` pairs includes each feature about twice, so that a round of
    screening covers all features.
    """
    for turn in range(features * (features - 1) // 2):
        yield sorted((turn % features, (turn + 1 + turn // features) % features))


def first_pairs(schema: Schema) -> Pairs:
    """Return a new model's arrays for pairs, with no classes yet.

    If there are slots for all pairs, they are in use from the start, and none is screened.
    """
    features = len(_names(schema))
    slots = min(max(2 * features, _FEWEST_SLOTS), _MOST_SLOTS)
    members = list(islice(all_pairs(features), slots))
    screened = features if features * (features - 1) // 2 > slots else 0
    return Pairs(
        members=np.array(members, np.int64).reshape(-1, 2),
        cells=np.zeros((len(members), PAIR_CELLS, 0), np.float32),
        accumulator=np.zeros((len(members), PAIR_CELLS), np.float32),
        stats=np.zeros((len(members), 3)),
        candidates=np.array([*islice(all_pairs(features), screened)], np.int64).reshape(-1, 2),
        errors=np.zeros((screened, SCREENING_CELLS, 0), np.float32),
        agreement=np.zeros((screened, 2)),
        counters=np.array([0 if screened else len(members), 0, 0], np.int64),
    )


def with_classes(pairs: Pairs, kept: Indices, room: int) -> Pairs:
    """Return the pairs' arrays with only the `kept` classes, and space for `room` classes."""

    def resized(array: Singles) -> Singles:
        return enlarged(array.take(kept, 2), *array.shape[:2], padded(room, QUAD))

    return pairs._replace(cells=resized(pairs.cells), errors=resized(pairs.errors))


def export_pairs(pairs: Pairs, schema: Schema, classes: int) -> bytes:
    """Serialise the pairs as MessagePack, for the model file."""
    names = _names(schema)
    stored = []
    for pair, (a, b) in enumerate(pairs.members[: pairs.counters[IN_USE]].tolist()):
        used = np.flatnonzero(pairs.accumulator[pair])
        stored.append(
            _StoredPair(
                names=(names[a], names[b]),
                stats=pairs.stats[pair].tolist(),
                used=used.astype("<u2").tobytes(),
                cells=pairs.cells[pair, used, :classes].astype("<f4").tobytes(),
                accumulator=pairs.accumulator[pair, used].astype("<f4").tobytes(),
            )
        )
    return msgspec.msgpack.encode(
        _StoredPairs(
            pairs=stored,
            features=names,
            counters=pairs.counters[IN_ROUND:].tolist(),
            candidates=pairs.candidates.tolist(),
            errors=pairs.errors[:, :, :classes].astype("<f4").tobytes(),
            agreement=pairs.agreement.astype("<f8").tobytes(),
        )
    )


def restore_pairs(data: bytes, pairs: Pairs, schema: Schema, classes: int) -> None:
    """Load what `export_pairs` wrote into `pairs`, which must be fresh from `first_pairs`.

    The features may have changed since: pairs of a removed feature are dropped, as are the weakest
    if there are now too few slots. Raise ValueError for damaged data.
    """
    stored = msgspec.msgpack.decode(data, type=_StoredPairs)
    names = _names(schema)
    columns = {name: column for column, name in enumerate(names)}
    kept = [pair for pair in stored.pairs if columns.keys() >= set(pair.names)]
    if len(kept) > len(pairs.members):
        kept = sorted(kept, key=lambda pair: -pair.stats[PAIR_WEIGHT])[: len(pairs.members)]
    members = [[columns[name] for name in pair.names] for pair in kept]
    if not len(pairs.candidates):  # every pair has a slot
        taken = list(map(sorted, members))
        members += [pair for pair in pairs.members.tolist() if pair not in taken]
    pairs.members[: len(members)] = np.reshape(members, (-1, 2))
    pairs.counters[IN_USE] = len(members)
    for slot, pair in enumerate(kept):
        used = np.frombuffer(pair.used, "<u2") % PAIR_CELLS
        cells = np.frombuffer(pair.cells, "<f4").reshape(len(used), classes)
        pairs.cells[slot, used, :classes] = cells
        pairs.stats[slot] = pair.stats
        pairs.accumulator[slot, used] = np.frombuffer(pair.accumulator, "<f4")
    if stored.features == names:
        errors = pairs.errors[:, :, :classes]
        errors[:] = np.frombuffer(stored.errors, "<f4").reshape(errors.shape)
        pairs.agreement[:] = np.frombuffer(stored.agreement, "<f8").reshape(-1, 2)
        pairs.candidates[:] = np.reshape(stored.candidates, (-1, 2))
        pairs.counters[IN_ROUND:] = stored.counters
    else:
        in_use = {(min(pair), max(pair)) for pair in members}
        for candidate in pairs.candidates:
            if tuple(candidate) in in_use:
                candidate[1] = candidate[0]  # (a, a) is a blank, which screening skips
    unsigned = (
        pairs.accumulator,
        pairs.stats[:, WEIGHT_ACCUMULATOR],
        pairs.candidates,
        pairs.counters,
    )
    finite = all(np.isfinite(array).all() for array in pairs)
    if not finite or any((a < 0).any() for a in unsigned) or (pairs.candidates >= len(names)).any():
        raise ValueError("the pairs are not valid")


def _names(schema: Schema) -> list[str]:
    """Return the names of the features that may pair: all but texts."""
    return [feature.name for feature in schema.numeric + schema.categorical]
