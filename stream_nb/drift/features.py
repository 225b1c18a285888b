"""Whether each feature still looks as it did. It needs no labels."""

import math
from typing import NamedTuple

import numpy as np

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import BLOCK, PSI_WORTH_AN_ALARM, Windows, advance, alarm_deviations
from stream_nb.errors import quote
from stream_nb.kernels.jit import entry_point, vectorised
from stream_nb.records.batch import MISSING, Batch, Codes, Floats, Indices, Mask
from stream_nb.records.schema import Schema

MAX_WATCHED = 1000  # of numeric features, and of the others
_WINDOW_BLOCKS = 2
_QUANTILES = np.linspace(0, 1, 11)


class _Block(NamedTuple):
    """The records since the last test."""

    filled: Indices  # one number
    numbers: Floats  # (numeric features, BLOCK)
    counts: Floats  # (features, BINS); the numbers' are made only once it is full
    result: Floats  # as `advance` gives it, but significant only where the change matters too


class FeatureDrift:
    def __init__(self, schema: Schema) -> None:
        self._numeric = min(len(schema.numeric), MAX_WATCHED)
        self.features = schema.numeric[:MAX_WATCHED] + schema.discrete[:MAX_WATCHED]
        self.windows = Windows.empty(len(self.features), BINS, _WINDOW_BLOCKS)
        self.edges = np.zeros((self._numeric, len(_QUANTILES)))
        self.terms = [TermBins() for _ in self.features[self._numeric :]]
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
        self._peaks = np.full((2, len(self.features)), -1.0)

    def update(self, batch: Batch) -> list[Alarm]:
        codes = self._codes(batch)
        bins = np.empty((len(batch), len(codes)), np.int32)
        for column, terms in enumerate(self.terms):
            bins[:, column] = terms.of(codes[column], batch.terms[column])
        numbers = np.array(batch.numbers[:, : self._numeric], np.float64, order="C")
        if self._shares:
            numbers[:, self._shares] = numbers[:, self._shares].round(1)
        alarms, block, end = [], self._block, 0
        warming = self._warming(batch)
        while end < len(batch) or block.filled[0] == BLOCK:
            if block.filled[0] == BLOCK:
                self._fit_edges()
            tests = self.windows, self.edges, self._deviations, self._peaks
            # Each test goes by what was warming at its own last row, however rows are batched.
            stop = end + BLOCK - int(block.filled[0]) if warming else len(batch)
            end += _take_rows(numbers[end:stop], bins[end:stop], block, *tests)
            if block.filled[0] == 0:
                self._pass_over([source for source, rows in warming.items() if rows[end - 1]])
            self._pass_over(self._calendar)
            for source in np.flatnonzero(block.result[0] >= 1).tolist():
                recent = [column[max(end - BLOCK, 0) : end] for column in codes]
                alarms.append(self._explain(source, end - 1, recent, batch))
                self.windows.restart(source)
        self._seen += len(batch)
        return alarms

    def take_scores(self) -> dict[str, FeatureScore]:
        """The highest score of each feature that was tested since the last call."""
        tested = np.flatnonzero(self._peaks[0] >= 0).tolist()
        scores = {self.features[s].name: FeatureScore(*self._peaks[:, s].tolist()) for s in tested}
        self._peaks[:] = -1
        return scores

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
            self._peaks[:, source] = -1
            self._block.result[0, source] = 0

    def _codes(self, batch: Batch) -> list[Codes]:
        """One term a row for each discrete feature. A text's tokens are far from independent."""
        codes = list(batch.categories.T)
        for bag in batch.bags:
            lengths = np.diff(bag.starts)
            picks = (self._seen + np.arange(len(batch))) * 0.6180339887498949 % 1
            entries = np.where(
                lengths > 0, bag.starts[:-1] + (picks * lengths).astype(np.int64), -1
            )
            codes.append(np.append(bag.codes, np.int32(MISSING))[entries])
        return codes[: len(self.terms)]

    def _fit_edges(self) -> None:
        for source in np.flatnonzero(self.windows.ages[: self._numeric] == 0).tolist():
            values = self._present(source)
            self.edges[source] = _deciles(values) if len(values) else 0

    def _present(self, source: int) -> Floats:
        values: Floats = self._block.numbers[source]
        return values[~np.isnan(values)]

    def _explain(self, source: int, row: int, codes: list[Codes], batch: Batch) -> Alarm:
        """The one change that says the most. The newest block is the least mixed with old data."""
        name, windows = self.features[source].name, self.windows
        before = windows.reference[source] / windows.reference[source].sum()
        after = windows.recent[source, (windows.ages[source] - 1) % _WINDOW_BLOCKS] / BLOCK
        moves = np.abs(np.sqrt(after) - np.sqrt(before))
        bin, column = int(moves.argmax()), source - self._numeric
        if bin == MISSING_BIN or after[MISSING_BIN] == 1 or before[MISSING_BIN] == 1:
            bin, measure = MISSING_BIN, f"the missing share of {quote(name)}"
        elif column >= 0:
            term = self.terms[column].name(bin, codes[column], batch.terms[column])
            measure = f"the share of {term} in {quote(name)}"
        else:
            # The median, unless a tail has moved twice as far.
            old, present = self.edges[source], self._present(source)
            new = _deciles(present)
            shifts = np.abs(new - old)[[5, 1, 9]] * [2, 1, 1]
            if shifts.any():
                at = (5, 1, 9)[shifts.argmax()]
                measure = f"the {'median' if at == 5 else f'{at}0th percentile'} of {quote(name)}"
                return Alarm(row, "feature", name, measure, float(old[at]), float(new[at]), "value")
            side = "below" if bin == 0 else "above"
            measure = f"the share of {quote(name)} just {side} {old[max(bin - 1, 0)]:.4g}"
        return Alarm(row, "feature", name, measure, float(before[bin]), float(after[bin]))


def _deciles(values: Floats) -> Floats:
    """As numpy's lower quantiles, which take ten times as long."""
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
    """Returns how many it took. It stops at an alarm, and at a full block that needs new edges."""
    row, result = 0, block.result
    result[0] = 0
    while True:
        if block.filled[0] == BLOCK:
            for source in range(len(edges)):
                _count(block.numbers[source], edges[source], block.counts[source])
            advance(windows, block.counts, BINS, deviations, result)
            block.filled[0], block.counts[:], alarm = 0, 0, False
            for source in range(len(block.counts)):
                # An alarm needs both: unlikely by chance, and large enough to matter.
                result[0, source] = min(result[0, source], result[1, source] / PSI_WORTH_AN_ALARM)
                alarm |= result[0, source] >= 1
                if result[0, source] > peaks[0, source]:
                    peaks[0, source], peaks[1, source] = result[0, source], result[1, source]
            if alarm:
                return row
        while row < len(numbers) and block.filled[0] < BLOCK:
            for source in range(len(edges)):
                block.numbers[source, block.filled[0]] = numbers[row, source]
            for column in range(bins.shape[1]):
                block.counts[len(edges) + column, bins[row, column]] += 1
            row, block.filled[0] = row + 1, block.filled[0] + 1
        ready = block.filled[0] == BLOCK
        for source in range(len(edges)):
            ready &= windows.ages[source] > 0
        if not ready:
            return row


@vectorised
def _count(values: Floats, edges: Floats, counts: Floats) -> None:
    """A number's bins lie between its deciles, with one each for beyond its old range."""
    present = 0
    for row in range(BLOCK):
        present += not math.isnan(values[row])
    counts[MISSING_BIN] = BLOCK - present
    for bin in range(len(_QUANTILES)):
        above = 0
        for row in range(BLOCK):
            above += values[row] > edges[bin] if bin else values[row] >= edges[bin]
        counts[bin], present = present - above, above
    counts[len(_QUANTILES)] = present
