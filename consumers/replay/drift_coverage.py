"""Which drift detectors saw enough to test anything. The silence of the others means nothing."""

from collections import Counter
from collections.abc import Iterable

from stream_nb.drift.rises import GROUP
from stream_nb.drift.windows import BLOCK, MIN_REFERENCE
from stream_nb.model.scores import Scores
from stream_nb.records.batch import Batch
from stream_nb.scoring.outcomes import Basis

# The shortest reference and the shortest window, together.
FEWEST_LABELS = 288
FEWEST_RECORDS = (MIN_REFERENCE + 2) * BLOCK


class DriftCoverage:
    """Counts what the drift detectors were shown, so that no test is claimed that never ran."""

    def __init__(self) -> None:
        self._labels = Counter[Basis]()  # each basis has a detector of its own
        self._unpredicted = Counter[Basis]()  # as many of those labels raise no alarm
        self._settled = 0
        self._features: set[str] = set()

    def add(self, basis: Basis, batch: Batch, scores: Scores) -> None:
        """Count the labels and predictions that the drift detectors could use.

        A replay can then say "too few records to test" where "no drift" would mislead.
        """
        informed = scores.informed
        self._labels[basis] += int(informed[batch.labelled].sum())
        self._unpredicted[basis] += int((~informed[batch.labelled]).sum())
        if basis == "on_arrival":
            # Predictions are watched only once twice the warm-up's records have passed.
            after_warm_up = int(informed.sum())
            in_warm_up = len(informed) - after_warm_up
            self._settled += after_warm_up - in_warm_up

    def add_features(self, tested: Iterable[str]) -> None:
        self._features.update(tested)

    def untested(self, features: Iterable[str]) -> dict[str, str]:
        """Say why each kind of drift was not tested. `feature` is there only if none was."""
        reasons = {}
        untested = {basis: count // GROUP * GROUP for basis, count in self._unpredicted.items()}
        if max((self._labels - Counter(untested)).values(), default=0) < FEWEST_LABELS:
            reasons["concept"] = f"it takes {FEWEST_LABELS} labels after the warm-up"
        if self._features.isdisjoint(features):
            reasons["feature"] = f"it takes {FEWEST_RECORDS:,} records of a steady feature"
        if self._settled < FEWEST_RECORDS:
            reasons["prediction"] = f"it takes {FEWEST_RECORDS:,} records after twice the warm-up"
        return reasons

    def untested_features(self, features: Iterable[str]) -> list[str]:
        return [name for name in features if name not in self._features]
