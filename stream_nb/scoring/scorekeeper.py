"""Outcomes counted into tallies, in bounded memory: in all, over a window, and by segment.

    keeper = Scorekeeper(judge, class_room=50, window=5000)
    keeper.add(scored.outcomes, {"majority": right_mask, "no_change": right_mask})
    keeper.total(), keeper.recent(), keeper.recent(1000)        # each a Tally
    keeper.total_segments(), keeper.recent_segments()           # {field: {value: Tally}}

One thread uses a keeper. The tallies that it returns never change, so any thread may read those.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.batch import MISSING, Codes, Floats, Indices, Mask
from stream_nb.records.edits import Erased, are_erased
from stream_nb.scoring.class_codes import TRACKED_CLASSES, ClassCodes
from stream_nb.scoring.judge import Judge
from stream_nb.scoring.names import class_key
from stream_nb.scoring.outcomes import Outcomes
from stream_nb.scoring.ranking import Histogram
from stream_nb.scoring.segments import Segments, add_segments
from stream_nb.scoring.tally import BaselineCounts, Tally

SEGMENT_ROOM = 50  # values of a field that are told apart; twice that if some prove to be strays
_IMPLIED_CANDIDATES = 4  # the model's first classes, any of which may turn out to be the rare one
# Counting has a fixed cost that would dwarf a small step, so steps are counted together.
_MAX_PENDING_STEPS = 256
_MAX_PENDING_ROWS = 20_000
_MAX_DENSE_CODE = 2**14


@dataclass(frozen=True)
class _Rows:
    """Labelled predictions as columns, in a scorekeeper's lasting codes."""

    actual: Codes
    predicted: Codes
    right: Mask
    informed: Mask
    settled: Mask  # predicted after the warm-up
    baselines_right: dict[str, Mask]
    chances: dict[str, Floats]  # by the key of each ranked class
    segments: dict[str, Codes]  # by field

    def __len__(self) -> int:
        return len(self.actual)

    def take(self, rows: Indices | slice) -> "_Rows":
        return _Rows(
            self.actual[rows],
            self.predicted[rows],
            self.right[rows],
            self.informed[rows],
            self.settled[rows],
            {name: column[rows] for name, column in self.baselines_right.items()},
            {name: column[rows] for name, column in self.chances.items()},
            {name: column[rows] for name, column in self.segments.items()},
        )


class Scorekeeper:
    """Counts outcomes for a judge. Classes past `class_room` count together as OTHER_CLASSES.

    With a `window` it also keeps that many of the last labels, and ranks only those.
    """

    def __init__(
        self,
        judge: Judge,
        class_room: int = TRACKED_CLASSES,
        window: int = 0,
        segment_room: int = SEGMENT_ROOM,
        classes: ClassCodes | None = None,
    ) -> None:
        """Keepers of different records may share `classes`, so that they pool the same ones."""
        self.classes = classes or ClassCodes(class_room, reserved=judge.named_classes)
        self._judge = judge
        self._window = window
        self._values = {field: ClassCodes(segment_room) for field in judge.goal.segments}
        self._pending: list[_Rows] = []
        self._pending_rows = 0
        self._recent: list[_Rows] = []  # the window in parts, joined only when it is read
        self._total = Tally()
        self._total_segments: Segments = {}

    def add(
        self,
        outcomes: Outcomes,
        baselines_right: Mapping[str, Mask] | None = None,
        settled: Mask | None = None,
    ) -> None:
        """Count a step's outcomes. `baselines_right` says where each baseline guessed the label.

        `settled` marks those after the warm-up, by default all. Totals count the others too.
        """
        if not len(outcomes.rows):
            return
        segments = {
            field: self._values[field].encode_labels(*column)
            for field, column in outcomes.segments.items()
            if field in self._values
        }
        self._pending.append(
            _Rows(
                self.classes.encode_labels(outcomes.actual, outcomes.classes),
                self.classes.encode(outcomes.predicted, outcomes.classes),
                outcomes.marks.right,
                outcomes.marks.confidence > 0,
                np.ones(len(outcomes.rows), np.bool_) if settled is None else settled,
                dict(baselines_right or {}),
                dict(self._ranked_chances(outcomes)),
                segments,
            )
        )
        self._pending_rows += len(outcomes.rows)
        if len(self._pending) >= _MAX_PENDING_STEPS or self._pending_rows >= _MAX_PENDING_ROWS:
            self._count_pending()

    def rename(self, keys: Mapping[str, str], judge: Judge) -> None:
        """Carry on with these classes under new keys. Its `classes` must be renamed next."""
        self._count_pending()
        self._judge = judge
        self._total = self._total.renamed(keys)
        self._total_segments = {
            field: {value: tally.renamed(keys) for value, tally in values.items()}
            for field, values in self._total_segments.items()
        }
        self._recent = [
            replace(rows, chances={keys.get(key, key): c for key, c in rows.chances.items()})
            for rows in self._recent
        ]

    def forget(self, erased: Erased) -> None:
        """Drop the segments of erased values. Their recent labels count with the other values."""
        self._count_pending()
        for field in erased.keys() & self._values.keys():
            values = self._values[field]
            for code in np.flatnonzero(are_erased(values.names, erased[field])).tolist():
                self._total_segments = add_segments(self._total_segments, {})  # readers keep theirs
                self._total_segments[field].pop(values.keys()[code], None)
                values.retire(code)
                for rows in self._recent:
                    column = rows.segments.get(field, np.empty(0, np.int32))
                    column[column == code] = values.other

    def total(self) -> Tally:
        """Return the tally of all outcomes so far."""
        self._count_pending()
        return self._total

    def total_segments(self) -> Segments:
        self._count_pending()
        return self._total_segments

    def recent(self, labels: int | None = None, *, settled: bool = False) -> Tally:
        """Return the tally of the window, or of only its last labels, or its last settled ones."""
        return self._tally(self._last(labels, settled))

    def recent_segments(self, labels: int | None = None, *, settled: bool = False) -> Segments:
        """Return the same labels as `recent`, in a tally for each segment."""
        return self._by_segment(self._last(labels, settled))

    def _last(self, labels: int | None, settled: bool) -> _Rows:
        """Join the window's parts into one, and return its last rows."""
        self._count_pending()
        if len(self._recent) != 1 or len(self._recent[0]) > self._window:
            rows = _joined(self._recent).take(slice(-self._window, None))
            # A class that has left the model, and the window, needs no column any more.
            chances = {name: column for name, column in rows.chances.items() if column.any()}
            self._recent = [replace(rows, chances=chances)]
        rows = self._recent[0]
        if settled and not rows.settled.all():
            rows = rows.take(np.flatnonzero(rows.settled))
        return rows.take(slice(-(labels or self._window), None))

    def _ranked_chances(self, outcomes: Outcomes) -> Iterator[tuple[str, Floats]]:
        """Yield the probabilities of each class that the judge may want the ranking of."""
        known = outcomes.classes[: outcomes.chances.shape[1]]
        measure = self._judge.stated_measure
        wanted = self._judge.named_classes if measure == "average_precision" else []
        for name in wanted if measure else known[:_IMPLIED_CANDIDATES]:
            if name in known:
                yield class_key(name), outcomes.chances[:, known.index(name)].copy()

    def _count_pending(self) -> None:
        if not self._pending:
            return
        rows = _joined(self._pending)
        self._pending = []
        self._pending_rows = 0
        if self._window:
            self._recent.append(rows)
            while sum(map(len, self._recent[1:])) >= self._window:
                del self._recent[0]
            rows = replace(rows, chances={})
        self._total += self._tally(rows)
        self._total_segments = add_segments(self._total_segments, self._by_segment(rows))

    def _by_segment(self, rows: _Rows) -> Segments:
        segments: Segments = {}
        for field, codes in rows.segments.items():
            keys = self._values[field].keys()
            segments[field] = {
                keys[code]: self._tally(rows.take(np.flatnonzero(codes == code)))
                for code in np.unique(codes).tolist()
            }
        return segments

    def _tally(self, rows: _Rows) -> Tally:
        keys = self.classes.keys()
        width = len(keys)
        cells = rows.actual.astype(np.int64) * width + rows.predicted % width
        confusion: dict[str, dict[str, int]] = {}
        for cell, count in _counted(cells).items():
            actual, predicted = divmod(cell, width)
            confusion.setdefault(keys[actual], {})[keys[predicted]] = count
        hits = {keys[code]: n for code, n in _counted(rows.actual[rows.right]).items()}
        informed = {keys[code]: n for code, n in _counted(rows.actual[rows.informed]).items()}
        baselines = {
            name: BaselineCounts(int(right.sum()), int((rows.right & ~right).sum()))
            for name, right in rows.baselines_right.items()
        }
        histograms = {
            name: Histogram.of(
                chances, rows.actual == (keys.index(name) if name in keys else MISSING)
            )
            for name, chances in rows.chances.items()
            if name in keys or not self.classes.capped
        }
        return Tally(confusion, hits, informed, baselines, histograms)


def _counted(codes: NDArray[Any]) -> dict[int, int]:
    """Return how often each code occurs. Small codes are counted without a sort, for speed."""
    if len(codes) and codes.max() < _MAX_DENSE_CODE:
        every = np.bincount(codes)
        distinct = np.flatnonzero(every)
        counts = every[distinct]
    else:
        distinct, counts = np.unique(codes, return_counts=True)
    return dict(zip(distinct.tolist(), counts.tolist(), strict=True))


def _joined(parts: Sequence[_Rows]) -> _Rows:
    """Put rows end to end. A part that lacks a named column gets a blank one."""

    def end_to_end(columns: list[NDArray[Any]], dtype: type) -> NDArray[Any]:
        return np.concatenate([np.empty(0, dtype), *columns])

    def by_name(tables: list[dict[str, Any]], blank: Any) -> dict[str, Any]:
        names = dict.fromkeys(name for table in tables for name in table)
        return {
            name: np.concatenate(
                [
                    table[name] if name in table else np.full(len(part), blank)
                    for table, part in zip(tables, parts, strict=True)
                ]
            )
            for name in names
        }

    return _Rows(
        end_to_end([part.actual for part in parts], np.int32),
        end_to_end([part.predicted for part in parts], np.int32),
        end_to_end([part.right for part in parts], np.bool_),
        end_to_end([part.informed for part in parts], np.bool_),
        end_to_end([part.settled for part in parts], np.bool_),
        by_name([part.baselines_right for part in parts], False),
        by_name([part.chances for part in parts], 0.0),
        by_name([part.segments for part in parts], np.int32(MISSING)),
    )
