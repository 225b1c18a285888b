"""A check, in bounded memory, for records that are sorted by label."""

import numpy as np

from stream_nb.records.batch import Batch
from stream_nb.records.sortedness import looks_sorted
from stream_nb.scoring.class_codes import ClassCodes

_TOGETHER = 0.3  # of a class's pairs of rows; three sorted files end to end give a third or more
_MAX_RUNS = 6  # for the average class, with those of stray labels
# How many more changes of label a shuffle would give, if each class is one run, or a few.
_SURE_OF_ONE_RUN = 8
_SURE_OF_FEW_RUNS = 200
_CHANGES_OF_SHORT_RUNS = 0.6  # as a share of a shuffle's
_SURE_OF_SHORT_RUNS = 50  # changes fewer than that


class LabelOrder:
    """Follows the runs of equal labels, since a model that adapts is flattered by long ones."""

    def __init__(self) -> None:
        self._classes = ClassCodes()
        self._sizes = np.zeros(self._classes.other + 1, np.int64)
        self._squared_runs = np.zeros(len(self._sizes))  # by class: its runs' summed squares
        self._last = np.empty(0, np.int32)
        self._last_run = 0
        self._changes = 0

    def add(self, batch: Batch) -> None:
        """Count a batch's labels and their runs. Its first run may go on from the last batch."""
        labels = self._classes.encode(batch.labels[batch.labelled], batch.classes)
        if not len(labels):
            return
        self._sizes += np.bincount(labels, minlength=len(self._sizes))
        starts = np.flatnonzero(np.diff(labels, prepend=-1))
        runs = np.diff(starts, append=len(labels))
        if labels[0] in self._last:  # the last run goes on
            self._squared_runs[labels[0]] -= self._last_run**2
            runs[0] += self._last_run
        elif len(self._last):
            self._changes += 1
        self._squared_runs += np.bincount(labels[starts], runs**2, len(self._sizes))
        self._changes += len(runs) - 1
        self._last = labels[-1:]
        self._last_run = int(runs[-1])

    @property
    def grouped(self) -> bool:
        """True if each class lies in one run or a few, as in a list of examples.

        A real stream's runs may be long, but its classes come back many times.
        """
        # Classes that share a code would look like one long run.
        if self._classes.capped or not self._changes:
            return False
        seen = self._sizes > 0
        sizes = self._sizes[seen]
        spared = self._shuffled_changes - self._changes
        if self._changes < len(sizes):
            return bool(spared >= _SURE_OF_ONE_RUN)
        if self._changes > _MAX_RUNS * len(sizes):
            return False
        together = (self._squared_runs[seen] / sizes).sum() / sizes.sum()
        return bool(together >= _TOGETHER and spared >= max(_SURE_OF_FEW_RUNS, self._changes / 2))

    @property
    def description(self) -> str:
        return (
            f"the rows look sorted by label: {self._sizes.sum():,} of them lie in"
            f" {self._changes + 1:,} runs of one class"
        )

    def warnings(self, *, from_topics: bool, at_once: bool) -> list[str]:
        """Return a warning if the labels change far less often than a shuffle's would.

        Short runs matter only if each label was learned `at_once`, before the next prediction.
        """
        if self._classes.capped:
            return []
        if self.grouped or looks_sorted(self._sizes, self._changes):
            remedy = "send them shuffled" if from_topics else "replay with --shuffle"
            return [
                f"{self.description}, so the scores reflect that order more than the features."
                f" Unless it is the order in which they really come, {remedy}"
            ]
        lacking = _CHANGES_OF_SHORT_RUNS * self._shuffled_changes - self._changes
        if at_once and lacking >= _SURE_OF_SHORT_RUNS:
            return [
                "neighbouring records often have the same label, and each was learned before the"
                " next record came. If labels really come later, that flatters every score: give"
                " their delay, such as --label-delay 1000"
            ]
        return []

    @property
    def _shuffled_changes(self) -> float:
        """About how often the label would change, if the rows were shuffled."""
        return float(self._sizes @ (1 - self._sizes / max(self._sizes.sum(), 1)))
