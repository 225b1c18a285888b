"""Inferring features from a pandas frame, for the scikit-learn estimator."""

from typing import Any

import numpy as np
import pandas as pd

from stream_nb.offline.autoconfig.kinds import assess
from stream_nb.offline.autoconfig.sample import split_fields
from stream_nb.records.fields import FieldType

_BLOCKS = 10
_BLOCK_ROWS = 1_000


def infer_features(frame: pd.DataFrame) -> tuple[dict[str, str], dict[str, str]]:
    """Return the kind of each usable column, and why each other is left out. Names must be text."""
    sample = _sample(frame).to_dict("records")
    fields, left_out = split_fields([{k: _as_json(v) for k, v in row.items()} for row in sample])
    declared = {name: _declared(dtype) for name, dtype in frame.dtypes.items()}
    features: dict[str, str] = {}
    for name, field in fields.items():
        assessment = assess(field, declared.get(name))
        # A constant does no harm, and may vary in rows to come.
        is_constant = len(field.counts) == 1 and field.types <= {bool, int, float, str}
        if assessment.objection is None or is_constant:
            features[name] = assessment.kind
        else:
            left_out[name] = assessment.objection
    return features, left_out


def _sample(frame: pd.DataFrame) -> pd.DataFrame:
    """Return blocks of consecutive rows from all over the frame.

    They come from all over since it may be sorted, and in blocks so that a counter still shows.
    """
    blocks = np.array_split(np.arange(len(frame)), _BLOCKS)
    return frame.iloc[np.concatenate([block[:_BLOCK_ROWS] for block in blocks])]


def _as_json(value: object) -> object:
    """Return a cell as a JSON record would hold it: sequences as lists, and pandas' NA as None."""
    if isinstance(value, np.ndarray):
        return value.tolist()
    if isinstance(value, tuple):
        return list(value)
    return None if value is pd.NA or value is pd.NaT else value


def _declared(dtype: Any) -> FieldType | None:
    """Return what a column's dtype says that its values cannot: that it is a category or a time."""
    if isinstance(dtype, pd.CategoricalDtype):
        return FieldType("choice")
    return FieldType("time") if dtype.kind in "mM" else None
