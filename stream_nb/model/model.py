"""A Naive Bayes model over batches. Classes are canonical strings."""

from typing import Any, NamedTuple

import numpy as np

from stream_nb.errors import InputError
from stream_nb.model.kernel import Output, walk
from stream_nb.model.scores import Scores
from stream_nb.model.settings import DEFAULT_MODE, Mode, ModelSettings
from stream_nb.model.statistics import Statistics
from stream_nb.model.tables import Tables
from stream_nb.records.batch import MISSING, Batch, Floats
from stream_nb.records.schema import Schema


class Explanation(NamedTuple):
    """Terms that add up to each class's joint log-likelihood. Each array is (rows, classes)."""

    classes: list[str]
    prior: Floats
    features: dict[str, Floats]  # 0 where a feature gives no evidence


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
        if learned:
            self._tables.absorb(learned)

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

    def run(self, batch: Batch) -> Scores:
        """Predict each row, then learn it if it has a label."""
        return self._scores(self._walk(batch, learning=True))

    def predict(self, batch: Batch) -> Scores:
        """Predict each row and change nothing."""
        return self._scores(self._walk(batch, learning=False))

    def learn(self, batch: Batch) -> None:
        """Reach the same state as `run`, without scoring."""
        self._walk(batch, learning=True, scoring=False)

    def explain(self, batch: Batch) -> Explanation:
        """What the prior and each feature add to each row's scores. Changes nothing."""
        classes = self.classes
        evidence = self._walk(batch, learning=False, explaining=True).evidence[:, :, : len(classes)]
        features = enumerate(self.schema.numeric + self.schema.discrete, 1)
        return Explanation(classes, evidence[:, 0], {f.name: evidence[:, i] for i, f in features})

    def merge(self, other: "Model") -> None:
        """Learn all that `other` has learned, or raise and change nothing."""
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
        return self._tables.export(self.mode)

    def describe(self) -> dict[str, Any]:
        """The class counts and each feature's statistics, ready for JSON."""
        return self.statistics().describe(self.schema)

    def _walk(
        self, batch: Batch, *, learning: bool, scoring: bool = True, explaining: bool = False
    ) -> Output:
        batch, tables = batch.with_schema(self.schema), self._tables
        rows = tables.encode(batch)
        if learning:
            tables.reserve(rows)
        scored, classes = len(batch) if scoring else 0, len(tables.state.class_weights)
        explained = scored if explaining else min(scored, 1)
        output = Output(
            evidence=np.zeros((explained, 1 + len(self.schema.features), classes)),
            probabilities=np.zeros((scored, classes)),
            known=np.zeros(scored, np.int32),
            versions=np.zeros(scored, np.int64),
        )
        walk(tables.state, rows, output, learning)
        if learning:
            tables.register(batch, rows)
        return output

    def _scores(self, output: Output) -> Scores:
        classes = self.classes
        probabilities = np.ascontiguousarray(output.probabilities[:, : len(classes)])
        predicted = np.full(len(probabilities), MISSING, np.int32)
        if classes:
            by_name = np.array(sorted(range(len(classes)), key=classes.__getitem__), np.int32)
            best = by_name[probabilities.take(by_name, axis=1).argmax(axis=1)]
            np.copyto(predicted, best, where=output.known > 0)
        return Scores(classes, output.known, probabilities, predicted, output.versions)


def _require_room(setting: str, cap: int, mine: dict[str, int], theirs: dict[str, int]) -> None:
    needed = len(mine.keys() | theirs.keys())
    if needed > max(cap, len(mine)):
        raise InputError(f"the merged model needs {setting} of {needed:,}, and it is {cap:,}")
