"""The terms of a score, by number and by name.

They are numbered: the prior, the numeric features, the discrete ones, the calibration curve, and
then every pair of features.
"""

import numpy as np

from stream_nb.records.batch import MISSING, Indices
from stream_nb.records.schema import Schema


def number_terms(schema: Schema, pairs: Indices | None, rows: int) -> Indices:
    """For each row, the terms that the kernel gave. `pairs` is None in classic mode."""
    features = len(schema.features)
    fixed = np.tile(np.arange(1 + features + (pairs is not None)), (rows, 1))
    if pairs is None:
        return fixed
    paired = 2 + features + pairs[:, :, 0] * features + pairs[:, :, 1]
    return np.hstack([fixed, np.where(pairs[:, :, 0] < 0, MISSING, paired)])


def term_name(schema: Schema, number: int) -> str:
    """Where a feature has the name of the curve or of a pair, the feature keeps it."""
    features = schema.numeric + schema.discrete
    if number <= len(features):
        return schema.term_names[number]
    name, sort = "calibration", "curve"
    if (pair := number - 2 - len(features)) >= 0:
        name, sort = (
            " & ".join(sorted(features[f].name for f in divmod(pair, len(features)))),
            "pair",
        )
    return f"{name} ({sort})" if name in schema.specs else name


def term_names(schema: Schema, numbers: Indices) -> list[list[str | None]]:
    """By row; None for MISSING."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    names = [None if number < 0 else term_name(schema, number) for number in distinct.tolist()]
    return np.array(names, object)[codes.reshape(numbers.shape)].tolist()  # type: ignore[no-any-return]
