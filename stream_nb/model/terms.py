"""The terms of a score, by number and by name.

They are numbered: the prior, the numeric features, the discrete ones, the calibration curve, and
then every pair of features.
"""

import numpy as np

from stream_nb.records.batch import MISSING, Indices
from stream_nb.records.schema import Schema


def number_terms(schema: Schema, pairs: Indices | None, rows: int) -> Indices:
    """Return the number of each term that the kernel gave, as (rows, terms).

    `pairs` holds each row's pairs of features, and is None in classic mode. A pair is numbered by
    its features, since its slot in the model may change between rows. An unused slot is MISSING.
    """
    features = len(schema.features)
    if pairs is None:
        return np.tile(np.arange(1 + features), (rows, 1))
    first_pair = _first_pair(features)
    fixed = np.tile(np.arange(first_pair), (rows, 1))
    paired = first_pair + pairs[:, :, 0] * features + pairs[:, :, 1]
    return np.hstack([fixed, np.where(pairs[:, :, 0] < 0, MISSING, paired)])


def term_name(schema: Schema, number: int) -> str:
    """Return a term's name in explanations: "prior", a feature's, "calibration" or "a & b".

    If a feature has the name of the curve or of a pair, it keeps it, and the other gets a suffix.
    """
    features = schema.numeric + schema.discrete
    if number <= len(features):
        return schema.term_names[number]
    pair = number - _first_pair(len(features))
    if pair < 0:
        name = "calibration"
        sort = "curve"
    else:
        members = divmod(pair, len(features))
        name = " & ".join(sorted(features[member].name for member in members))
        sort = "pair"
    return f"{name} ({sort})" if name in schema.specs else name


def _first_pair(features: int) -> int:
    """Return the first pair's number, which follows the prior, the features and the curve."""
    return 1 + features + 1


def term_names(schema: Schema, numbers: Indices) -> list[list[str | None]]:
    """Return the names of a (rows, terms) array of term numbers, with None for MISSING."""
    distinct, codes = np.unique(numbers, return_inverse=True)
    names = [None if number < 0 else term_name(schema, number) for number in distinct.tolist()]
    return np.array(names, object)[codes.reshape(numbers.shape)].tolist()  # type: ignore[no-any-return]
