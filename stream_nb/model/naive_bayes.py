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
from stream_nb.records.time_formats import check_time_format

if TYPE_CHECKING:
    import pandas as pd

Row = Mapping[Any, Any]

_DEFAULTS = ModelSettings()
_FIRST_SLOT = np.zeros(1, np.int64)
_MOST_KEYS = 2**30


class NaiveBayes(MiniBatchClassifier):
    """Streaming Naive Bayes over any mix of numbers, categories, text and flags.

    A bad value raises a `ValueError` that names its field, and the model does not change.

    Parameters
    ----------
    features
        Each feature's kind: "gaussian", "categorical", "multinomial", "bernoulli", or
        `{"kind": "bernoulli", "binarize": 1.0}`. A dotted name reaches into nested dicts.
        A text can also count its neighbouring words and its runs of letters, so that typos cost
        little: `{"kind": "multinomial", "word_pairs": True, "letters": 4}`.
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
        The most of one feature. Further ones give no evidence, until adaptive mode evicts some.
    max_tokens
        The same limit for the tokens of one feature.
    time
        The field with a row's time, for derived features. By default, the time of the call.
    max_keys
        How many keys have a history. The least recently seen go first.
    time_format
        How times are written, if not in ISO 8601: a strptime format, such as "%d/%m/%Y %H:%M".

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
        time_format: str | None = None,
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
        self.time_format = time_format and check_time_format(time_format)
        if not (isinstance(max_keys, int) and 1 <= max_keys <= _MOST_KEYS):
            raise InputError(f"max_keys: give a whole number from 1 to {_MOST_KEYS:,}")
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

        >>> model = NaiveBayes({"shop": "categorical"}, mode="classic")
        >>> model.learn_one({"shop": "bakery"}, "ok", w=3.0)
        >>> model.learn_one({"shop": "casino"}, "fraud")
        >>> round(model.predict_proba_one({})["ok"], 2)  # with no features, the prior
        0.75
        """
        x = self._row(x)
        if self._one_row and not served:
            self._one_row.learn(x, y, w)
        else:
            saved = SavedEvidence(np.array([True]), _FIRST_SLOT, served) if served else None
            self._model.learn(self._rows.to_learn(x, y, w, served), saved)
        self._after_learning(lambda name: y)

    def evidence_one(self, x: Row) -> EvidenceTable:
        """Return an opaque note of what a prediction of this row now rests on, for `learn_one`.

        A label that comes late then trains the model on what it knew at prediction time. The row
        enters its keys' history.

        >>> model = NaiveBayes({"shop": "categorical"})
        >>> served = model.evidence_one({"shop": "casino"})
        >>> model.learn_one({"shop": "casino"}, "fraud", served=served)  # once the label is known
        >>> model.predict_one({"shop": "casino"})
        'fraud'
        """
        table = ServedRow.blank(1, self._model.evidence_bytes)
        table.row = self._rows.to_serve(self._row(x))
        saved = SavedEvidence(np.array([False]), _FIRST_SLOT, table)
        self._model.predict(table.row, saved)
        return table

    def learn_many(
        self, X: "pd.DataFrame", y: Iterable[Any], w: Iterable[float] | None = None
    ) -> None:
        """Learn a frame's rows, with exactly the result of `learn_one` on each in turn.

        The labels `y` and weights `w` pair with the rows by position.

        >>> import pandas as pd
        >>> model = NaiveBayes({"note": "multinomial"})
        >>> model.learn_many(pd.DataFrame({"note": ["lunch at noon", "win cash"]}), ["ham", "spam"])
        >>> model.predict_many(pd.DataFrame({"note": ["cash prize", "lunch"]})).tolist()
        ['spam', 'ham']
        """
        labels = list(y)
        batch = self._frame(X, labels, w)
        if self._model.adaptive and not self._warned_of_order:
            text = sorted_by_label(batch)
            if text:
                self._warned_of_order = True
                warnings.warn(text, RuntimeWarning, stacklevel=2)
        self._model.learn(self._rows.entered(batch))

        def first_label(name: str) -> Any:
            """Return the label, as the caller gave it, of the first row that taught this class."""
            learned = (batch.labels == batch.classes.index(name)) & (batch.weights > 0)
            return labels[int(np.argmax(learned))]

        self._after_learning(first_label)

    def predict_one(self, x: Row, **kwargs: Any) -> Any:
        """Return the likeliest label, or None before anything is learned.

        >>> model = NaiveBayes({"shop": "categorical"})
        >>> print(model.predict_one({"shop": "bakery"}))
        None
        >>> model.learn_one({"shop": "bakery"}, "ok")
        >>> model.predict_one({"shop": "bakery"})
        'ok'
        """
        probabilities = self._probabilities(self._row(x))
        return max(probabilities, key=probabilities.__getitem__, default=None)

    def predict_many(self, X: "pd.DataFrame") -> "pd.Series":
        """Return each row's likeliest label, or None before anything is learned."""
        import pandas as pd

        scores = self._model.predict(self._rows.peeked(self._frame(X)))
        labels = [*map(self._labels.__getitem__, scores.classes), None]  # MISSING is -1
        return pd.Series([labels[c] for c in scores.predicted.tolist()], index=X.index)

    def predict_proba_one(self, x: Row, **kwargs: Any) -> dict[Any, float]:
        """Return each label's probability.

        The labels are sorted by class name, so that taking the maximum breaks ties as `predict_one`
        does.

        >>> model = NaiveBayes({"shop": "categorical"}, mode="classic")
        >>> model.learn_one({"shop": "bakery"}, "ok")
        >>> model.learn_one({"shop": "casino"}, "fraud")
        >>> {y: round(p, 2) for y, p in model.predict_proba_one({"shop": "casino"}).items()}
        {'fraud': 0.67, 'ok': 0.33}
        """
        return self._probabilities(self._row(x))

    def predict_proba_many(self, X: "pd.DataFrame") -> "pd.DataFrame":
        """Return each row's probabilities, with a column for each label, sorted by class name."""
        import pandas as pd

        scores = self._model.predict(self._rows.peeked(self._frame(X)))
        order = sorted(range(len(scores.classes)), key=scores.classes.__getitem__)
        labels = [self._labels[scores.classes[c]] for c in order]
        return pd.DataFrame(scores.probabilities[:, order], index=X.index, columns=labels)

    def joint_log_likelihood(self, x: Row) -> dict[Any, float]:
        """Return each class's score, whose softmax is the probabilities.

        In classic mode that is log P(class) + log P(x | class).
        """
        return {label: sum(terms.values()) for label, terms in self.explain_one(x).items()}

    def explain_one(self, x: Row) -> dict[Any, dict[str, float]]:
        """Return what "prior" and each feature add to each class's joint log-likelihood.

        Adaptive mode adds "calibration", and "a & b" for each pair of features that counts. A
        feature that is itself named "prior" appears as "prior (feature)".

        >>> model = NaiveBayes({"shop": "categorical"}, mode="classic")
        >>> model.learn_one({"shop": "bakery"}, "ok")
        >>> model.learn_one({"shop": "casino"}, "fraud")
        >>> terms = model.explain_one({"shop": "casino"})["fraud"]
        >>> {name: round(term, 2) for name, term in terms.items()}  # log(1/2) and log(2/3)
        {'prior': -0.69, 'shop': -0.41}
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
        """Return each feature's term in `explain_one`, by its words, category or number's range.

        A range reads "13.5 < x <= 24.5", or "x = 20" where there are no bins, as in classic mode. A
        missing feature has no values, and a word that was never learned has the term 0.

        >>> model = NaiveBayes({"note": "multinomial"}, mode="classic")
        >>> model.learn_one({"note": "lunch"}, "ham")
        >>> model.learn_one({"note": "cash"}, "spam")
        >>> words = model.explain_values_one({"note": "cash today"})["spam"]["note"]
        >>> {word: round(term, 2) for word, term in words.items()}
        {'cash': -0.41, 'today': 0.0}
        """
        batch = self._rows.to_predict(self._row(x))
        scores = self._model.predict(batch, explain=True)
        return {self._labels[name]: terms for name, terms in value_terms(batch, scores, 0).items()}

    def merge(self, other: "NaiveBayes") -> None:
        """Learn all that `other` has learned. Both must be classic, with the same features.

        >>> model = NaiveBayes({"shop": "categorical"}, mode="classic")
        >>> other = model.clone()
        >>> model.learn_one({"shop": "bakery"}, "ok")
        >>> other.learn_one({"shop": "casino"}, "fraud")
        >>> model.merge(other)
        >>> model.predict_one({"shop": "casino"})
        'fraud'
        """
        if not isinstance(other, NaiveBayes):
            raise InputError(f"cannot merge a {type(other).__name__} into a NaiveBayes")
        self._model.merge(other._model)
        for name, label in other._labels.items():
            remember_label(self._labels, name, label)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to a file, atomically. The file holds data only, never code.

        >>> from tempfile import TemporaryDirectory
        >>> model = NaiveBayes({"shop": "categorical"})
        >>> model.learn_one({"shop": "casino"}, True)
        >>> with TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/fraud.snb")
        ...     loaded = NaiveBayes.load(f"{folder}/fraud.snb")
        >>> loaded.predict_one({"shop": "casino"})
        True
        """
        extra: dict[str, Any] = {"labels": dump_labels(self._labels)}
        if self.time:
            extra["time"] = self.time
        if self.time_format:
            extra["time_format"] = self.time_format
        write_model(path, self._model, extra)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], time: str | None = None, time_format: str | None = None
    ) -> Self:
        """Read a saved model. One that the service learned has string labels, and no `time`."""
        model, extra = read_model(path)
        time_format = time_format or extra.get("time_format")
        loaded = cls(model.schema.specs, time_format=time_format, **model.settings.model_dump())
        loaded.time = time or extra.get("time")
        loaded.max_keys = model.history.max_keys if model.history else loaded.max_keys
        loaded._use(model)
        loaded._labels = load_labels(model.classes, extra.get("labels", {}))
        return loaded

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle, with the model as the bytes of a model file.

        Pickled as they are, the kernel's arrays would reach a joblib worker read-only.
        """
        rebuilt = ("_rows", "_one_row", "_expected")
        kept = {name: value for name, value in vars(self).items() if name not in rebuilt}
        return kept | {"_model": dump_model(self._model)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled state, and rebuild the helpers that it leaves out."""
        vars(self).update({"time_format": None} | state)
        self._use(load_model(state["_model"])[0])
        self._labels = respelled_labels(self._labels)

    def _use(self, model: Model) -> None:
        """Adopt a new or loaded model, and build the helpers that read rows for it.

        The fast path for one row serves only where there is no time field and no derived feature.
        """
        self._model = model
        self._rows = CallersRows(model, self.time, self.time_format)
        needs_batches = self.time or model.schema.derives or model.schema.has_pieces
        self._one_row = None if needs_batches else OneRow(model)
        self._expected = ExpectedFields([*model.schema.source_fields, *filter(None, [self.time])])
        if model.history:
            model.history.limit(self.max_keys)

    def _row(self, x: Row) -> dict[str, Any]:
        """Return a caller's row with string keys, warning if it lacks the model's fields."""
        row = named_row(x)
        text = self._expected.check_row(row)
        if text:
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return row

    def _frame(
        self, X: "pd.DataFrame", y: list[Any] | None = None, w: Iterable[float] | None = None
    ) -> Batch:
        """Return a caller's frame as a batch, warning if it lacks the model's fields."""
        batch = frame_batch(self._model.schema, X, self.time, self._rows.times, y, w)
        text = self._expected.check_frame(list(map(str, X.columns)), len(X))
        if text:
            warnings.warn(text, RuntimeWarning, stacklevel=3)
        return batch

    def _probabilities(self, row: dict[str, Any]) -> dict[Any, float]:
        """Return each label's probability for a row, sorted by class name."""
        if self._one_row:
            pairs = self._one_row.predict(row)
        else:
            scores = self._model.predict(self._rows.to_predict(row))
            pairs = sorted(zip(scores.classes, scores.probabilities[0].tolist(), strict=True))
        return {self._labels[name]: probability for name, probability in pairs}

    def _after_learning(self, label_of: Callable[[str], Any]) -> None:
        """Keep the caller's labels in step with the classes, and warn once if a cap is reached.

        Learning may add or retire classes. `label_of` gives the label of a new class.
        """
        classes = self._model.tables.classes
        if classes.keys() != self._labels.keys():
            self._labels = {name: self._labels[name] for name in classes if name in self._labels}
            for name in [name for name in classes if name not in self._labels]:
                remember_label(self._labels, name, label_of(name))
        if self._warned_of_caps:
            return
        capped = self._model.capped
        if any(capped.values()):
            self._warned_of_caps = True
            reached = " and ".join(f"max_{cap}" for cap, ignored in capped.items() if ignored)
            message = f"{reached} reached: some new values were not learned"
            warnings.warn(message, RuntimeWarning, stacklevel=3)

    @property
    def _multiclass(self) -> bool:
        """The flag that tells river that this classifier takes more than two classes."""
        return True

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        """Yield the arguments for river's `check_estimator`: fields of the streams it uses."""
        yield {
            "features": {
                "is_popular": "gaussian",
                "https": "categorical",
                "age_of_domain": "bernoulli",
                "hue-mean": "gaussian",
                "region-centroid-row": "multinomial",
            }
        }
