"""The kernel's rolling quantile of how far errors rise, held against NumPy's."""

import numpy as np
from scipy import stats

from stream_nb.drift.error_series import ErrorSeries, Strictness
from stream_nb.drift.rises import BLOCK_GROUPS, GROUP, PAIRS_REMEMBERED

STRICTNESS = Strictness(least_rise=0.05, burst_factor=1)


def rise(before, after):
    if after.sum() <= before.sum():
        return 0.0
    table = [[part.sum(), GROUP * len(part) - part.sum()] for part in (before, after)]
    return stats.chi2_contingency(table, correction=False, lambda_="log-likelihood").statistic


def test_the_critical_value_follows_the_latest_rises_and_they_are_stored_in_order():
    rng = np.random.default_rng(0)
    errors = rng.binomial(GROUP, np.repeat(rng.uniform(0.05, 0.6, 150), 4))
    rises = [[0.0] * 6 for _ in BLOCK_GROUPS]
    expected = []
    for end in range(1, len(errors) + 1):
        usual = max(np.quantile(each[-PAIRS_REMEMBERED:], 0.875) for each in rises)
        expected.append(32 + max(usual - 2, 0))
        for block, each in zip(BLOCK_GROUPS, rises, strict=True):
            if end % block == 0 and end >= 2 * block:
                each.append(rise(*np.split(errors[end - 2 * block : end], 2)))

    series = ErrorSeries(STRICTNESS)
    series.add(np.arange(GROUP * len(errors)), (np.arange(GROUP) < errors[:, None]).ravel())
    np.testing.assert_allclose(series._series.critical[1::2], expected[1::2])
    series.end_step()
    stored = series.store()
    for tenths, each in zip(stored.differences, rises, strict=True):
        np.testing.assert_allclose(np.array(tenths) / 10, each[-PAIRS_REMEMBERED:], atol=0.051)
    assert ErrorSeries.restore(STRICTNESS, stored).store() == stored
