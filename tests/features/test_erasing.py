"""Finding the keys of several fields that hold an erased value."""

import json
from itertools import product

import numpy as np
import pytest

from stream_nb.features.erasing import holding_erased
from stream_nb.records.sources import combine_keys, hash_names


@pytest.mark.parametrize("fields", ["a", "ab", "abc"])
@pytest.mark.parametrize("values", [3, 40])
@pytest.mark.parametrize("keys", [10, 500])
def test_exactly_the_keys_with_an_erased_value_are_found(fields, values, keys):
    names = hash_names(map(str, range(values)))
    picks = np.random.default_rng(0).integers(min(values, 6), size=(len(fields), keys))
    column = combine_keys(list(names[picks]))
    for at, count in product(range(len(fields)), (1, 2)):
        erased = {fields[at]: names[:count]}
        found = holding_erased(f"key {json.dumps([*fields])}", column, erased, lambda _: names)
        assert found.tolist() == (picks[at] < count).tolist()
