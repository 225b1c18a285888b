"""Histograms of recent records, tested against a reference. One row of each array per source."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_nb.kernels.jit import compiled
from stream_nb.records.batch import Floats, Indices

BLOCK = 500  # records between two tests
MIN_REFERENCE, MAX_REFERENCE = 4, 40  # blocks
PSI_WORTH_AN_ALARM = 0.1
SIGNIFICANCE, PSI = range(2)  # the rows of a test's result
UNTESTED = -1.0

_FALSE_ALARMS_PER_TEST = 1e-7  # shared by all sources
_ROUGHNESS_BLOCKS = 15  # pairs of neighbouring blocks that are remembered
_SMOOTH = 2.0  # independent records are rarely rougher than this
_BURST_TAIL = 25.0  # the square of five standard deviations
_SMALLEST_SHARE = 0.0005  # added to each share, so that an empty bin has a finite PSI


class Windows(NamedTuple):
    """Each source's histogram of its latest blocks, and the reference that it is held against.

    A block joins the reference as it leaves the window, until the reference is full.
    """

    reference: Floats  # (sources, bins)
    current: Floats  # the sum of `recent`
    recent: Floats  # (sources, blocks, bins), a ring
    ages: Indices  # blocks since the source's last alarm
    roughness: Floats  # how much neighbouring blocks differ, against chance; a ring

    @classmethod
    def empty(cls, sources: int, bins: int, blocks: int) -> "Windows":
        """Return windows of so many blocks that have seen nothing."""
        return cls(
            np.zeros((sources, bins)),
            np.zeros((sources, bins)),
            np.zeros((sources, blocks, bins)),
            np.zeros(sources, np.int64),
            np.ones((sources, _ROUGHNESS_BLOCKS)),
        )

    def restart(self, sources: int | slice) -> None:
        """Forget these sources' histograms, so that what comes next is the new normal."""
        for array in (self.reference, self.current, self.recent, self.ages):
            array[sources] = 0


@cache
def alarm_deviations(sources: int) -> float:
    """Return the alarm level in normal deviations, with Bonferroni's correction for the sources."""
    return -NormalDist().inv_cdf(_FALSE_ALARMS_PER_TEST / max(sources, 1))


@compiled
def advance(windows: Windows, block: Floats, bins: int, deviations: float, out: Floats) -> None:
    """Add a block to each source's window, and test its first `bins` bins against the reference.

    `out` gets each source's significance, which is 1 at the alarm level, and its PSI. Both are
    UNTESTED while the reference is too short.
    """
    span = windows.recent.shape[1]
    for source in range(len(block)):
        age = windows.ages[source]
        roughness = windows.roughness[source]
        if age:
            previous = windows.recent[source, (age - 1) % span]
            g, freedom, _ = _compare(block[source, :bins], previous)
            roughness[age % len(roughness)] = g / max(freedom, 1)
        _slide(windows, source, block[source])
        out[SIGNIFICANCE, source] = UNTESTED
        out[PSI, source] = UNTESTED
        if age + 1 >= span + MIN_REFERENCE:
            g, freedom, psi = _compare(windows.reference[source, :bins], windows.current[source])
            # Records that come in bursts differ by more than chance without any drift. A burst
            # moves all bins at once, so its effect has the long tail of one degree of freedom.
            bursts = max(_upper_quartile(roughness) - _SMOOTH, 0.0) * freedom if g > 0 else 0.0
            critical = _chi_squared(max(freedom, 1), deviations) + _BURST_TAIL * bursts
            out[SIGNIFICANCE, source] = g / critical
            out[PSI, source] = psi


@compiled
def _slide(windows: Windows, source: int, counts: Floats) -> None:
    """Put a block in the place of the window's oldest, which joins the reference if it has room."""
    span = windows.recent.shape[1]
    age = windows.ages[source]
    oldest = windows.recent[source, age % span]
    for bin in range(len(counts)):
        if age < span + MAX_REFERENCE:
            windows.reference[source, bin] += oldest[bin]
        windows.current[source, bin] += counts[bin] - oldest[bin]
        oldest[bin] = counts[bin]
    windows.ages[source] += 1


@compiled
def _compare(first: Floats, second: Floats) -> tuple[float, int, float]:
    """Return the G statistic of two histograms, its degrees of freedom, and their PSI.

    With a bin's shares a and b, G = 2 Σ count ln(share / pooled), and PSI = Σ (a - b) ln(a / b).
    """
    size_a = size_b = g = psi = 0.0
    for bin in range(len(first)):
        size_a += first[bin]
        size_b += second[bin]
    used = 0
    for bin in range(len(first)):
        if first[bin] + second[bin] > 0:
            used += 1
            a = first[bin] / size_a
            b = second[bin] / size_b
            pooled = (first[bin] + second[bin]) / (size_a + size_b)
            if a != b:
                g += 2 * first[bin] * math.log(a / pooled) if a > 0 else 0.0
                g += 2 * second[bin] * math.log(b / pooled) if b > 0 else 0.0
                psi += (a - b) * math.log((a + _SMALLEST_SHARE) / (b + _SMALLEST_SHARE))
    return max(g, 0.0), used - 1, psi


@compiled
def _chi_squared(freedom: int, deviations: float) -> float:
    """Return the chi-squared quantile that lies so many deviations out (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + deviations * math.sqrt(variance)) ** 3


@compiled
def _upper_quartile(values: Floats) -> float:
    """Return the least value that over three quarters do not exceed. Sorting would allocate."""
    quartile = math.inf
    for value in values:
        up_to = 0
        for other in values:
            up_to += other <= value
        if 4 * up_to > 3 * len(values):
            quartile = min(quartile, value)
    return quartile
