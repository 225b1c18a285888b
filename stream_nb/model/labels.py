"""Labels as a Python caller gave them, beside the canonical names that the model uses."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from stream_nb.errors import InputError, quote
from stream_nb.records.values import as_name, respelled

_NUMPY_TYPES: dict[str, type] = {
    kind.__name__: kind for kind in (np.dtype(code).type for code in "?bhilqBHILQefdU")
}


def remember_label(labels: dict[str, Any], name: str, label: object) -> None:
    """Record the Python object that stands for the class `name`, unless one is recorded.

    Predictions then give a label back in the form in which it was first given.
    """
    if name not in labels:
        # True and 1 are two classes but one dict key, so the later one goes by its name.
        labels[name] = name if label in set(labels.values()) else label


def dump_labels(labels: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return each label as [JSON value, name of its NumPy type or None], for the model file.

    Labels of other types are left out, since the file holds no pickle.
    """
    stored = {}
    for name, label in labels.items():
        if type(label) in _NUMPY_TYPES.values():
            stored[name] = [label.item(), type(label).__name__]
        elif isinstance(label, str | int | float):
            stored[name] = [label, None]
    return stored


def load_labels(classes: list[str], stored: object) -> dict[str, Any]:
    """Return each class's label from what `dump_labels` stored, or else the class's name."""
    if not isinstance(stored, dict):
        raise InputError("the model file is inconsistent: its labels are not an object")
    by_name = respelled_labels(stored)
    return {name: _load_label(name, by_name.get(name, [name, None])) for name in classes}


def respelled_labels(labels: Mapping[str, Any]) -> dict[str, Any]:
    """Return the labels keyed by today's class names, such as `true` for a stored `True`.

    Where two names become one, the first label stays.
    """
    return {respelled(name): labels[name] for name in reversed(list(labels))}


def _load_label(name: str, stored: Any) -> object:
    """Rebuild one stored label, or raise InputError if it does not stand for the class `name`."""
    with suppress(ValueError, TypeError, KeyError, OverflowError):
        value, numpy_type = stored
        label = _NUMPY_TYPES[numpy_type](value) if numpy_type else value
        if as_name(label) == name:
            return label
    raise InputError(f"the model file is inconsistent: {quote(stored)} is not the class {name!r}")
