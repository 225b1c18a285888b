"""Feature drift: a feature's values no longer look as they did. Finding it needs no labels."""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.drift.episodes import Episodes
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import (
    BLOCK,
    PSI,
    PSI_WORTH_AN_ALARM,
    SIGNIFICANCE,
    UNTESTED,
    Windows,
    advance,
    alarm_deviations,
)
from stream_nb.errors import quote
from stream_nb.kernels.jit import compiled, entry_point, vectorised
from stream_nb.records.batch import MISSING, Batch, Codes, Floats, Indices, Mask
from stream_nb.records.schema import Schema

MAX_WATCHED = 1000  # of numeric features, and of the others
_WINDOW_BLOCKS = 2
_QUANTILES = np.linspace(0, 1, 11)
# The deciles that a message may name, each with a weight: a tail must move twice as far.
_NAMED_DECILES = {5: ("median", 2), 1: ("10th percentile", 1), 9: ("90th percentile", 1)}
_GOLDEN_RATIO = 0.6180339887498949  # its multiples spread evenly between whole numbers


class _Block(NamedTuple):
    """The records since the last test."""

    filled: Indices  # one number
    numbers: Floats  # (numeric features, BLOCK)
    counts: Floats  # (features, BINS); the numbers' are made only once it is full
    result: Floats  # as `advance` gives it, but significant only where the change matters too


class FeatureDrift:
    """Tests each feature's latest records against its reference, at the end of every block.

    A *source* is a feature's place in `features`. The numeric ones come first.
    """

    def __init__(self, schema: Schema) -> None:
        self._numeric = min(len(schema.numeric), MAX_WATCHED)
        self.features = schema.numeric[:MAX_WATCHED] + schema.discrete[:MAX_WATCHED]
        self.windows = Windows.empty(len(self.features), BINS, _WINDOW_BLOCKS)
        self.edges = np.zeros((self._numeric, len(_QUANTILES)))
        self.terms = [TermBins() for _ in self.features[self._numeric :]]
        self.episodes = Episodes()
        self._deviations = alarm_deviations(len(self.features))
        self._block = _Block(
            np.zeros(1, np.int64),
            np.zeros((self._numeric, BLOCK)),
            np.zeros((len(self.features), BINS)),
            np.zeros((2, len(self.features))),
        )
        self._seen = 0
        # A label share fades toward 0 for ever, and how near it has come means nothing.
        self._shares = [
            at
            for at, feature in enumerate(self.features[: self._numeric])
            if feature.derivation and feature.derivation.derive == "label_share"
        ]
        # An hour or a weekday changes by design.
        self._calendar = [
            at for at, f in enumerate(self.features) if f.derivation and not f.derivation.by
        ]
        self._peaks = np.full((2, len(self.features)), UNTESTED)

    def update(self, batch: Batch) -> list[Alarm]:
        """Take a batch's records, and return the alarms of the blocks that they complete."""
        codes = self._codes(batch)
        bins = np.empty((len(batch), len(codes)), np.int32)
        for column, terms in enumerate(self.terms):
            bins[:, column] = terms.of(codes[column], batch.terms[column])
        numbers = np.array(batch.numbers[:, : self._numeric], np.float64, order="C")
        if self._shares:
            numbers[:, self._shares] = numbers[:, self._shares].round(1)
        warming = self._warming(batch)
        block = self._block
        alarms = []
        end = 0
        while end < len(batch) or block.filled[0] == BLOCK:
            if block.filled[0] == BLOCK:
                self._fit_edges()
            # Each test goes by what was warming at its own last row, however rows are batched.
            stop = end + BLOCK - int(block.filled[0]) if warming else len(batch)
            end += _take_rows(
                numbers[end:stop],
                bins[end:stop],
                block,
                self.windows,
                self.edges,
                self._deviations,
                self._peaks,
            )
            if block.filled[0] == 0:
                self._pass_over([source for source, rows in warming.items() if rows[end - 1]])
            self._pass_over(self._calendar)
            alarms += self._accept_changes(end - 1, codes, batch)
        self._seen += len(batch)
        self.episodes.records += len(batch)
        return alarms

    def take_scores(self) -> dict[str, FeatureScore]:
        """Return the highest score of each feature that was tested since the last call."""
        tested = np.flatnonzero(self._peaks[SIGNIFICANCE] >= 0).tolist()
        scores = {self.features[s].name: FeatureScore(*self._peaks[:, s].tolist()) for s in tested}
        self._peaks[:] = UNTESTED
        return scores

    def _accept_changes(self, row: int, codes: list[Codes], batch: Batch) -> list[Alarm]:
        """Restart each source that changed in the block up to `row`, and return the new alarms.

        Missing values have episodes of their own, so that even a restless feature's loss is told.
        """
        alarms = []
        result = self._block.result
        for source in np.flatnonzero(result[SIGNIFICANCE] >= 1).tolist():
            name = self.features[source].name
            bin, before, after = self._most_moved_bin(source)
            subject = f"missing {name}" if bin == MISSING_BIN else f"values {name}"
            if self.episodes.add_change(subject, row, result.item(PSI, source)):
                alarm = Alarm(row, "feature", name, "", before, after)
                alarms.append(self._explain(alarm, source, bin, codes, batch))
            self.windows.restart(source)
        return alarms

    def _warming(self, batch: Batch) -> dict[int, Mask]:
        """Return, for each source whose history is still filling, the rows at which it is."""
        if not batch.warming:
            return {}
        return {
            source: batch.warming[feature.name]
            for source, feature in enumerate(self.features)
            if feature.name in batch.warming and batch.warming[feature.name].any()
        }

    def _pass_over(self, sources: list[int]) -> None:
        """Forget what these sources have shown: it is no alarm, no score and no reference."""
        for source in sources:
            self.windows.restart(source)
            self._peaks[:, source] = UNTESTED
            self._block.result[SIGNIFICANCE, source] = 0

    def _codes(self, batch: Batch) -> list[Codes]:
        """Return one term a row for each discrete feature.

        A text gives one of its tokens, since they are far from independent of each other.
        """
        codes = list(batch.categories.T)
        for bag in batch.bags:
            lengths = np.diff(bag.starts)
            picks = (self._seen + np.arange(len(batch))) * _GOLDEN_RATIO % 1
            entries = np.where(
                lengths > 0, bag.starts[:-1] + (picks * lengths).astype(np.int64), -1
            )
            codes.append(np.append(bag.codes, np.int32(MISSING))[entries])
        return codes[: len(self.terms)]

    def _fit_edges(self) -> None:
        """Give each number that starts a new reference the deciles of this block as bin edges."""
        for source in np.flatnonzero(self.windows.ages[: self._numeric] == 0).tolist():
            values = self._present(source)
            self.edges[source] = _deciles(values) if len(values) else 0

    def _present(self, source: int) -> Floats:
        """Return the block's values of a number, without the missing ones."""
        values: Floats = self._block.numbers[source]
        return values[~np.isnan(values)]

    def _most_moved_bin(self, source: int) -> tuple[int, float, float]:
        """Return the bin that changed the most, with its share in the reference and now.

        Now is the newest block, which is the least mixed with records from before the change.
        """
        windows = self.windows
        before = windows.reference[source] / windows.reference[source].sum()
        after = windows.recent[source, (windows.ages[source] - 1) % _WINDOW_BLOCKS] / BLOCK
        bin = int(np.abs(np.sqrt(after) - np.sqrt(before)).argmax())
        if after[MISSING_BIN] == 1 or before[MISSING_BIN] == 1:
            bin = MISSING_BIN
        return bin, before.item(bin), after.item(bin)

    def _explain(
        self, alarm: Alarm, source: int, bin: int, codes: list[Codes], batch: Batch
    ) -> Alarm:
        """Return an alarm about a bin's share with the measure that tells a reader the most."""
        name = quote(self.features[source].name)
        if bin == MISSING_BIN:
            return alarm._replace(measure=f"the missing share of {name}")
        if source >= self._numeric:
            column = source - self._numeric
            recent = codes[column][max(alarm.row + 1 - BLOCK, 0) : alarm.row + 1]
            term = self.terms[column].name(bin, recent, batch.terms[column])
            return alarm._replace(measure=f"the share of {term} in {name}")
        old = self.edges[source].tolist()
        new = _deciles(self._present(source)).tolist()
        at = max(_NAMED_DECILES, key=lambda at: abs(new[at] - old[at]) * _NAMED_DECILES[at][1])
        if new[at] != old[at]:
            measure = f"the {_NAMED_DECILES[at][0]} of {name}"
            return alarm._replace(measure=measure, before=old[at], after=new[at], unit="value")
        side = "below" if bin == 0 else "above"
        return alarm._replace(measure=f"the share of {name} just {side} {old[max(bin - 1, 0)]:.4g}")


def _deciles(values: Floats) -> Floats:
    """Return the minimum, the deciles and the maximum. numpy's `quantile` is ten times slower."""
    ranks: Indices = ((len(values) - 1) * _QUANTILES).astype(np.int64)
    return np.sort(values)[ranks]


@entry_point
def _take_rows(
    numbers: Floats,
    bins: Codes,
    block: _Block,
    windows: Windows,
    edges: Floats,
    deviations: float,
    peaks: Floats,
) -> int:
    """Add rows to the block, test it each time that it is full, and return how many were taken.

    It stops early where Python has work to do: at a change, or at a block that needs new edges.
    """
    row = 0
    block.result[SIGNIFICANCE] = 0
    while True:
        if block.filled[0] == BLOCK and _test_block(block, windows, edges, deviations, peaks):
            return row
        while row < len(numbers) and block.filled[0] < BLOCK:
            for source in range(len(edges)):
                block.numbers[source, block.filled[0]] = numbers[row, source]
            for column in range(bins.shape[1]):
                block.counts[len(edges) + column, bins[row, column]] += 1
            row += 1
            block.filled[0] += 1
        ready = block.filled[0] == BLOCK
        for source in range(len(edges)):
            ready &= windows.ages[source] > 0
        if not ready:
            return row


@compiled
def _test_block(
    block: _Block, windows: Windows, edges: Floats, deviations: float, peaks: Floats
) -> bool:
    """Move a full block into the windows, score each source, and tell whether any has changed."""
    result = block.result
    for source in range(len(edges)):
        _count(block.numbers[source], edges[source], block.counts[source])
    advance(windows, block.counts, BINS, deviations, result)
    block.filled[0] = 0
    block.counts[:] = 0
    changed = False
    for source in range(len(block.counts)):
        # A change must be both unlikely by chance and large enough to matter.
        score = min(result[SIGNIFICANCE, source], result[PSI, source] / PSI_WORTH_AN_ALARM)
        result[SIGNIFICANCE, source] = score
        changed |= score >= 1
        if score > peaks[SIGNIFICANCE, source]:
            peaks[SIGNIFICANCE, source] = score
            peaks[PSI, source] = result[PSI, source]
    return changed


@vectorised
def _count(values: Floats, edges: Floats, counts: Floats) -> None:
    """Count a block of numbers into the bins between the edges, and one beyond each end."""
    present = 0
    for row in range(BLOCK):
        present += not math.isnan(values[row])
    counts[MISSING_BIN] = BLOCK - present
    for bin in range(len(_QUANTILES)):
        above = 0
        for row in range(BLOCK):
            above += values[row] > edges[bin] if bin else values[row] >= edges[bin]
        counts[bin] = present - above
        present = above
    counts[len(_QUANTILES)] = present
