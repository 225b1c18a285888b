"""How right the model has been lately."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stream_nb.evaluation.scorecard import calibration_error, confidence_sums, losses
from stream_nb.records.batch import Codes, Floats, Mask

SHORT_WINDOW = 1_000
# For figures that spread their labels over bins or classes.
LONG_WINDOW = 5_000


class Verdicts(NamedTuple):
    """Predictions held against their labels, a row each."""

    right: Mask
    loss: Floats
    confidence: Floats  # in the likeliest class; 0 where the model knew none
    likeliest_right: Mask  # differs from `right` under thresholds, costs and abstention


def judge(actual: Codes, probabilities: Floats, predicted: Codes) -> Verdicts:
    """Both codes index the columns. `actual` is past their end for a class that has none."""
    if not probabilities.shape[1]:
        probabilities = np.zeros((len(actual), 1))
    likeliest = probabilities.argmax(axis=1)
    confidence = probabilities[np.arange(len(actual)), likeliest]
    return Verdicts(
        actual == predicted, losses(probabilities, actual), confidence, actual == likeliest
    )


def join_verdicts(parts: Iterable[Verdicts]) -> Verdicts:
    return Verdicts._make(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class RecentFigures:
    accuracy: float
    # None until a prediction has had probabilities.
    log_loss: float | None
    calibration_error: float | None


def recent_figures(verdicts: Verdicts) -> RecentFigures:
    """Of the last rows; there must be one."""
    short = Verdicts._make(column[-SHORT_WINDOW:] for column in verdicts)
    long = Verdicts._make(column[-LONG_WINDOW:] for column in verdicts)
    loss, informed = short.loss[short.confidence > 0], long.confidence > 0
    bins = confidence_sums(long.confidence[informed], long.likeliest_right[informed].astype(float))
    return RecentFigures(
        float(short.right.mean()),
        float(loss.mean()) if len(loss) else None,
        calibration_error(bins) if informed.any() else None,
    )
