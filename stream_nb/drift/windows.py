"""Histograms of recent records, tested against a reference. One row of each array per source."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Floats, Indices

BLOCK = 500  # records between two tests
MIN_REFERENCE, MAX_REFERENCE = 4, 40  # blocks
PSI_WORTH_AN_ALARM = 0.1

_FALSE_ALARMS_PER_TEST = 1e-7  # shared by all sources
_ROUGHNESS_BLOCKS = 15
_SMOOTH = 2.0  # independent records are rarely rougher than this
_BURST_TAIL = 25.0
_SMALLEST_SHARE = 0.0005


class Windows(NamedTuple):
    """A block joins the reference as it leaves the window, until the reference is full."""

    reference: Floats  # (sources, bins)
    current: Floats  # the sum of `recent`
    recent: Floats  # (sources, blocks, bins), a ring
    ages: Indices  # blocks since the source's last alarm
    roughness: Floats  # how much neighbouring blocks differ, against chance; a ring

    @classmethod
    def empty(cls, sources: int, bins: int, blocks: int) -> "Windows":
        return cls(
            np.zeros((sources, bins)),
            np.zeros((sources, bins)),
            np.zeros((sources, blocks, bins)),
            np.zeros(sources, np.int64),
            np.ones((sources, _ROUGHNESS_BLOCKS)),
        )

    def restart(self, sources: int | slice) -> None:
        """After an alarm, what comes next is the new normal."""
        for array in (self.reference, self.current, self.recent, self.ages):
            array[sources] = 0


@cache
def alarm_deviations(sources: int) -> float:
    return -NormalDist().inv_cdf(_FALSE_ALARMS_PER_TEST / max(sources, 1))


@entry_point
def advance(windows: Windows, block: Floats, bins: int, deviations: float, out: Floats) -> None:
    """Add a block, and test its first `bins` bins.

    `out` gets each source's significance (1 at the alarm level) and PSI; -1 while it warms up.
    """
    span = windows.recent.shape[1]
    for source in range(len(block)):
        age, recent = windows.ages[source], windows.recent[source]
        reference, current = windows.reference[source], windows.current[source]
        roughness = windows.roughness[source]
        if age:
            g, freedom, _ = _compare(block[source, :bins], recent[(age - 1) % span])
            roughness[age % len(roughness)] = g / max(freedom, 1)
        for bin in range(block.shape[1]):
            if age < span + MAX_REFERENCE:
                reference[bin] += recent[age % span, bin]
            current[bin] += block[source, bin] - recent[age % span, bin]
            recent[age % span, bin] = block[source, bin]
        windows.ages[source] += 1
        out[0, source] = out[1, source] = -1.0
        if age + 1 >= span + MIN_REFERENCE:
            g, freedom, out[1, source] = _compare(reference[:bins], current)
            # Records that come in bursts differ by more than chance without any drift. A burst
            # moves all bins at once, so its effect has the long tail of one degree of freedom.
            bursts = max(_upper_quartile(roughness) - _SMOOTH, 0.0) * freedom if g > 0 else 0.0
            out[0, source] = g / (_chi_squared(max(freedom, 1), deviations) + _BURST_TAIL * bursts)


@compiled
def _compare(first: Floats, second: Floats) -> tuple[float, int, float]:
    """The G statistic of two histograms, its degrees of freedom, and their PSI."""
    size_a = size_b = g = psi = 0.0
    for bin in range(len(first)):
        size_a, size_b = size_a + first[bin], size_b + second[bin]
    used = 0
    for bin in range(len(first)):
        if first[bin] + second[bin] > 0:
            used += 1
            a, b = first[bin] / size_a, second[bin] / size_b
            pooled = (first[bin] + second[bin]) / (size_a + size_b)
            if a != b:
                g += 2 * first[bin] * math.log(a / pooled) if a > 0 else 0.0
                g += 2 * second[bin] * math.log(b / pooled) if b > 0 else 0.0
                psi += (a - b) * math.log((a + _SMALLEST_SHARE) / (b + _SMALLEST_SHARE))
    return max(g, 0.0), used - 1, psi


@compiled
def _chi_squared(freedom: int, deviations: float) -> float:
    """The quantile that lies so many normal deviations out (Wilson and Hilferty)."""
    variance = 2 / (9 * freedom)
    return freedom * (1 - variance + deviations * math.sqrt(variance)) ** 3


@compiled
def _upper_quartile(values: Floats) -> float:
    quartile = math.inf
    for value in values:
        up_to = 0
        for other in values:
            up_to += other <= value
        if 4 * up_to > 3 * len(values):
            quartile = min(quartile, value)
    return quartile
