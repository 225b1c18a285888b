"""The model as a river classifier."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from pydantic import ValidationError
from river.base import MiniBatchClassifier

from stream_nb.errors import InputError
from stream_nb.model.callers_rows import CallersRows, ServedRow
from stream_nb.model.cautions import ExpectedFields, sorted_by_label
from stream_nb.model.file import dump_model, load_model, read_model, write_model
from stream_nb.model.inputs import frame_batch, named_row
from stream_nb.model.labels import dump_labels, load_labels, remember_label, respelled_labels
from stream_nb.model.model import Model
from stream_nb.model.one_row import OneRow
from stream_nb.model.saved_evidence import EvidenceTable, SavedEvidence
from stream_nb.model.settings import ModelSettings
from stream_nb.model.terms import term_names
from stream_nb.model.value_terms import value_terms
from stream_nb.records.batch import Batch
from stream_nb.records.derivations import DEFAULT_MAX_KEYS
from stream_nb.records.schema import Schema

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]

_DEFAULTS = ModelSettings()
_FIRST_SLOT = np.zeros(1, np.int64)


class NaiveBayes(MiniBatchClassifier):
    """Streaming Naive Bayes over any mix of numbers, categories, text and flags.

    A bad value raises a `ValueError` that names its field, and the model does not change.

    Parameters
    ----------
    features
        Each feature's kind: "gaussian", "categorical", "multinomial", "bernoulli", or
        `{"kind": "bernoulli", "binarize": 1.0}`. A dotted name reaches into nested dicts.
        Or how it is derived: `{"derive": "count", "by": "card", "half_life": "1h"}`.
    mode
        "adaptive", which is the default, or "classic" for textbook Naive Bayes.
    alpha
        Added to the count of every category, token and flag.
    priors
        "empirical", "uniform", or a probability for each class.
    max_classes
        Rows of any further class are not learned, until adaptive mode has retired junk classes.
    max_categories
        Of one feature. Further ones give no evidence, until adaptive mode has dropped stale ones.
    max_tokens
        Likewise for the tokens of one feature.
    time
        The field with a row's time, for derived features. By default, the time of the call.
    max_keys
        How many keys have a history. The least recently seen go first.

    Examples
    --------
    >>> model = NaiveBayes({"amount": "gaussian", "note": "multinomial"}, mode="classic")
    >>> model.learn_one({"amount": 12.0, "note": "lunch"}, False)
    >>> model.learn_one({"amount": 950.0, "note": "gift cards"}, True)
    >>> model.predict_one({"note": "more gift cards"})
    True
    """

    def __init__(
        self,
        features: Mapping[str, object],
        mode: str | None = _DEFAULTS.mode,
        alpha: float = _DEFAULTS.alpha,
        priors: str | Mapping[Any, float] = _DEFAULTS.priors,
        max_classes: int = _DEFAULTS.max_classes,
        max_categories: int = _DEFAULTS.max_categories,
        max_tokens: int = _DEFAULTS.max_tokens,
        time: str | None = None,
        max_keys: int = DEFAULT_MAX_KEYS,
    ) -> None:
        schema = Schema.parse(features)
        self.features = dict(features)
        self.mode = mode
        self.alpha = alpha
        self.priors = priors
        self.max_classes = max_classes
        self.max_categories = max_categories
        self.max_tokens = max_tokens
        self.time = time
        self.max_keys = max_keys
        if not (isinstance(max_keys, int) and 1 <= max_keys <= 2**30):
            raise InputError(f"max_keys: give a whole number from 1 to {2**30:,}")
        try:
            settings = ModelSettings(**{k: getattr(self, k) for k in _DEFAULTS.model_dump()})
        except ValidationError as invalid:
            fault = invalid.errors()[0]
            problem = fault["msg"].removeprefix("Value error, ")
            raise InputError(f"{fault['loc'][0]}: {problem}") from None
        self._use(Model(schema, settings))
        self._labels: dict[str, Any] = {}
        self._warned_of_caps = self._warned_of_order = False

    def learn_one(
        self, x: Row, y: Any, w: float = 1.0, served: EvidenceTable | None = None
    ) -> None:
        """Learn a row. One with a missing label or a weight of 0 teaches nothing.

        For a label that comes late, `served` is what `evidence_one` gave at prediction time.
        Without it, the row also enters its keys' history, even if it has no label.
        """
        x = self._row(x)
        if self._one_row and not served:
            self._one_row.learn(x, y, w)
        else:
            saved = SavedEvidence(np.array([True]), _FIRST_SLOT, served) if served else None
            self._model.learn(self._rows.to_learn(x, y, w, served), saved)
        self._after_learning(lambda name: y)

    def evidence_one(self, x: Row) -> EvidenceTable:
        """An opaque note of what a prediction of this row now rests on, for `learn_one`.

        The row enters its keys' history.
        """
        table = ServedRow.blank(1, self._model.evidence_bytes)
        table.row = self._rows.to_serve(self._row(x))
        saved = SavedEvidence(np.array([False]), _FIRST_SLOT, table)
        self._model.predict(table.row, saved)
        return table

    def learn_many(
        self, X: "pd.DataFrame", y: Iterable[Any], w: Iterable[float] | None = None
    ) -> None:
        """Exactly what `learn_one` would do for each row in turn."""
        labels = list(y)
        batch = self._frame(X, labels, w)
        if self._model.adaptive and not self._warned_of_order and (text := sorted_by_label(batch)):
            self._warned_of_order = True
            warnings.warn(text, RuntimeWarning, stacklevel=2)
        self._model.learn(self._rows.entered(batch))

        def first_label(name: str) -> Any:
            learned = (batch.labels == batch.classes.index(name)) & (batch.weights > 0)
            return labels[int(np.argmax(learned))]

        self._after_learning(first_label)

    def predict_one(self, x: Row, **kwargs: Any) -> Any:
        """The likeliest label, or None before anything is learned."""
        probabilities = self._probabilities(self._row(x))
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        import pandas as pd

        scores = self._model.predict(self._rows.peeked(self._frame(X)))
        labels = [*map(self._labels.__getitem__, scores.classes), None]  # MISSING is -1
        return pd.Series([labels[c] for c in scores.predicted.tolist()], index=X.index)

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        """Sorted by class name, so that taking the maximum breaks ties as `predict_one` does."""
        return self._probabilities(self._row(x))

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        """A column for each label, sorted by class name."""
        import pandas as pd

        scores = self._model.predict(self._rows.peeked(self._frame(X)))
        order = sorted(range(len(scores.classes)), key=scores.classes.__getitem__)
        labels = [self._labels[scores.classes[c]] for c in order]
        return pd.DataFrame(scores.probabilities[:, order], index=X.index, columns=labels)

    def joint_log_likelihood(self, x: Row) -> dict[Any, float]:
        """Each class's score. In classic mode that is log P(class) + log P(x | class)."""
        return {label: sum(terms.values()) for label, terms in self.explain_one(x).items()}

    def explain_one(self, x: Row) -> dict[Any, dict[str, float]]:
        """What "prior" and each feature add to each class's joint log-likelihood.

        Adaptive mode adds "calibration", and "a & b" for each pair of features that counts.
        A feature that is itself named "prior" appears as "prior (feature)".
        """
        schema = self._model.schema
        scores = self._model.predict(self._rows.to_predict(self._row(x)), explain=True)
        assert scores.contributions is not None
        assert scores.terms is not None
        (names,) = term_names(schema, scores.terms)
        return {
            self._labels[name]: {n: term for n, term in zip(names, terms, strict=True) if n}
            for name, terms in zip(scores.classes, scores.contributions[0].T.tolist(), strict=True)
        }

    def explain_values_one(self, x: Row) -> dict[Any, dict[str, dict[str, float]]]:
        """Each feature's term in `explain_one`, by its words, its category or its number's range.

        A range reads "13.5 < x <= 24.5", or "x = 20" where there are no bins, as in classic mode.
        A missing feature has no values, and a word that was never learned has the term 0.
        """
        batch = self._rows.to_predict(self._row(x))
        scores = self._model.predict(batch, explain=True)
        return {self._labels[name]: terms for name, terms in value_terms(batch, scores, 0).items()}

    def merge(self, other: "NaiveBayes") -> None:
        """Learn all that `other` has learned. Both must be classic, with the same features."""
        if not isinstance(other, NaiveBayes):
            raise InputError(f"cannot merge a {type(other).__name__} into a NaiveBayes")
        self._model.merge(other._model)
        for name, label in other._labels.items():
            remember_label(self._labels, name, label)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model in one step. The file holds data only, never code."""
        write_model(
            path,
            self._model,
            {"labels": dump_labels(self._labels)} | ({"time": self.time} if self.time else {}),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str], time: str | None = None) -> Self:
        """Read a saved model. One that the service learned has string labels, and no `time`."""
        model, extra = read_model(path)
        loaded = cls(model.schema.specs, **model.settings.model_dump())
        loaded.time = time or extra.get("time")
        loaded.max_keys = model.history.max_keys if model.history else loaded.max_keys
        loaded._use(model)
        loaded._labels = load_labels(model.classes, extra.get("labels", {}))
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        # As a model file, since joblib would hand a worker the kernel's arrays read-only.
        rebuilt = ("_rows", "_one_row", "_expected")
        kept = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return kept | {"_model": dump_model(self._model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._use(load_model(state["_model"])[0])
        self._labels = respelled_labels(self._labels)

    def _use(self, model: Model) -> None:
        self._model, self._rows = model, CallersRows(model, self.time)
        self._one_row = None if self.time or model.schema.derives else OneRow(model)
        self._expected = ExpectedFields([*model.schema.source_fields, *filter(None, [self.time])])
        if model.history:
            model.history.limit(self.max_keys)

    def _row(self, x: Row) -> dict[str, Any]:
        row = named_row(x)
        if text := self._expected.check_row(row):
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return row

    def _frame(
        self, X: "pd.DataFrame", y: list[Any] | None = None, w: Iterable[float] | None = None
    ) -> Batch:
        batch = frame_batch(self._model.schema, X, self.time, y, w)
        if text := self._expected.check_frame(list(map(str, X.columns)), len(X)):
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return batch

    def _probabilities(self, row: dict[str, Any]) -> dict[Any, float]:
        if self._one_row:
            pairs = self._one_row.predict(row)
        else:
            scores = self._model.predict(self._rows.to_predict(row))
            pairs = sorted(zip(scores.classes, scores.probabilities[0].tolist(), strict=True))
        return {self._labels[name]: probability for name, probability in pairs}

    def _after_learning(self, label_of: Callable[[str], Any]) -> None:
        """Keep the labels in step with the classes. `label_of` gives a new class's."""
        classes = self._model.tables.classes
        if classes.keys() != self._labels.keys():
            self._labels = {name: self._labels[name] for name in classes if name in self._labels}
            for name in [name for name in classes if name not in self._labels]:
                remember_label(self._labels, name, label_of(name))
        if not self._warned_of_caps and any((capped := self._model.capped).values()):
            self._warned_of_caps = True
            reached = " and ".join(f"max_{cap}" for cap, ignored in capped.items() if ignored)
            message = f"{reached} reached: some new values were not learned"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    @property
    def _multiclass(self) -> bool:
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        # Fields of the two streams on which river checks a classifier.
        yield {
            "features": {
                "is_popular": "gaussian",
                "https": "categorical",
                "age_of_domain": "bernoulli",
                "hue-mean": "gaussian",
                "region-centroid-row": "multinomial",
            }
        }
