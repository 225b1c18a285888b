"""Lanes give what numpy gives, bit for bit."""

import numpy as np
import pytest
from numba import njit

from stream_nb.kernels.lanes import (
    doubles,
    lane,
    logarithm,
    put,
    quad,
    root,
    singles,
    summed,
    wide,
)

RNG = np.random.default_rng(0)


@njit
def combine(given, out):
    a, b = quad(given, (0, 1)), quad(given, (1, 1))
    for row, result in enumerate(
        (a + b, 0.1 - b, a * 3, a / b, min(a, b), max(a, 0.5), a > b, a == max(a, b), root(a * a))
    ):
        put(out, (row, 1), result)
    put(out, (9, 1), doubles(singles(a)))
    return summed(a), lane(b, 2)


@njit
def logarithms(values, out):
    for at in range(0, len(values), 16):
        put(out, (at,), logarithm(wide(values, (at,))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_each_lane_rounds_as_a_single_number_and_its_neighbours_stay(dtype):
    for _ in range(200):
        given, out = RNG.normal(size=(2, 6)).astype(dtype), np.full((10, 6), 7, dtype)
        total, third = combine(given, out)
        a, b = given[:, 1:5]
        expected = [a + b, 0.1 - b, a * 3, a / b, np.minimum(a, b), np.maximum(a, 0.5), a > b]
        expected += [a >= b, np.sqrt(a * a), a.astype(np.float32)]
        np.testing.assert_array_equal(out[:, 1:5], expected)
        assert (out[:, [0, 5]] == 7).all()
        assert (total, third) == ((a[0] + a[2]) + (a[1] + a[3]), b[2])


def test_the_logarithm_holds_over_all_normal_singles():
    values = np.exp(RNG.uniform(-87, 88, 8000)).astype(np.float32)
    values[:4000] = RNG.uniform(0.5, 2, 4000)
    logarithms(values, out := np.empty_like(values))
    np.testing.assert_allclose(out, np.log(values.astype(float)), rtol=3e-7, atol=1e-7)
