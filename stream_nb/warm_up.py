"""The warm-up: a model's first predictions, which say little of it as it will serve."""

from collections import Counter
from enum import IntEnum

import numpy as np

from stream_nb.records.batch import Mask
from stream_nb.records.schema import Schema
from stream_nb.scoring.goal import GoalSettings
from stream_nb.scoring.outcomes import Outcomes
from stream_nb.step_result import Scored

FEWEST_LEARNED = 100  # labels
LEARNED_PER_CLASS = 10  # on average, and as many outside the commonest class
_ALWAYS_ENOUGH = 10_000  # labels, however they are spread


class Phase(IntEnum):
    """How far the model had come when it predicted a record."""

    EMPTY = 0  # it had learned nothing
    SETTLING = 1
    SETTLED = 2


def needs_served_labels(goal: GoalSettings, features: Schema) -> bool:
    """Return True if the model settles only a delay after its first labels; see `WarmUp`."""
    derived = features.of_history.values()
    return bool(goal.held) or any(each.derive == "label_share" for each in derived)


class WarmUp:
    """Finds the first record that the model predicts after it has learned labels enough.

    With `second_round`, only the labels of records that were predicted after the first label had
    arrived count. A label share is empty until then, and a held threshold has no served
    probabilities to go by, so such a model takes two delays to settle.
    """

    def __init__(self, *, second_round: bool, learning: bool) -> None:
        self._second_round = second_round
        self._learning = learning
        self._counts = Counter[int]()  # by the hash of each class, since a name may be long
        self._labels: int | None = None  # in the order of learning, with a saved model's own
        self.needed: int | None = None  # the model's version once it has had enough

    def first_settled(self, scored: Scored) -> int | None:
        """Count a step's labels, and return the position of its first settled record, if any."""
        if not len(scored.batch):
            return None
        versions = scored.scores.versions
        if self._labels is None:
            self._labels = int(versions[0])
            if self._labels >= FEWEST_LEARNED or not self._learning:
                self.needed = 0
        if self.needed is None:
            self.count(scored.outcomes, scored.scores.informed[scored.outcomes.rows])
        if self.needed is None or scored.basis != "on_arrival":
            return None
        rows = np.flatnonzero(versions >= self.needed)
        return int(scored.positions[rows[0]]) if len(rows) else None

    def count(self, outcomes: Outcomes, informed: Mask) -> None:
        """Count labels by class until they are enough. `informed` ones followed the first label."""
        before = self._labels or 0
        self._labels = before + len(informed)
        counts = self._counts
        total = counts.total()
        commonest = max(counts.values(), default=0)
        for at in np.flatnonzero(informed | (not self._second_round)).tolist():
            key = hash(outcomes.classes[outcomes.actual[at]])
            counts[key] += 1
            total += 1
            commonest = max(commonest, counts[key])
            many = total >= max(FEWEST_LEARNED, LEARNED_PER_CLASS * len(counts))
            mixed = total - commonest >= LEARNED_PER_CLASS
            if (many and mixed) or total >= _ALWAYS_ENOUGH:
                self.needed = before + at + 1
                return
