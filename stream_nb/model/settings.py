"""The `[model]` section of a config. Importing it loads neither numba nor river."""

import math
from collections.abc import Callable, Mapping
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from stream_nb.errors import quote
from stream_nb.records.values import BadValueError, as_name, as_number, as_text, respelled

Mode = Literal["adaptive", "classic"]
DEFAULT_MODE: Mode = "adaptive"

_SUM_TOLERANCE = 0.002  # lets three classes have 0.333 each
_LARGEST_CAP = 1_000_000_000


class ModelSettings(BaseModel):
    """How a model smooths, weighs its classes and bounds its memory."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    mode: Mode | None = None
    """One of "adaptive" or "classic". A stored model keeps its own, and a new one is adaptive."""
    alpha: float = Field(default=1.0, ge=0, allow_inf_nan=False)
    """The smoothing that is added to every count of a category, word or flag."""
    priors: Literal["empirical", "uniform"] | dict[str, float] = "empirical"
    """One of "empirical", "uniform", or a table of probabilities that add up to 1."""
    # No model file holds the classes that are allowed.
    classes: tuple[str, ...] | None = Field(default=None, exclude=True)
    """The only labels allowed. A record with another is a dead letter."""
    max_classes: int = Field(default=256, ge=1, le=_LARGEST_CAP)
    """The most classes. Records of further ones are predicted, but not learned."""
    max_categories: int = Field(default=10_000, ge=1, le=_LARGEST_CAP)
    """The most categories of one feature. Adaptive mode then drops rare ones; classic, new ones."""
    max_tokens: int = Field(default=200_000, ge=1, le=_LARGEST_CAP)
    """The most words of one feature, which are limited in the same way."""

    def renamed(self, rename: Callable[[str], str]) -> Self:
        """Return the settings with any given priors under their classes' new names."""
        if not isinstance(self.priors, dict):
            return self
        return self.model_copy(update={"priors": _renamed_priors(self.priors, rename)})

    @field_validator("classes", mode="before")
    @classmethod
    def _read_classes(cls, classes: object) -> object:
        """Convert the allowed classes to canonical names, as labels are, without repeats."""
        if classes is None:
            return None
        try:
            names = list(map(as_name, classes)) if isinstance(classes, list | tuple) else []
        except BadValueError as bad:
            raise ValueError(f"one of the classes {bad}") from None
        if not names or None in names:
            raise ValueError('give a list of names, such as ["fraud", "ok"]')
        return tuple(dict.fromkeys(names))

    @model_validator(mode="after")
    def _classes_have_room(self) -> Self:
        """Refuse more allowed classes than `max_classes`, since some could never be learned."""
        if len(self.classes or ()) > self.max_classes:
            raise ValueError(f"there are more classes than max_classes, {self.max_classes:,}")
        return self

    @field_validator("priors", mode="before")
    @classmethod
    def _read_priors(cls, priors: object) -> object:
        """Accept "empirical", "uniform" or a probability for each class, and refuse all else."""
        if isinstance(priors, Mapping):
            return _given_priors(priors)
        if not isinstance(priors, str) or priors not in ("empirical", "uniform"):
            raise ValueError(
                f'use "empirical", "uniform" or a probability for each class, not {quote(priors)}'
            )
        return priors


def _given_priors(priors: Mapping[object, object]) -> dict[str, float]:
    """Return the priors by canonical class name, or raise ValueError if they are not valid."""
    given: dict[str, float] = {}
    for label, value in priors.items():
        try:
            name = as_text(label)
            prior = as_number(value)
        except BadValueError as bad:
            raise ValueError(f"an entry of the priors {bad}") from None
        if name is None or name in given:
            raise ValueError(f"the class {quote(label)} is empty or named twice")
        if not 0 <= prior <= 1:
            raise ValueError(f"the prior of {name!r} is {quote(value)}, not between 0 and 1")
        given[name] = prior
    total = math.fsum(given.values())
    if abs(total - 1) > _SUM_TOLERANCE:
        raise ValueError(f"the priors add up to {total:g}, not 1")
    return _renamed_priors(given, respelled)


def _renamed_priors(priors: Mapping[str, float], rename: Callable[[str], str]) -> dict[str, float]:
    """Return priors under new names. Classes that get the same name share one prior."""
    by_class: dict[str, float] = {}
    for name, prior in priors.items():
        by_class[rename(name)] = min(by_class.get(rename(name), 0) + prior, 1.0)
    return by_class
