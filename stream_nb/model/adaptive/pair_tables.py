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
    SCREENING_CELLS,
    WEIGHT,
    Pairs,
)
from stream_nb.model.tables import enlarged
from stream_nb.records.batch import Indices
from stream_nb.records.schema import Schema

_FEWEST_PLACES, _MOST_PLACES = 16, 32  # between those, two for each feature


class _StoredPair(msgspec.Struct, array_like=True):
    names: tuple[str, str]
    standing: tuple[float, float, float]
    used: bytes  # uint16: the cells that have learned anything
    cells: bytes  # float32, those by the classes
    energy: bytes  # float32


class _StoredPairs(msgspec.Struct):
    pairs: list[_StoredPair]
    # The round of screening that is under way. It is begun anew if these features change.
    features: list[str]
    counters: tuple[int, int]
    candidates: list[tuple[int, int]]
    errors: bytes  # float32
    agreement: bytes


def all_pairs(features: int) -> Iterator[list[int]]:
    """Neighbours first, so that any `features` in a row take in each feature twice."""
    for turn in range(features * (features - 1) // 2):
        yield sorted((turn % features, (turn + 1 + turn // features) % features))


def first_pairs(schema: Schema) -> Pairs:
    """Where all pairs have a place, they are in use from the start, and none is screened."""
    features = len(_names(schema))
    places = min(max(2 * features, _FEWEST_PLACES), _MOST_PLACES)
    members = list(islice(all_pairs(features), places))
    screened = features if features * (features - 1) // 2 > places else 0
    return Pairs(
        members=np.array(members, np.int64).reshape(-1, 2),
        cells=np.zeros((len(members), PAIR_CELLS, 0), np.float32),
        energy=np.zeros((len(members), PAIR_CELLS), np.float32),
        standing=np.zeros((len(members), 3)),
        candidates=np.array([*islice(all_pairs(features), screened)], np.int64).reshape(-1, 2),
        errors=np.zeros((screened, SCREENING_CELLS, 0), np.float32),
        agreement=np.zeros((screened, 2)),
        counters=np.array([0 if screened else len(members), 0, 0], np.int64),
    )


def with_classes(pairs: Pairs, kept: Indices, room: int) -> Pairs:
    """With only the `kept` classes, and room for so many."""
    cells, errors = (
        enlarged(array.take(kept, 2), *array.shape[:2], padded(room, QUAD))
        for array in (pairs.cells, pairs.errors)
    )
    return pairs._replace(cells=cells, errors=errors)


def export_pairs(pairs: Pairs, schema: Schema, classes: int) -> bytes:
    names, stored = _names(schema), []
    for pair, (a, b) in enumerate(pairs.members[: pairs.counters[IN_USE]].tolist()):
        used = np.flatnonzero(pairs.energy[pair])
        arrays = pairs.cells[pair, used, :classes], pairs.energy[pair, used]
        raw = used.astype("<u2").tobytes(), *(array.astype("<f4").tobytes() for array in arrays)
        stored.append(_StoredPair((names[a], names[b]), pairs.standing[pair].tolist(), *raw))
    errors = pairs.errors[:, :, :classes].astype("<f4").tobytes()
    search = pairs.counters[IN_ROUND:].tolist(), pairs.candidates.tolist()
    agreement = pairs.agreement.astype("<f8").tobytes()
    return msgspec.msgpack.encode(_StoredPairs(stored, names, *search, errors, agreement))


def restore_pairs(data: bytes, pairs: Pairs, schema: Schema, classes: int) -> None:
    """Into `first_pairs`. Pairs of a removed feature go. Raises ValueError for what is damaged."""
    stored, names = msgspec.msgpack.decode(data, type=_StoredPairs), _names(schema)
    columns = {name: column for column, name in enumerate(names)}
    kept = [pair for pair in stored.pairs if columns.keys() >= set(pair.names)]
    if len(kept) > len(pairs.members):
        kept = sorted(kept, key=lambda pair: -pair.standing[WEIGHT])[: len(pairs.members)]
    members = [[columns[name] for name in pair.names] for pair in kept]
    if not len(pairs.candidates):  # every pair has a place
        taken = list(map(sorted, members))
        members += [pair for pair in pairs.members.tolist() if pair not in taken]
    pairs.members[: len(members)] = np.reshape(members, (-1, 2))
    pairs.counters[IN_USE] = len(members)
    for place, pair in enumerate(kept):
        used = np.frombuffer(pair.used, "<u2") % PAIR_CELLS
        cells = np.frombuffer(pair.cells, "<f4").reshape(len(used), classes)
        pairs.cells[place, used, :classes], pairs.standing[place] = cells, pair.standing
        pairs.energy[place, used] = np.frombuffer(pair.energy, "<f4")
    if stored.features == names:
        errors = pairs.errors[:, :, :classes]
        errors[:] = np.frombuffer(stored.errors, "<f4").reshape(errors.shape)
        pairs.agreement[:] = np.frombuffer(stored.agreement, "<f8").reshape(-1, 2)
        pairs.candidates[:] = np.reshape(stored.candidates, (-1, 2))
        pairs.counters[IN_ROUND:] = stored.counters
    else:
        in_use = {(min(pair), max(pair)) for pair in members}
        for candidate in pairs.candidates:
            candidate[1] = candidate[0] if tuple(candidate) in in_use else candidate[1]
    unsigned = pairs.energy, pairs.standing[:, 1], pairs.candidates, pairs.counters
    finite = all(np.isfinite(array).all() for array in pairs)
    if not finite or any((a < 0).any() for a in unsigned) or (pairs.candidates >= len(names)).any():
        raise ValueError("the pairs are not valid")


def _names(schema: Schema) -> list[str]:
    return [feature.name for feature in schema.numeric + schema.categorical]
