"""The model as a scikit-learn classifier."""

import os
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import InputError, missing_extra, quote
from stream_nb.model.naive_bayes import NaiveBayes
from stream_nb.model.settings import ModelSettings
from stream_nb.records.batch import Floats
from stream_nb.records.schema import Schema
from stream_nb.records.values import as_name

try:
    import pandas as pd
    from sklearn.base import BaseEstimator, ClassifierMixin
    from sklearn.utils import (
        assert_all_finite,
        check_array,
        check_consistent_length,
        check_random_state,
    )
    from sklearn.utils.multiclass import check_classification_targets, unique_labels
    from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

    from stream_nb.offline.autoconfig.frame import infer_features
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(str(missing_extra(__name__, "sklearn")), name=error.name) from error

__all__ = ["NaiveBayesClassifier"]

_DEFAULTS = ModelSettings()
_COLUMNS_SHOWN = 10  # in a message about those left out


class NaiveBayesClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Naive Bayes over a table of numbers, categories, text and flags, any of which may be missing.

    Parameters
    ----------
    features
        The columns to read and their kinds, as for `NaiveBayes`. By default they are inferred from
        the first rows given, as `stream-nb init` does. An array's columns are "x0", "x1" and so on.
    mode, alpha, priors, max_classes, max_categories, max_tokens
        The settings of `NaiveBayes`.
    shuffle
        Whether `fit` shuffles the rows. Turn it off for rows in order of time.
    random_state
        Seeds that shuffle.

    Attributes
    ----------
    classes_
        The labels, sorted, as the columns of `predict_proba` are.
    features_
        The kind of each feature, ready for a config's `[features]`.
    model_
        The `NaiveBayes` that has learned the rows.

    Examples
    --------
    >>> frame = pd.DataFrame({"note": ["see you at lunch", "win a gift card now"]})
    >>> classifier = NaiveBayesClassifier().fit(frame, ["ham", "spam"])
    >>> classifier.features_
    {'note': 'multinomial'}
    >>> classifier.predict(pd.DataFrame({"note": ["win a gift"]})).tolist()
    ['spam']
    """

    def __init__(
        self,
        features: Mapping[str, object] | None = None,
        *,
        mode: str | None = _DEFAULTS.mode,
        alpha: float = _DEFAULTS.alpha,
        priors: str | Mapping[Any, float] = _DEFAULTS.priors,
        max_classes: int = _DEFAULTS.max_classes,
        max_categories: int = _DEFAULTS.max_categories,
        max_tokens: int = _DEFAULTS.max_tokens,
        shuffle: bool = True,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.features = features
        self.mode = mode
        self.alpha = alpha
        self.priors = priors
        self.max_classes = max_classes
        self.max_categories = max_categories
        self.max_tokens = max_tokens
        self.shuffle = shuffle
        self.random_state = random_state

    def fit(self, X: Any, y: Any) -> Self:
        """Forget all that was learned, then learn these rows, shuffled unless `shuffle` is off."""
        self.__dict__.pop("model_", None)
        return self._learn(X, y, None, self.shuffle)

    def partial_fit(self, X: Any, y: Any, classes: Any = None) -> Self:
        """Learn these rows too, in their order. New labels join `classes_`, as do `classes`.

        >>> classifier = NaiveBayesClassifier({"x0": "categorical"})
        >>> classifier.partial_fit([["bakery"]], ["ok"]).classes_.tolist()
        ['ok']
        >>> classifier.partial_fit([["casino"]], ["fraud"]).classes_.tolist()
        ['fraud', 'ok']
        """
        return self._learn(X, y, classes, shuffle=False)

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's likeliest label."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probabilities, with a column for each of `classes_`.

        A class that the model has not learned, or has retired, has the probability 0.

        >>> classifier = NaiveBayesClassifier({"x0": "categorical"}, mode="classic")
        >>> classifier = classifier.fit([["bakery"], ["casino"]], ["ok", "fraud"])
        >>> classifier.predict_proba([["casino"]]).round(2).tolist()
        [[0.67, 0.33]]
        """
        check_is_fitted(self)
        learned = self.model_.predict_proba_many(self._frame(X, reset=False))
        by_name = learned.set_axis(list(map(as_name, learned.columns)), axis="columns")
        names = list(map(as_name, self.classes_))
        return np.array(by_name.reindex(columns=names, fill_value=0.0), np.float64)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a model file, for `stream-nb model import` or `NaiveBayes.load`."""
        check_is_fitted(self)
        self.model_.save(path)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        """Tell scikit-learn that the input may hold missing values and strings."""
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _learn(self, X: Any, y: Any, classes: Any, shuffle: bool) -> Self:
        """Validate and learn the rows, making a new model if there is none yet.

        `model_`, `classes_` and `features_` are set last, so that bad input does not change them.
        """
        is_first = not hasattr(self, "model_")
        y = _labels(y)
        frame = self._frame(X, reset=is_first)
        check_consistent_length(frame, y)
        known = [] if is_first else [self.classes_]
        classes = unique_labels(y, *known, *([] if classes is None else [classes]))
        _require_distinct_names(classes)
        model = self._new_model(frame) if is_first else self.model_
        order = slice(None)
        if shuffle:
            order = check_random_state(self.random_state).permutation(len(y))
        try:
            model.learn_many(frame.iloc[order], y[order].tolist())
        except InputError:
            model.predict_many(frame)  # raises it again, with the row's place before the shuffle
            raise
        self.model_: NaiveBayes = model
        self.classes_: NDArray[Any] = classes
        self.features_ = model.features
        return self

    def _new_model(self, frame: pd.DataFrame) -> NaiveBayes:
        """Return an empty `NaiveBayes`, with features inferred from `frame` if none were given."""
        features: Mapping[str, object] | None = self.features
        if features is None:
            features, left_out = infer_features(frame)
            shown = list(left_out.items())[:_COLUMNS_SHOWN]
            reasons = "; ".join(f"{name!r} ({why})" for name, why in shown)
            remedy = "To choose the columns and their kinds, pass `features`"
            if not features:
                raise InputError(f"no column is usable as a feature: {reasons}. {remedy}")
            if left_out:
                message = f"left out {len(left_out):,} of the columns: {reasons}. {remedy}"
                warnings.warn(message, RuntimeWarning, stacklevel=4)
        if Schema.parse(features).derives:
            raise InputError(
                "derived features need rows in order of time: use stream_nb.NaiveBayes, or"
                " `stream-nb replay`"
            )
        return NaiveBayes(features, **{k: getattr(self, k) for k in _DEFAULTS.model_dump()})

    def _frame(self, X: Any, reset: bool) -> pd.DataFrame:
        """Return `X` as a frame with named columns, checked against those seen at the first fit.

        With `reset`, its columns are recorded instead. A frame keeps its columns' types, which one
        array for them all would lose.
        """
        table = X
        if not isinstance(X, pd.DataFrame) or X.empty:
            dtype = object if isinstance(X, list | tuple) else None
            table = check_array(X, dtype=dtype, ensure_all_finite=False, estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        names = getattr(self, "feature_names_in_", [f"x{n}" for n in range(table.shape[1])])
        return pd.DataFrame(table).set_axis(names, axis="columns")


def _labels(y: Any) -> NDArray[Any]:
    """Return `y` as a flat array of class labels, refusing missing or continuous ones."""
    # Given pandas's nullable booleans as they are, scikit-learn would make floats of them.
    labels: NDArray[Any] = column_or_1d(np.asarray(y), warn=True)
    if pd.isna(labels).any():
        raise InputError("Input y contains NaN or another missing label. Leave those rows out")
    assert_all_finite(labels, input_name="y")
    check_classification_targets(labels)
    return labels


def _require_distinct_names(classes: NDArray[Any]) -> None:
    """Raise InputError if the model would drop a label, or take two labels for one class.

    The model trims and normalises its labels, and takes an empty one for no label.
    """
    if len(set(map(as_name, classes)) - {None}) < len(classes):
        raise InputError(
            f"among the labels {quote(classes.tolist())}, one is blank or two differ only in"
            " spacing, Unicode form or the case of true or false"
        )
