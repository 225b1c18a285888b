"""The kernels that test a series of error counts for a rise."""

import math
from typing import NamedTuple

from stream_nb.kernels.jit import compiled, entry_point
from stream_nb.records.batch import Floats, Indices

NONE = -1
GROUP = 16  # labels whose errors are counted together

# Lengths, in groups.
_SPANS = (2, 4, 8, 16, 32, 64, 128)  # of the recent stretches that are tested
BLOCK_GROUPS = (4, 16, 64)  # of the neighbouring blocks that show how bursty errors are
LONGEST_BASELINE = 512
_SHORTEST_BASELINE = 16

_CONFIRMING_G = 12.0
PAIRS_REMEMBERED = 64  # of neighbouring blocks, for each block size
_USUAL_QUANTILE = 0.875  # half of all blocks fall, so this is the upper quartile of the rises


class Series(NamedTuple):
    """The errors in groups of labels: first those of earlier steps, then the new ones."""

    sums: Indices  # a running count of errors: before each group, and after the last
    baselines: Indices  # for each new group, the group at which its baseline starts
    critical: Floats  # for each new group, the G statistic that a change must reach


class Differences(NamedTuple):
    """For each block size, how far errors rose from one block to the next, as G statistics."""

    latest: Floats  # (block sizes, PAIRS_REMEMBERED), a ring
    ordered: Floats  # the same values, from the least
    added: Indices  # how many each ring has taken


@entry_point
def learn_burstiness(sums: Indices, seen: int, differences: Differences, out: Floats) -> None:
    """Write the largest usual difference before each new group, and learn from the blocks it ends.

    A fall counts as 0, since a model that is learning is not bursty. Blocks are counted off from
    the first of the `seen` earlier groups, so that it does not matter how labels are batched.
    """
    for group in range(len(out)):
        end = len(sums) - len(out) + group
        out[group] = 0.0
        for size in range(len(BLOCK_GROUPS)):
            out[group] = max(out[group], _usual(differences, size))
            block = BLOCK_GROUPS[size]
            if (seen + group + 1) % block == 0 and end >= 2 * block:
                _, before, after = _split(sums, end - 2 * block, end, block)
                rise = _g_statistic(block, block, before, after) if after > before else 0.0
                _remember(differences, size, rise)


@compiled
def _usual(differences: Differences, size: int) -> float:
    """Return the usual quantile of one block size's differences, by linear interpolation."""
    last = min(differences.added[size], PAIRS_REMEMBERED) - 1
    if last < 0:
        return 0.0
    place = _USUAL_QUANTILE * last
    low: float = differences.ordered[size, int(place)]
    high: float = differences.ordered[size, min(int(place) + 1, last)]
    return low + (high - low) * float(place - int(place))


@compiled
def _remember(differences: Differences, size: int, difference: float) -> None:
    """Add a difference to one block size's, in the place of the oldest if the ring is full."""
    latest, ordered, added = differences
    last = min(added[size], PAIRS_REMEMBERED - 1)
    free = last
    if added[size] >= PAIRS_REMEMBERED:
        while free > 0 and ordered[size, free] > latest[size, added[size] % PAIRS_REMEMBERED]:
            free -= 1
    # Move the free place to where the new value belongs.
    while free > 0 and ordered[size, free - 1] > difference:
        ordered[size, free] = ordered[size, free - 1]
        free -= 1
    while free < last and ordered[size, free + 1] < difference:
        ordered[size, free] = ordered[size, free + 1]
        free += 1
    ordered[size, free] = difference
    latest[size, added[size] % PAIRS_REMEMBERED] = difference
    added[size] += 1


@entry_point
def first_rise(
    series: Series, start: int, least_rise: float, witness: Series, witnessed: bool
) -> tuple[int, float, float]:
    """Return the first new group from `start` that ends a rise, and the rates before and after.

    The group is NONE if there is none. If `witnessed`, the witness must have risen too. On the
    way, each group hands the start of its baseline on to the next.
    """
    for group in range(start, len(series.baselines)):
        if group > start:
            series.baselines[group] = series.baselines[group - 1]
        _move_baseline(series, group)
        span, before, after = _clearest_rise(series, group, least_rise)
        if span and (not witnessed or _has_risen(witness, group, span)):
            return group, before, after
    return NONE, 0.0, 0.0


@compiled
def _move_baseline(series: Series, group: int) -> None:
    """Drop what is too old from a group's baseline, and what came before a clear fall in errors.

    A model that has improved is held to its new rate, or a relapse would go unseen.
    """
    end = _end_of(series, group)
    series.baselines[group] = max(series.baselines[group], end - LONGEST_BASELINE)
    for span in _SPANS:
        older, before, after = _split_baseline(series, group, span)
        fell = span >= _SHORTEST_BASELINE and after < before
        if fell and _g_statistic(older, span, before, after) >= series.critical[group]:
            series.baselines[group] = end - span
            return


@compiled
def _clearest_rise(series: Series, group: int, least_rise: float) -> tuple[int, float, float]:
    """Return the longest span whose rise is large and significant, and the clearest one's rates.

    The span is 0 if there is none.
    """
    longest = 0
    clearest = (0.0, 0.0, 0.0)  # G, and the rates before and after
    for span in _SPANS:
        older, before, after = _split_baseline(series, group, span)
        # A low error rate matters once it triples, by at least a fifth of the usual rise.
        if after - before >= min(least_rise, max(2 * before, least_rise / 5)):
            g = _g_statistic(older, span, before, after)
            if g >= series.critical[group]:
                longest = span
                if g > clearest[0]:
                    clearest = (g, before, after)
    return longest, clearest[1], clearest[2]


@compiled
def _has_risen(series: Series, group: int, longest_span: int) -> bool:
    """Tell whether a second series of errors confirms a rise that was found in the first.

    It tests each span of labels that ends with this group, up to the longest. Its G-test asks for
    less than an alarm does, since it only has to back one up.
    """
    risen = False
    for span in _SPANS:
        older, before, after = _split_baseline(series, group, span)
        if span <= longest_span and after > before:
            risen |= _g_statistic(older, span, before, after) >= _CONFIRMING_G
    return risen


@compiled
def _end_of(series: Series, group: int) -> int:
    """Return the place in `series.sums` just after a new group."""
    return len(series.sums) - len(series.baselines) + group


@compiled
def _split_baseline(series: Series, group: int, span: int) -> tuple[int, float, float]:
    """Split a group's baseline before its last `span`, as `_split` does. Zeros if it is short."""
    start = series.baselines[group]
    end = _end_of(series, group)
    if end - span - start < _SHORTEST_BASELINE:
        return 0, 0.0, 0.0
    return _split(series.sums, start, end, span)


@compiled
def _split(sums: Indices, start: int, end: int, span: int) -> tuple[int, float, float]:
    """Return how many groups precede a stretch's last `span`, their error rate, and the span's."""
    older = end - span - start
    before = sums[end - span] - sums[start]
    after = sums[end] - sums[end - span]
    return older, before / older / GROUP, after / span / GROUP


@compiled
def _g_statistic(older: int, span: int, before: float, after: float) -> float:
    """Return the G statistic for two error rates: 2 Σ labels * KL(rate ‖ pooled rate)."""
    pooled = (older * before + span * after) / (older + span)
    return 2 * GROUP * (older * _divergence(before, pooled) + span * _divergence(after, pooled))


@compiled
def _divergence(share: float, expected: float) -> float:
    """Return the Kullback-Leibler divergence of one error rate from another."""
    wrong = share * math.log(share / expected) if share > 0 else 0.0
    right = (1 - share) * math.log((1 - share) / (1 - expected)) if share < 1 else 0.0
    return wrong + right
