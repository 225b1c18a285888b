"""Whether each feature still looks as it did. It needs no labels."""

import math
from collections.abc import Collection

import numpy as np

from stream_nb.drift.alarm import Alarm, FeatureScore
from stream_nb.drift.term_bins import BINS, MISSING_BIN, TermBins
from stream_nb.drift.windows import BLOCK, PSI_WORTH_AN_ALARM, Windows, advance, alarm_deviations
from stream_nb.errors import quote
from stream_nb.jit import entry_point
from stream_nb.records.batch import MISSING, Batch, Codes, Floats
from stream_nb.records.schema import Schema

MAX_WATCHED = 1000  # of numeric features, and of the others
_WINDOW_BLOCKS = 2
_QUANTILES = np.linspace(0, 1, 11)


class FeatureDrift:
    def __init__(self, schema: Schema) -> None:
        self._numeric = min(len(schema.numeric), MAX_WATCHED)
        self.features = schema.numeric[:MAX_WATCHED] + schema.discrete[:MAX_WATCHED]
        self.windows = Windows.empty(len(self.features), BINS, _WINDOW_BLOCKS)
        self.edges = np.zeros((self._numeric, len(_QUANTILES)))
        self.terms = [TermBins() for _ in self.features[self._numeric :]]
        self._deviations = alarm_deviations(len(self.features))
        self._numbers = np.zeros((BLOCK, self._numeric))
        self._bins = np.zeros((BLOCK, len(self.terms)), np.int32)
        self._seen = 0
        # A label share fades toward 0 for ever, and how near it has come means nothing.
        self._shares = [
            at
            for at, feature in enumerate(self.features[: self._numeric])
            if feature.derivation and feature.derivation.derive == "label_share"
        ]
        self._peaks = np.full((2, len(self.features)), -1.0)

    def update(self, batch: Batch) -> list[Alarm]:
        codes = self._codes(batch)
        bins = np.empty((len(batch), len(codes)), np.int32)
        for column, terms in enumerate(self.terms):
            bins[:, column] = terms.of(codes[column], batch.terms[column])
        alarms, start = [], 0
        while start < len(batch):
            filled = self._seen % BLOCK
            end = min(len(batch), start + BLOCK - filled)
            room = slice(filled, filled + end - start)
            self._numbers[room] = batch.numbers[start:end, : self._numeric]
            self._bins[room] = bins[start:end]
            self._seen += end - start
            if self._seen % BLOCK == 0:
                for source in self._test_block():
                    recent = [column[start:end] for column in codes]
                    alarms.append(self._explain(source, end - 1, recent, batch))
                    self.windows.restart(source)
            start = end
        return alarms

    def pass_over(self, names: Collection[str]) -> None:
        """What these features have shown so far is neither a score nor their reference."""
        for source, feature in enumerate(self.features):
            if feature.name in names:
                self.windows.restart(source)
                self._peaks[:, source] = -1

    def take_scores(self) -> dict[str, FeatureScore]:
        """The highest score of each feature that was tested since the last call."""
        tested = np.flatnonzero(self._peaks[0] >= 0).tolist()
        scores = {self.features[s].name: FeatureScore(*self._peaks[:, s].tolist()) for s in tested}
        self._peaks[:] = -1
        return scores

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

    def _test_block(self) -> list[int]:
        self._numbers[:, self._shares] = self._numbers[:, self._shares].round(1)
        if not self.windows.ages[: self._numeric].all():
            self._fit_edges()
        block, result = np.zeros((len(self.features), BINS)), np.empty_like(self._peaks)
        _count(self._numbers, self.edges, self._bins, block)
        advance(self.windows, block, BINS, self._deviations, result)
        # An alarm needs both: unlikely by chance, and large enough to matter.
        np.minimum(result[0], result[1] / PSI_WORTH_AN_ALARM, out=result[0])
        np.copyto(self._peaks, result, where=result[0] > self._peaks[0])
        return np.flatnonzero(result[0] >= 1).tolist()

    def _fit_edges(self) -> None:
        for source in np.flatnonzero(self.windows.ages[: self._numeric] == 0).tolist():
            values = self._present(source)
            self.edges[source] = (
                np.quantile(values, _QUANTILES, method="lower") if len(values) else 0
            )

    def _present(self, source: int) -> Floats:
        values = self._numbers[:, source]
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
            new = np.quantile(present, _QUANTILES, method="lower")
            shifts = np.abs(new - old)[[5, 1, 9]] * [2, 1, 1]
            if shifts.any():
                at = (5, 1, 9)[shifts.argmax()]
                measure = f"the {'median' if at == 5 else f'{at}0th percentile'} of {quote(name)}"
                return Alarm(row, "feature", name, measure, float(old[at]), float(new[at]), "value")
            side = "below" if bin == 0 else "above"
            measure = f"the share of {quote(name)} just {side} {old[max(bin - 1, 0)]:.4g}"
        return Alarm(row, "feature", name, measure, float(before[bin]), float(after[bin]))


@entry_point
def _count(numbers: Floats, edges: Floats, bins: Codes, block: Floats) -> None:
    """A number's bins lie between its deciles, with one each for beyond its old range."""
    for source in range(len(edges)):
        for row in range(len(numbers)):
            x = numbers[row, source]
            bin = int(x >= edges[source, 0])
            for edge in range(1, len(_QUANTILES)):
                bin += x > edges[source, edge]
            block[source, MISSING_BIN if math.isnan(x) else bin] += 1
    for column in range(bins.shape[1]):
        for row in range(len(bins)):
            block[len(edges) + column, bins[row, column]] += 1
