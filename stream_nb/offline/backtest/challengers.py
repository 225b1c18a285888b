"""river's classifiers, run on the same batches as the model."""

import importlib
import inspect
import math
import re
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from river import base, multiclass, preprocessing

from stream_nb.errors import InputError, quote
from stream_nb.features.history import History
from stream_nb.model.classifier import PendingScores
from stream_nb.model.decisions import DecisionSettings, decide
from stream_nb.model.held_threshold import HeldThreshold
from stream_nb.model.saved_evidence import SavedEvidence
from stream_nb.model.scores import Scores
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.records.batch import MISSING, Batch
from stream_nb.records.schema import Schema

_MODULES = ("forest", "tree", "naive_bayes", "linear_model", "neighbors", "dummy")
_EXAMPLES = "forest.ARFClassifier, tree.HoeffdingAdaptiveTreeClassifier or naive_bayes.GaussianNB"


def river_classifier(name: str) -> Any:
    """Make a river classifier with default settings, from `module.Class` or just `Class`."""
    module, _, class_name = name.removeprefix("river.").rpartition(".")
    for candidate in [module] if module else _MODULES:
        try:
            if re.fullmatch(r"[a-z][a-z_]*", candidate):
                found = getattr(importlib.import_module(f"river.{candidate}"), class_name)
                if isinstance(found, type) and issubclass(found, base.Classifier):
                    seeded = "seed" in inspect.signature(found).parameters
                    return found(**{"seed": 1} if seeded else {})
        except (ImportError, AttributeError):
            continue
        except TypeError:
            raise InputError(f"{name} has no default settings; try {_EXAMPLES}") from None
    raise InputError(
        f"--compare {quote(name)} is not a config file, a mode, or a river classifier such as"
        f" {_EXAMPLES}"
    )


class RiverChallenger:
    """A river classifier in the form that the pipeline runs, deciding by the config's own rule.

    Each family gets the features in the form that it can use. Weights are ignored, and so are
    the labels of classes that come after the first `max_classes`.
    """

    def __init__(
        self,
        name: str,
        schema: Schema,
        max_classes: int,
        decisions: DecisionSettings,
        goal: HeldGoal | None,
    ) -> None:
        self._decisions = decisions
        self._max_classes = max_classes
        self._name = name
        self.schema = schema
        self.model = self
        self.evidence_bytes = 0
        self.history = History(schema) if schema.of_history else None
        self.threshold = HeldThreshold(goal) if goal else None
        model = river_classifier(name)
        family = type(model).__module__.split(".")[1]
        gaussian = type(model).__name__ == "GaussianNB"
        self._numbers = gaussian or family != "naive_bayes"
        self._terms = not gaussian
        self._nominal = "nominal_attributes" in model._get_params()
        if self._nominal and schema.categorical:
            model = model.clone({"nominal_attributes": [f.name for f in schema.categorical]})
        if not (self._numbers and schema.numeric) and not (self._terms and schema.discrete):
            raise InputError(f"{name} cannot use any of these features")
        self._scaler: Any = (
            preprocessing.StandardScaler()
            if family not in ("tree", "forest", "naive_bayes")
            else None
        )
        self._model: Any = model if model._multiclass else multiclass.OneVsRestClassifier(model)
        self._slots: dict[str, int] = {}

    @property
    def classes(self) -> list[str]:
        return list(self._slots)

    def learn(self, batch: Batch, saved: SavedEvidence) -> None:
        self.start(batch, saved)

    def start(
        self, batch: Batch, saved: SavedEvidence | None = None, *, background: bool = False
    ) -> PendingScores:
        """Predict each row and then learn it, one at a time, as river does."""
        labels = [batch.classes[code] if code >= 0 else None for code in batch.labels.tolist()]
        for name in filter(None, labels):
            if len(self._slots) < self._max_classes:
                self._slots.setdefault(name, len(self._slots))
        probabilities = np.zeros((len(batch), len(self._slots)))
        predicted = np.full(len(batch), MISSING, np.int32)
        for row, (numbers, terms) in enumerate(self._rows(batch)):
            try:
                late = saved and saved.late[row]
                chances = {} if late else self._model.predict_proba_one(self._input(numbers, terms))
                if labels[row] in self._slots:
                    if self._scaler:
                        self._scaler.learn_one(numbers)
                    self._model.learn_one(self._input(numbers, terms), labels[row])
            except (ArithmeticError, KeyError, TypeError, ValueError) as error:
                raise InputError(f"{self._name} cannot handle these records: {error!r}") from None
            for name, chance in chances.items():
                probabilities[row, self._slots[name]] = chance
            if chances:
                predicted[row] = self._slots[max(chances, key=chances.__getitem__)]
        known = np.outer(predicted >= 0, np.ones(len(self._slots), np.bool_))
        versions = np.zeros(len(batch), np.int64)
        scores = Scores(self.classes, known, probabilities, predicted, versions)
        if self.threshold:
            return partial(self.threshold.decide, batch, scores, saved.late if saved else None)
        return partial(decide, scores, self._decisions)

    def _input(self, numbers: dict[str, Any], terms: dict[str, Any]) -> dict[str, Any]:
        """Merge a row's features, with its numbers standardised if the model needs that."""
        return (self._scaler.transform_one(numbers) if self._scaler else numbers) | terms

    def _rows(self, batch: Batch) -> Iterator[tuple[dict[str, Any], dict[str, Any]]]:
        """Yield each row as river's dicts: its numbers, and its categories and token counts."""
        schema = batch.schema
        rows = zip(batch.numbers.tolist(), batch.categories.tolist(), strict=True)
        for row, (values, codes) in enumerate(rows):
            pairs = zip(schema.numeric, values, strict=True) if self._numbers else ()
            numbers = {feature.name: x for feature, x in pairs if not math.isnan(x)}
            terms: dict[str, Any] = {}
            for column, feature in enumerate(schema.discrete if self._terms else ()):
                names = batch.terms[column]
                if feature.kind == "multinomial":
                    bag = batch.bags[column - len(codes)]
                    for entry in range(bag.starts[row], bag.starts[row + 1]):
                        token = f"{feature.name}={names[bag.codes[entry]]}"
                        terms[token] = terms.get(token, 0.0) + float(bag.counts[entry])
                elif codes[column] >= 0:
                    name = names[codes[column]]
                    terms |= (
                        {feature.name: name} if self._nominal else {f"{feature.name}={name}": 1}
                    )
            yield numbers, terms
