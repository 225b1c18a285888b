"""What the model made of a batch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.batch import MISSING, Codes, Floats, Indices, Mask, recode, take_entries


class Reasons(NamedTuple):
    """Why each row's class leads its rival. The terms and the rest add up to that lead."""

    rivals: Codes  # MISSING where the model knew fewer than two classes
    sources: Indices  # (rows, top) the terms' numbers, or MISSING
    terms: Floats  # (rows, top), in log odds, largest first
    rest: Floats
    values: NDArray[np.object_]  # for each row, {feature: {word, category or range: log odds}}


class WordTerms(NamedTuple):
    """Each word's share of one text feature's term, in the order of the batch's bag."""

    starts: Indices  # (rows + 1,)
    terms: Floats  # (entries, classes)

    def take(self, rows: Indices) -> "WordTerms":
        starts, entries = take_entries(self.starts, rows)
        return WordTerms(starts, self.terms[entries])


@dataclass(frozen=True)
class Scores:
    """A batch's probabilities and predictions, each from before its row's label was learned."""

    classes: list[str]  # in order of arrival: all that the model had at any of the rows
    known: Mask  # (rows, classes): which of them it had at each row
    probabilities: Floats  # (rows, classes); 0 for a class that was not yet known
    predicted: Codes  # index into classes, or MISSING
    versions: Indices  # labelled records learned before each row
    # (rows, terms, classes). The softmax of their sum over the middle axis is `probabilities`.
    contributions: Floats | None = None
    terms: Indices | None = None  # (rows, terms): each one's number (see terms.py), or MISSING
    reasons: Reasons | None = None
    lasting: Codes | None = None  # adaptive mode: the class by the statistics that never fade
    baseline_guesses: Codes | None = None  # (rows, baselines), in a replay
    words: tuple[WordTerms, ...] = ()  # with contributions: one for each text feature
    ranges: Floats | None = None  # likewise: (rows, numeric features, 2) a bin's edges, or NaN
    thresholds: Floats | None = None  # under a held goal: the one in force at each row

    def best(self, merits: Floats) -> Codes:
        """Return each row's known class of the highest merit; a tie goes to the first by name."""
        if not self.classes:
            return np.full(len(merits), MISSING, np.int32)
        by_name = self.by_name
        merits = merits.take(by_name, axis=1)
        if self.known.all():
            return np.asarray(by_name.take(merits.argmax(axis=1)))
        merits[~self.known[:, by_name]] = -np.inf
        return np.where(self.informed, by_name[merits.argmax(axis=1)], MISSING)

    @property
    def informed(self) -> Mask:
        """The rows that have probabilities."""
        return np.asarray(self.known @ np.ones(len(self.classes), np.bool_))

    @property
    def by_name(self) -> Codes:
        """The classes' codes in order of name, which unlike arrival is the same on all workers."""
        return np.array(sorted(range(len(self.classes)), key=self.classes.__getitem__), np.int32)

    def take(self, rows: Indices) -> "Scores":
        """Return the scores of these rows."""
        arrays: dict[str, Any] = {
            name: array[rows] for name, array in vars(self).items() if isinstance(array, np.ndarray)
        }
        reasons = self.reasons and Reasons._make(column[rows] for column in self.reasons)
        words = tuple(text.take(rows) for text in self.words)
        return replace(self, reasons=reasons, words=words, **arrays)


def join_scores(parts: Sequence[Scores]) -> Scores:
    """Concatenate one model's scores of consecutive batches, over the classes of them all."""
    if len(parts) == 1:
        return parts[0]
    slots: dict[str, int] = {}
    columns = [[slots.setdefault(name, len(slots)) for name in part.classes] for part in parts]

    def by_class(tables: Iterable[Any]) -> Any:
        wider = []
        for table, own in zip(tables, columns, strict=True):
            wider.append(np.zeros((*table.shape[:-1], len(slots)), table.dtype))
            wider[-1][..., own] = table
        return np.concatenate(wider)

    def recoded(codes: Iterable[Any]) -> Codes:
        return np.concatenate(list(map(recode, codes, columns)))

    def one_text(texts: Sequence[WordTerms]) -> WordTerms:
        starts = np.concatenate([[0], *(np.diff(text.starts) for text in texts)]).cumsum()
        return WordTerms(starts, by_class(text.terms for text in texts))

    ranges = [part.ranges for part in parts if part.ranges is not None]
    thresholds = [part.thresholds for part in parts if part.thresholds is not None]
    first = parts[0]
    reasons = [part.reasons for part in parts if part.reasons]
    joined = Reasons._make(map(np.concatenate, zip(*reasons, strict=True))) if reasons else None
    return Scores(
        list(slots),
        by_class(part.known for part in parts),
        by_class(part.probabilities for part in parts),
        recoded(part.predicted for part in parts),
        np.concatenate([part.versions for part in parts]),
        None if first.contributions is None else by_class(part.contributions for part in parts),
        None if first.terms is None else np.vstack([p.terms for p in parts if p.terms is not None]),
        joined and joined._replace(rivals=recoded(part.rivals for part in reasons)),
        None if first.lasting is None else recoded(part.lasting for part in parts),
        words=tuple(map(one_text, zip(*(part.words for part in parts), strict=True))),
        ranges=np.concatenate(ranges) if ranges else None,
        thresholds=np.concatenate(thresholds) if thresholds else None,
    )
