"""The compiled sort of each prediction's classes, held against NumPy's."""

import numpy as np
import pytest

from stream_nb.formats.encoder_kernel import sort_rows


@pytest.mark.parametrize("classes", [0, 1, 2, 7, 150, 2000])
def test_rows_are_sorted_from_the_largest_and_ties_keep_the_given_order(classes):
    rng = np.random.default_rng(classes)
    table = rng.integers(-1, 9, (20, classes)) / 8
    order = rng.permutation(classes).astype(np.int32)
    values, columns = np.empty(table.shape), np.empty(table.shape, np.int64)
    sort_rows(table, order, values, columns)
    np.testing.assert_equal(columns, np.argsort(-table[:, order], kind="stable"))
    np.testing.assert_equal(values, np.take_along_axis(table, order[columns], 1))
