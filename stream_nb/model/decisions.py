"""From probabilities to an action, and the features behind it: a config's [decisions] section."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from stream_nb.model.scores import Reasons, Scores, join_scores
from stream_nb.records.batch import MISSING, Batch, Codes, Floats

if TYPE_CHECKING:  # a config is read without loading numba
    from stream_nb.model.model import Model
    from stream_nb.model.saved_evidence import Lateness

_MAX_CONTRIBUTIONS = 2**22  # numbers held at once
_Share = Annotated[float, Field(gt=0, le=1)]
_Cost = Annotated[float, Field(gt=0, le=1e12)]


class DecisionSettings(BaseModel):
    """None of these changes the probabilities or what is learned."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    costs: dict[str, _Cost] = {}  # of missing a record of that class; 1 where not given
    thresholds: dict[str, _Share] = {}
    abstain_below: float = Field(default=0.0, ge=0, le=1)
    top_features: int = Field(default=0, ge=0, le=100)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.costs and self.thresholds:
            raise ValueError("give costs or thresholds, not both")
        return self


def run_and_decide(
    model: "Model",
    settings: DecisionSettings,
    batch: Batch,
    lateness: "Lateness | None" = None,
    meanwhile: Callable[[], None] | None = None,
) -> Scores:
    """`model.run`, with `predicted` as the settings decide, and the reasons if they are wanted."""
    if not settings.top_features:
        scores = model.run(batch, lateness, meanwhile=meanwhile)
        return replace(scores, predicted=_decide(scores, settings))
    if meanwhile:
        meanwhile()
    classes = min(len({*model.classes, *batch.classes}), model.settings.max_classes)
    cells = len(batch) * (len(model.schema.features) + 1) * classes
    parts = []
    for rows in np.array_split(np.arange(len(batch)), 1 + cells // _MAX_CONTRIBUTIONS):
        scores = model.run(batch.take(rows), lateness and lateness.take(rows), explain=True)
        decided = _decide(scores, settings)
        reasons = _find_reasons(scores, decided, settings.top_features)
        parts.append(replace(scores, predicted=decided, contributions=None, reasons=reasons))
    return join_scores(parts)


def _decide(scores: Scores, settings: DecisionSettings) -> Codes:
    """Each row's class, or MISSING where the model abstains or knows none."""
    chances, decided = scores.probabilities, scores.predicted
    if not scores.classes:
        return decided
    if settings.costs:
        decided = scores.best(chances * _by_class(settings.costs, scores.classes, 1.0))
    elif settings.thresholds:
        thresholds = _by_class(settings.thresholds, scores.classes, np.inf)
        # At its threshold a class beats every class that has none; below it, it loses to them.
        listed = np.where(chances >= thresholds, 1 + chances / thresholds, chances - 2)
        decided = scores.best(np.where(np.isfinite(thresholds), listed, chances))
    if settings.abstain_below:
        decided = np.where(chances.max(axis=1) < settings.abstain_below, MISSING, decided)
    return decided


def _find_reasons(scores: Scores, decided: Codes, top: int) -> Reasons:
    assert scores.contributions is not None
    rows = np.arange(len(decided))
    others = scores.probabilities.copy()
    leads = np.zeros(scores.contributions.shape[:2])
    rivals = np.full(len(decided), MISSING, np.int32)
    if len(scores.classes) > 1:
        others[rows, decided] = -1
        rivals = np.where((decided >= 0) & (scores.known > 1), scores.best(others), MISSING)
        with np.errstate(invalid="ignore"):  # a source may rule out both classes
            leads = scores.contributions[rows, :, decided] - scores.contributions[rows, :, rivals]
        # JSON has no infinity.
        leads = np.nan_to_num(leads, posinf=1e300, neginf=-1e300)
    order = np.argsort(-np.abs(leads), axis=1, kind="stable").astype(np.int32)
    ranked = np.take_along_axis(leads, order, axis=1)
    return Reasons(rivals, order[:, :top], ranked[:, :top], ranked[:, top:].sum(axis=1))


def _by_class(values: Mapping[str, float], classes: Sequence[str], default: float) -> Floats:
    return np.array([values.get(name, default) for name in classes])
