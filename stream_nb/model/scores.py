"""What the model made of a batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_nb.records.batch import MISSING, Codes, Floats, Indices


class Reasons(NamedTuple):
    """Why each row's class leads its rival. The terms and the rest add up to that lead."""

    rivals: Codes  # MISSING where there is no prediction or no other class
    sources: Codes  # (rows, top), along the middle axis of `Scores.contributions`
    terms: Floats  # (rows, top), in log odds, largest first
    rest: Floats


@dataclass(frozen=True)
class Scores:
    """Row `i` is the prediction from before that row's label was learned."""

    classes: list[str]  # in order of arrival, as the model stands after the batch
    known: Codes  # how many of those classes the model had at each row
    probabilities: Floats  # (rows, classes); 0 for a class that was not yet known
    predicted: Codes  # index into classes, or MISSING
    versions: Indices  # labelled records learned before each row
    # (rows, the prior + schema.numeric + schema.discrete, classes). The softmax of their sum over
    # the middle axis is `probabilities`.
    contributions: Floats | None = None
    reasons: Reasons | None = None
    baseline_guesses: Codes | None = None  # (rows, baselines), in a replay

    def best(self, merits: Floats) -> Codes:
        """Each row's known class of the highest merit; a tie goes to the name that sorts first."""
        if not self.classes:
            return np.full(len(merits), MISSING, np.int32)
        by_name = self.by_name
        merits = merits.take(by_name, axis=1)
        if self.known.min(initial=len(by_name)) < len(by_name):
            merits[by_name >= self.known[:, None]] = -np.inf
        return np.where(self.known > 0, by_name[merits.argmax(axis=1)], MISSING)

    @property
    def by_name(self) -> Codes:
        return np.array(sorted(range(len(self.classes)), key=self.classes.__getitem__), np.int32)

    def take(self, rows: Indices) -> "Scores":
        return Scores(
            self.classes,
            self.known[rows],
            self.probabilities[rows],
            self.predicted[rows],
            self.versions[rows],
            None if self.contributions is None else self.contributions[rows],
            self.reasons and Reasons._make(column[rows] for column in self.reasons),
            None if self.baseline_guesses is None else self.baseline_guesses[rows],
        )


def join_scores(parts: Sequence[Scores]) -> Scores:
    """One model's scores of consecutive batches, without their contributions."""
    classes = parts[-1].classes
    reasons = [part.reasons for part in parts if part.reasons]
    return Scores(
        classes,
        np.concatenate([part.known for part in parts]),
        np.concatenate(
            [np.pad(p.probabilities, [(0, 0), (0, len(classes) - len(p.classes))]) for p in parts]
        ),
        np.concatenate([part.predicted for part in parts]),
        np.concatenate([part.versions for part in parts]),
        reasons=Reasons._make(map(np.concatenate, zip(*reasons, strict=True))) if reasons else None,
    )
