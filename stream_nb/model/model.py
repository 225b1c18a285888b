"""A Naive Bayes model over batches. Classes are canonical strings."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.model.adaptive.kernel import walk as walk_adaptive
from stream_nb.model.adaptive.state import Delay
from stream_nb.model.adaptive.tables import AdaptiveTables, count_views
from stream_nb.model.kernel import Output, walk
from stream_nb.model.saved_evidence import Lateness
from stream_nb.model.scores import Scores
from stream_nb.model.settings import DEFAULT_MODE, Mode, ModelSettings
from stream_nb.model.statistics import Statistics
from stream_nb.model.tables import Tables
from stream_nb.records.batch import Batch
from stream_nb.records.schema import Schema


class Model:
    """Results depend on the order of the rows, and never on how they are split into batches.

    The kernel releases the GIL, so a model that is learning belongs to one thread.
    """

    def __init__(
        self, schema: Schema, settings: ModelSettings, learned: Statistics | None = None
    ) -> None:
        self.schema = schema
        self.settings = settings
        self.mode: Mode = learned.mode if learned else settings.mode or DEFAULT_MODE
        if settings.mode not in (None, self.mode):
            raise InputError(
                f"the model was learned in {self.mode} mode, and `mode` is now {settings.mode}."
                " Change it back, leave it unset, or start a new model under another `name`."
            )
        self._tables = Tables(schema, settings)
        self._adaptive = AdaptiveTables(schema) if self.mode == "adaptive" else None
        # The bytes a class that one prediction's evidence takes; classic mode keeps none.
        self.views = count_views(schema) + 1 if self._adaptive else 0
        if learned:
            self._tables.absorb(learned)
        if learned and self._adaptive:
            self._adaptive.fit(*self._tables.state.counts.shape)
            self._adaptive.restore(
                learned.adaptive, len(learned.classes), self._tables.vocabularies
            )

    @property
    def version(self) -> int:
        """How many labelled rows it has learned."""
        return self._tables.version

    @property
    def classes(self) -> list[str]:
        """In order of arrival."""
        return list(self._tables.classes)

    @property
    def capped(self) -> dict[str, int]:
        """How many values of each sort were ignored because their cap was reached."""
        return self._tables.capped

    def run(
        self,
        batch: Batch,
        lateness: Lateness | None = None,
        *,
        explain: bool = False,
        meanwhile: Callable[[], None] | None = None,
    ) -> Scores:
        """Predict each row, then learn it if it has a label. A late row's scores mean nothing.

        `meanwhile` is called while the kernel runs on another core. It must not use the model.
        """
        return self._scores(
            self._walk(batch, lateness, learning=True, explaining=explain, meanwhile=meanwhile)
        )

    def predict(
        self, batch: Batch, lateness: Lateness | None = None, *, explain: bool = False
    ) -> Scores:
        """Predict each row and leave the model as it is."""
        return self._scores(self._walk(batch, lateness, learning=False, explaining=explain))

    def learn(self, batch: Batch, lateness: Lateness | None = None) -> None:
        """Reach the same state as `run`, without reporting scores."""
        self._walk(batch, lateness, learning=True, scoring=False)

    def merge(self, other: "Model") -> None:
        """Learn all that `other` has learned, or raise and change nothing."""
        if self._adaptive or other._adaptive:
            raise InputError(
                'only models with mode="classic" merge: an adaptive one depends on order'
            )
        if other.schema != self.schema:
            differing = set(self.schema.features) ^ set(other.schema.features)
            name = min(feature.name for feature in differing)
            raise InputError(f"cannot merge models whose features differ, as {name!r} does")
        mine, theirs = self._tables, other._tables
        _require_room("max_classes", self.settings.max_classes, mine.classes, theirs.classes)
        for column, feature in enumerate(self.schema.discrete):
            setting = "max_tokens" if feature.kind == "multinomial" else "max_categories"
            cap = int(mine.state.caps[column])
            _require_room(setting, cap, mine.vocabularies[column], theirs.vocabularies[column])
        mine.absorb(other.statistics())

    def reconfigured(self, schema: Schema, settings: ModelSettings) -> "Model":
        """A copy in which added features start empty and removed ones are dropped.

        A lowered cap forgets nothing; it only stops new names.
        """
        schema.require_same_kinds(self.schema)
        return Model(schema, settings, self.statistics())

    def statistics(self) -> Statistics:
        """A copy of all that it has learned."""
        learned = self._tables.export(self.mode)
        if self._adaptive:
            arrays = self._adaptive.export(len(learned.classes), self._tables.vocabularies)
            return replace(learned, adaptive=arrays)
        return learned

    def describe(self) -> dict[str, Any]:
        """The class counts and each feature's statistics, ready for JSON."""
        return self._tables.export(self.mode).describe(self.schema)

    def _walk(
        self,
        batch: Batch,
        lateness: Lateness | None,
        *,
        learning: bool,
        scoring: bool = True,
        explaining: bool = False,
        meanwhile: Callable[[], None] | None = None,
    ) -> Output:
        batch, tables = batch.with_schema(self.schema), self._tables
        rows = tables.encode(batch)
        if learning:
            tables.reserve(rows)
        if self._adaptive:
            self._adaptive.fit(*tables.state.counts.shape)
        scored, classes = len(batch) if scoring else 0, len(tables.state.class_weights)
        explained = scored if explaining else min(scored, 1)
        output = Output(
            evidence=np.zeros((explained, 1 + len(self.schema.features), classes)),
            probabilities=np.zeros((scored, classes)),
            known=np.zeros(scored, np.int32),
            versions=np.zeros(scored, np.int64),
            explaining=explaining,
        )
        if adaptive := self._adaptive:
            delay = self._delay(lateness, len(batch), classes)
            arguments = tables.state, adaptive.state, rows, delay, adaptive.scratch(), output
            _beside(partial(walk_adaptive, *arguments, learning), meanwhile)
        else:
            _beside(partial(walk, tables.state, rows, output, learning), meanwhile)
        if learning:
            tables.register(batch, rows)
        if adaptive and lateness:
            lateness.served.classes = self.classes
        return output

    def _delay(self, lateness: Lateness | None, rows: int, room: int) -> Delay:
        if lateness is None:
            nowhere = np.empty((0, room, self.views), np.uint8)
            return Delay(np.zeros(rows, np.bool_), np.full(rows, -1, np.int64), nowhere)
        late, slots, served = lateness
        served.align(self.classes, room)
        kept, _, views = served.levels.shape
        if not len(late) == len(slots) == rows or views != self.views or (slots >= kept).any():
            raise ValueError("the kept evidence does not fit this batch and model")
        # Copies, since numba would compile the kernel again for a read-only or strided array.
        served.levels = np.require(served.levels, np.uint8, ["C", "W"])
        return Delay(np.array(late, np.bool_), np.array(slots, np.int64), served.levels)

    def _scores(self, output: Output) -> Scores:
        classes = self.classes
        probabilities = np.ascontiguousarray(output.probabilities[:, : len(classes)])
        terms = output.evidence[:, :, : len(classes)] if output.explaining else None
        scores = Scores(classes, output.known, probabilities, output.known, output.versions, terms)
        return replace(scores, predicted=scores.best(probabilities))


def _beside(kernel: Callable[[], None], meanwhile: Callable[[], None] | None) -> None:
    if meanwhile is None:
        kernel()
        return
    # A new thread is running by the time it is started, so it reaches the kernel and drops the GIL.
    with ThreadPoolExecutor(1) as thread:
        walking = thread.submit(kernel)
        meanwhile()
        walking.result()


def _require_room(setting: str, cap: int, mine: dict[str, int], theirs: dict[str, int]) -> None:
    needed = len(mine.keys() | theirs.keys())
    if needed > max(cap, len(mine)):
        raise InputError(f"the merged model needs {setting} of {needed:,}, and it is {cap:,}")
