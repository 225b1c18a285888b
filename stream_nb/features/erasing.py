"""Finding the keys that hold an erased value.

A key of several fields is one hash of them all. It is found by trying the erased value together
with every value of its other fields that is known from elsewhere.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from stream_nb.features.stored import HistoryUpdate
from stream_nb.records.batch import Indices, Mask
from stream_nb.records.derivations import fields_of_key
from stream_nb.records.edits import Erased
from stream_nb.records.sources import NO_KEY, combine_keys, key_prefixes

KnownValues = Callable[[str], Indices]  # gives the hashes of a field's values
MAX_TRIES = 2_000_000  # combinations of the other fields' values
_TRIES_AT_ONCE = 500_000
_SIEVE = 2**24  # cells, picked by a hash's low bits


def holding_erased(column: str, keys: Indices, erased: Erased, known: KnownValues) -> Mask:
    """Mark the keys of a key column that hold an erased value, as far as they can be found."""
    fields = fields_of_key(column)
    found = np.zeros(len(keys), np.bool_)
    for field in erased.keys() & set(fields):
        others = {
            other: np.append(known(other), erased.get(other, keys[:0]))
            for other in fields
            if other != field
        }
        if len(others) < 2 or math.prod(map(len, others.values())) <= MAX_TRIES:
            found |= _combinations_of(keys, [others.get(name, erased[field]) for name in fields])
    return found


def without_keys(
    update: HistoryUpdate, erased: Erased, known: KnownValues, rows: Mask | bool = True
) -> HistoryUpdate:
    """Return the update with no key in these rows that holds an erased value."""
    raw = dict(update.raw)
    for column, keys in update.raw.items():
        if erased and keys.dtype.kind == "i":
            raw[column] = np.where(rows & holding_erased(column, keys, erased, known), NO_KEY, keys)
    return update._replace(raw=raw)


def _combinations_of(keys: Indices, values: Sequence[Indices]) -> Mask:
    """Mark the keys that are made of one value from each list.

    A key is a prefix plus its last value, so only the shorter of those two lists is gone through.
    """
    if len(values) == 1:
        return np.isin(keys, values[0])
    prefixes = key_prefixes(combine_keys(list(np.ix_(*values[:-1]))).ravel())
    shorter, longer = sorted([prefixes, values[-1]], key=len)
    # Each trial is a sum or a difference with one of the shorter list, so the fewest are made.
    subtracting = len(keys) < len(longer)
    starts, targets = (keys, longer) if subtracting else (longer, keys)
    sieve = np.zeros(_SIEVE, np.bool_)  # spares nearly all trials a search
    sieve[targets & (_SIEVE - 1)] = True
    in_order = np.sort(targets)
    found = [keys[:0]]
    step = max(_TRIES_AT_ONCE // max(len(starts), 1), 1)
    for first in range(0, len(shorter), step):
        part = shorter[first : first + step, None]
        trials = (starts - part if subtracting else starts + part).ravel()
        at = np.flatnonzero(sieve[trials & (_SIEVE - 1)])
        places = np.minimum(in_order.searchsorted(trials[at]), len(targets) - 1)
        at = at[in_order[places] == trials[at]]
        found.append(keys[at % len(keys)] if subtracting else trials[at])
    return np.isin(keys, np.concatenate(found))
