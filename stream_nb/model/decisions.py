"""From probabilities to an action, and the features behind it: a config's [decisions] section."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from stream_nb.model.scores import Reasons, Scores
from stream_nb.model.value_terms import leading_values, leads_between
from stream_nb.records.batch import MISSING, Batch, Codes, Floats
from stream_nb.records.by_class import ByClass

_Share = Annotated[float, Field(gt=0, le=1)]
_Cost = Annotated[float, Field(gt=0, le=1e12)]


class DecisionSettings(BaseModel):
    """Fixed rules for choosing a class. None changes the probabilities or what is learned."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    costs: ByClass[_Cost] = {}
    """The cost of missing each class, or else 1. The highest probability times cost wins."""
    thresholds: ByClass[_Share] = {}
    """The probability that a class must reach to be predicted, such as `{ fraud = 0.05 }`."""
    abstain_below: float = Field(default=0.0, ge=0, le=1)
    """The prediction is null if no class is this likely."""
    top_features: int = Field(default=0, ge=0, le=100)
    """How many terms each prediction's `explanation` lists, up to 100."""

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.costs and self.thresholds:
            raise ValueError("give costs or thresholds, not both")
        return self


def decide(scores: Scores, settings: DecisionSettings) -> Scores:
    """Return the scores with each row's class as the settings decide; MISSING for abstention."""
    chances = scores.probabilities
    decided = scores.predicted
    if not scores.classes:
        return scores
    if settings.costs:
        decided = scores.best(chances * _by_class(settings.costs, scores.classes, 1.0))
    elif settings.thresholds:
        thresholds = _by_class(settings.thresholds, scores.classes, np.inf)
        # At its threshold a class beats every class that has none; below it, it loses to them.
        listed = np.where(chances >= thresholds, 1 + chances / thresholds, chances - 2)
        decided = scores.best(np.where(np.isfinite(thresholds), listed, chances))
    if settings.abstain_below:
        decided = np.where(chances.max(axis=1) < settings.abstain_below, MISSING, decided)
    return replace(scores, predicted=decided)


def explain_decisions(batch: Batch, scores: Scores, top: int) -> Reasons:
    """Return the `top` terms by which each row's class leads its rival, the likeliest other.

    Where the model abstained, the class that is explained is the likeliest.
    """
    decided = explained_classes(scores)
    scores = replace(scores, predicted=decided)
    assert scores.contributions is not None
    assert scores.terms is not None
    rows = np.arange(len(decided))
    others = scores.probabilities.copy()
    leads = np.zeros(scores.contributions.shape[:2])
    rivals = np.full(len(decided), MISSING, np.int32)
    if len(scores.classes) > 1:
        others[rows, decided] = -1
        rivals = np.where(
            (decided >= 0) & (scores.known.sum(axis=1) > 1), scores.best(others), MISSING
        )
        terms = scores.contributions
        leads = leads_between(terms[rows, :, decided], terms[rows, :, rivals])
    order = np.argsort(np.where(scores.terms < 0, 1, -np.abs(leads)), axis=1, kind="stable")
    ranked = np.take_along_axis(leads, order, axis=1)
    sources = np.take_along_axis(scores.terms, order[:, :top], axis=1)
    values = leading_values(batch, scores, rivals, sources, ranked[:, :top])
    return Reasons(rivals, sources, ranked[:, :top], ranked[:, top:].sum(axis=1), values)


def explained_classes(scores: Scores) -> Codes:
    """Return each row's predicted class, or for an abstention its likeliest."""
    return np.where(scores.predicted >= 0, scores.predicted, scores.best(scores.probabilities))


def _by_class(values: Mapping[str, float], classes: Sequence[str], default: float) -> Floats:
    return np.array([values.get(name, default) for name in classes])
