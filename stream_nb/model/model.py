"""A Naive Bayes model over batches. Classes are canonical strings."""

from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from copy import copy, deepcopy
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.features.history import History
from stream_nb.model.adaptive.kernel import walk as walk_adaptive
from stream_nb.model.adaptive.pruning import junk_classes, scale_down_past, stale_terms
from stream_nb.model.adaptive.state import MEMORIES, SUMS
from stream_nb.model.adaptive.tables import AdaptiveTables, count_views
from stream_nb.model.held_threshold import HeldThreshold
from stream_nb.model.kernel import SLOTS, Output, walk
from stream_nb.model.saved_evidence import SavedEvidence, evidence_arrays
from stream_nb.model.scores import Scores, join_scores
from stream_nb.model.settings import DEFAULT_MODE, Mode, ModelSettings
from stream_nb.model.statistics import Statistics
from stream_nb.model.tables import Tables
from stream_nb.model.term_table import class_counts
from stream_nb.model.terms import number_terms
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.model.word_pieces import ExpandedBatch, count_pieces
from stream_nb.records.batch import Batch, Indices, Mask
from stream_nb.records.schema import Schema

_ROWS_AFTER_PRUNING = 2048  # at a time, since each pruning has the rest encoded again
# Waits for a run of the kernel, and returns its scores and how many rows it processed.
_Walk = Callable[[], tuple[Scores, int]]


class Model:
    """A Naive Bayes model that predicts and learns batches, in classic or adaptive mode.

    Results depend on the order of the rows, and never on how they are split into batches. The
    kernel releases the GIL, so a model that is learning belongs to one thread.
    """

    def __init__(
        self, schema: Schema, settings: ModelSettings, learned: Statistics | None = None
    ) -> None:
        """Start empty, or from `learned` statistics, whose mode `settings` may not contradict."""
        self.schema = schema
        self.settings = settings
        # The pipeline derives features from it before they reach the model, which only keeps it.
        stored = learned.history if learned else None
        self.history = History(schema, stored) if schema.of_history else None
        # Likewise only kept: `DecidingModel` applies it to the model's scores.
        held = learned.threshold if learned else None
        self.threshold = HeldThreshold(held.goal, held) if held else None
        self.start_afresh(learned.mode if learned else settings.mode or DEFAULT_MODE)
        if settings.mode not in (None, self.mode):
            raise InputError(
                f"the model was learned in {self.mode} mode, and `mode` is now {settings.mode}."
                " Change it back, leave it unset, or start a new model under another `name`."
            )
        if learned:
            self._tables.absorb(learned)
        if learned and self._adaptive:
            self._adaptive.fit(self._tables.class_room)
            self._adaptive.restore(learned.adaptive, len(learned.classes))

    def hold(self, goal: HeldGoal | None) -> None:
        """Keep a threshold for this goal, or none. Served scores of the same class carry over."""
        stored = self.threshold.export() if self.threshold else None
        self.threshold = HeldThreshold(goal, stored) if goal else None

    def start_afresh(self, mode: Mode) -> None:
        """Forget all that was learned, and be an empty model in this mode."""
        self.mode = mode
        self._tables = Tables(self.schema.expanded, self.settings, mode)
        self._adaptive = AdaptiveTables(self.schema.expanded) if mode == "adaptive" else None

    @property
    def tables(self) -> Tables:
        """The counts and moments, which both modes keep."""
        return self._tables

    @property
    def adaptive(self) -> AdaptiveTables | None:
        """The arrays that only adaptive mode has, or None in classic mode."""
        return self._adaptive

    @property
    def evidence_bytes(self) -> int:
        """Bytes of saved evidence per class, per prediction. Classic mode saves none."""
        return count_views(self.schema.expanded) + SUMS if self._adaptive else 0

    @property
    def terms(self) -> int:
        """The most terms in a score: the prior, the features, the pairs and the calibration."""
        added = len(self._adaptive.state.pairs.members) + 1 if self._adaptive else 0
        return 1 + len(self.schema.expanded.features) + added

    def explained_terms(self, batch: Batch) -> Indices:
        """Return the size of each row's explanation for one class: its terms plus its words.

        Callers use it to bound the memory that explaining a batch takes.
        """
        word_counts = (np.diff(bag.starts) for bag in batch.bags)
        return sum(word_counts, self.terms + count_pieces(batch))

    @property
    def version(self) -> int:
        """The number of labelled rows learned."""
        return self._tables.version

    @property
    def classes(self) -> list[str]:
        """The classes' names, in order of arrival."""
        return list(self._tables.classes)

    @property
    def capped(self) -> dict[str, int]:
        """The number of classes, categories and tokens ignored because their cap was reached."""
        return self._tables.capped

    def run(
        self, batch: Batch, saved: SavedEvidence | None = None, *, explain: bool = False
    ) -> Scores:
        """Predict each row, then learn it if it has a label. A late row's scores mean nothing."""
        return self.start(batch, saved, explain=explain)()

    def start(
        self,
        batch: Batch,
        saved: SavedEvidence | None = None,
        *,
        background: bool = False,
        explain: bool = False,
    ) -> Callable[[], Scores]:
        """Start `run`, on another thread if `background`, and return a function that waits for it.

        That function returns the scores. Until it has, nothing else may use the model.
        """
        walk_rows = partial(self._walk, scoring=True, explaining=explain)
        wait = walk_rows(batch, saved, background=background)
        return lambda: join_scores(list(self._walk_to_the_end(wait, walk_rows, batch, saved)))

    def predict(
        self, batch: Batch, saved: SavedEvidence | None = None, *, explain: bool = False
    ) -> Scores:
        """Predict each row and leave the model as it is."""
        return self.run(batch.unlabelled(), saved, explain=explain)

    def learn(self, batch: Batch, saved: SavedEvidence | None = None) -> None:
        """Learn the labelled rows as `run` does, without the cost of reporting scores.

        `saved` is left with the classes that the model had before, so that a peer can do the same.
        """
        if saved:
            saved.table.align(self.classes, len(self.classes))
            saved = saved._replace(table=copy(saved.table))
        list(self._walk_to_the_end(self._walk(batch, saved), self._walk, batch, saved))

    def drop_classes(self, names: Collection[str]) -> None:
        """Forget these classes, and the categories and words that only they had.

        The version stays as it is.
        """
        dropped = np.array([name in names for name in self._tables.classes], np.bool_)
        self._drop(self._tables.only_seen_in(dropped), dropped)

    def drop_categories(self, column: int, names: Collection[str]) -> None:
        """Forget a categorical feature's categories, as if those records had had no value."""
        state = self._tables.state
        dropped = np.zeros(state.tallies[SLOTS], np.bool_)
        slots = [self._tables.vocabularies[column][name] for name in names]
        dropped[slots] = True
        counts = class_counts(state.terms, np.flatnonzero(dropped), self._tables.class_room)
        state.totals[column] = np.maximum(state.totals[column] - counts, 0)
        if self._adaptive:
            self._adaptive.fit(self._tables.class_room)
            lasting = self._adaptive.state.mass[:, (len(self.schema.numeric) + column) * MEMORIES]
            lasting[:] = np.maximum(lasting - counts, 0)
        self._drop(dropped, np.zeros(len(self.classes), np.bool_))

    def merge(self, other: "Model") -> None:
        """Learn all that `other` has learned, or raise and change nothing."""
        if self._adaptive or other._adaptive:
            raise InputError(
                'only models with mode="classic" merge: an adaptive one depends on order'
            )
        if self.history:
            raise InputError("models with features of a key's history do not merge")
        if other.schema != self.schema:
            differing = set(self.schema.features) ^ set(other.schema.features)
            name = min(feature.name for feature in differing)
            raise InputError(f"cannot merge models whose features differ, as {name!r} does")
        mine = self._tables
        theirs = other._tables
        _require_room("max_classes", self.settings.max_classes, mine.classes, theirs.classes)
        for column, feature in enumerate(self.schema.expanded.discrete):
            setting = "max_tokens" if feature.kind == "multinomial" else "max_categories"
            cap = int(mine.state.caps[column])
            _require_room(setting, cap, mine.vocabularies[column], theirs.vocabularies[column])
        mine.absorb(other.statistics())

    def reconfigured(self, schema: Schema, settings: ModelSettings) -> "Model":
        """Return a copy for a new config: added features start empty, removed ones are dropped.

        A lowered cap forgets nothing; it only stops new names.
        """
        schema.require_same_kinds(self.schema)
        return Model(schema, settings, self.statistics())

    def copy(self) -> "Model":
        """Return an independent, exact copy, which shares the terms that neither has changed."""
        # Fill deepcopy's memo, so that it shares what is immutable.
        memo: dict[int, object] = {id(each): each for each in (self.schema, self.settings)}
        memo[id(self._tables)] = self._tables.copy()
        return deepcopy(self, memo)

    def statistics(self) -> Statistics:
        """Return a copy of all that the model has learned, in the form to store or merge."""
        learned = self._tables.export()
        if self.history:
            learned = replace(learned, history=self.history.export())
        if self.threshold:
            learned = replace(learned, threshold=self.threshold.export())
        if self._adaptive:
            self._adaptive.fit(self._tables.class_room)
            arrays = self._adaptive.export(len(learned.classes))
            return replace(learned, adaptive=arrays)
        return learned

    def describe(self) -> dict[str, Any]:
        """Return the class counts and each feature's statistics, ready for JSON."""
        return self._tables.export().describe(self.schema.expanded)

    def _walk_to_the_end(
        self,
        wait: _Walk,
        walk_rows: Callable[[Batch, SavedEvidence | None], _Walk],
        batch: Batch,
        saved: SavedEvidence | None,
    ) -> Iterator[Scores]:
        """Yield the scores of the run that `wait` waits for, then of runs on the remaining rows.

        The kernel stops wherever the model needs pruning, which renumbers classes and terms. The
        remaining rows are then encoded again and passed to `walk_rows`.
        """
        scores, done = wait()
        yield scores
        while done < len(batch):
            rows = np.arange(done, min(done + _ROWS_AFTER_PRUNING, len(batch)))
            wait = walk_rows(batch.take(rows), saved.take(rows) if saved else None)
            scores, taken = wait()
            done += taken
            yield scores

    def prune(self) -> None:
        """Drop junk classes and stale terms, to make room under the caps, and mend absurd weights.

        Adaptive mode's kernel stops to ask for this, since it cannot resize arrays itself.
        """
        adaptive = self._adaptive
        assert adaptive
        scale_down_past(self._tables, adaptive.state)
        junk = junk_classes(self._tables, adaptive.state)
        stale = stale_terms(self._tables, adaptive.state)
        adaptive.state.refused[:] = 0
        if junk.any():
            stale |= self._tables.only_seen_in(junk)
        self._drop(stale, junk)

    def _drop(self, slots: Mask, classes: Mask) -> None:
        """Remove the terms and classes that the masks mark, from the tables of both modes."""
        if slots.any() or classes.any():
            kept = np.flatnonzero(~slots), np.flatnonzero(~classes)
            if self._adaptive:
                self._adaptive.fit(self._tables.class_room)
                self._adaptive.keep(kept[1])
            self._tables.keep(*kept)

    def _walk(
        self,
        batch: Batch,
        saved: SavedEvidence | None,
        *,
        scoring: bool = False,
        explaining: bool = False,
        background: bool = False,
    ) -> _Walk:
        """Encode a batch for the kernel, and return a function that completes the kernel's run.

        With `background`, the kernel starts at once on another thread. The returned function
        records the new names, prunes if the kernel asked for it, and returns the scores and the
        number of rows processed.
        """
        expanded = ExpandedBatch(batch.with_schema(self.schema))
        batch = expanded.batch
        tables = self._tables
        rows = tables.encode(batch)
        learning = bool(batch.labelled.any())
        if learning:
            tables.reserve(rows)
        if self._adaptive:
            self._adaptive.fit(tables.class_room)
        scored = len(batch) if scoring else 0
        room = tables.class_room
        words = sum(len(bag.codes) for bag in batch.bags) if explaining else 0
        output = self.blank_output(scored, explaining, words)
        kernel = partial(walk, rows=rows, output=output)
        adaptive = self._adaptive
        if adaptive:
            evidence = evidence_arrays(saved, len(batch), self.classes, room, self.evidence_bytes)
            kernel = partial(
                walk_adaptive,
                model=adaptive.state,
                rows=rows,
                saved=evidence,
                scratch=adaptive.scratch(),
                output=output,
            )
        run = partial(tables.walk, kernel, rows)
        wait = _in_background(run) if background else run

        def finish() -> tuple[Scores, int]:
            """Wait for the kernel, bring the names up to date, and prune if it stopped early."""
            stopped = wait()
            if learning:
                tables.register(batch.classes, batch.terms, rows)
            if adaptive and saved:
                saved.table.classes = self.classes
            scores = self._scores(expanded, output)
            if stopped < 0 or not adaptive:
                return scores, len(batch)
            self.prune()
            return scores.take(np.arange(min(stopped, scored))), stopped

        return finish

    def blank_output(self, scored: int, explaining: bool = False, words: int = 0) -> Output:
        """Allocate the kernel's results for `scored` rows, since a kernel cannot allocate.

        Unless `explaining`, all rows share one row of terms. `words` is the number of entries in
        the batch's texts.
        """
        classes = self._tables.class_room
        explained = scored if explaining else min(scored, 1)
        pairs = len(self._adaptive.state.pairs.members) if self._adaptive else 0
        return Output(
            evidence=np.zeros((explained, self.terms, classes)),
            probabilities=np.zeros((scored, classes)),
            known=np.zeros(scored, np.int32),
            versions=np.zeros(scored, np.int64),
            explaining=explaining,
            pairs=np.full((explained, pairs, 2), -1),
            lasting=np.full(scored, -1, np.int32),
            words=np.zeros((words, classes)),
            ranges=np.full((scored if explaining else 0, len(self.schema.numeric), 2), np.nan),
        )

    def _scores(self, expanded: ExpandedBatch, output: Output) -> Scores:
        """Convert the kernel's output to `Scores`: cut off spare classes, and pick the winners."""
        classes = self.classes
        probabilities = np.ascontiguousarray(output.probabilities[:, : len(classes)])
        known = output.known[:, None] > np.arange(len(classes))
        lasting = output.lasting if self._adaptive else None
        scores = Scores(
            classes, known, probabilities, output.known, output.versions, lasting=lasting
        )
        if output.explaining:
            terms = number_terms(self.schema, output.pairs if self._adaptive else None, len(known))
            scores = replace(
                scores,
                contributions=expanded.feature_terms(output.evidence[..., : len(classes)]),
                terms=terms,
                words=expanded.word_terms(output.words[:, : len(classes)]),
                ranges=output.ranges,
            )
        return replace(scores, predicted=scores.best(probabilities))


def _in_background(kernel: Callable[[], int]) -> Callable[[], int]:
    """Start the kernel on a new thread, and return a function that waits for its result."""
    # A new thread is running by the time it is started, so it reaches the kernel and drops the GIL.
    thread = ThreadPoolExecutor(1)
    running = thread.submit(kernel)
    thread.shutdown(wait=False)
    return running.result


def _require_room(setting: str, cap: int, mine: dict[str, int], theirs: dict[str, int]) -> None:
    """Raise InputError if merging two sets of names would add names beyond the cap."""
    needed = len(mine.keys() | theirs.keys())
    if needed > max(cap, len(mine)):
        raise InputError(f"the merged model needs {setting} of {needed:,}, and it is {cap:,}")
