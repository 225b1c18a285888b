"""Which features a model reads, and of what kind."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, get_args

from stream_nb.errors import InputError, quote
from stream_nb.records.derivations import Derivation

Kind = Literal["gaussian", "categorical", "multinomial", "bernoulli"]
MAX_FEATURES = 10_000
# What follows a text's name in the names of the features that the model makes of its words.
WORD_PAIRS = " (word pairs)"
LETTERS = " (letters)"

_RUN_LENGTHS = range(2, 9)


@dataclass(frozen=True)
class Feature:
    """One input of the model: a field that is read as some kind, or a derived value."""

    name: str
    kind: Kind
    binarize: float = 0.0  # for a bernoulli feature, the threshold above which a number is true
    derivation: Derivation | None = None
    word_pairs: bool = False  # for a text, whether each two neighbouring words count too
    letters: int = 0  # for a text, the length of the runs of letters that count too, or 0

    @classmethod
    def parse(cls, name: str, spec: object) -> Self:
        """Read `"gaussian"` or `{"kind": "bernoulli", "binarize": 1.0}` or `{"derive": "hour"}`."""
        if isinstance(spec, Mapping) and "derive" in spec:
            derivation = Derivation.parse(name, spec)
            return cls(name, derivation.kind, derivation=derivation)
        options: dict[str, Any] = dict(spec) if isinstance(spec, Mapping) else {"kind": spec}
        kind = options.pop("kind", None)
        if kind not in get_args(Kind):
            kinds = ", ".join(get_args(Kind))
            raise InputError(f"feature {name!r} has the kind {quote(kind)}; use one of: {kinds}")
        binarize = options.pop("binarize", 0.0) if kind == "bernoulli" else 0.0
        word_pairs = options.pop("word_pairs", False) if kind == "multinomial" else False
        letters = options.pop("letters", 0) if kind == "multinomial" else 0
        if options:
            raise InputError(f"{kind} feature {name!r} takes no option {next(iter(options))!r}")
        if not isinstance(binarize, int | float) or not math.isfinite(binarize):
            raise InputError(f"binarize of feature {name!r} must be a finite number")
        if not isinstance(word_pairs, bool):
            raise InputError(f"word_pairs of feature {name!r} must be true or false")
        if type(letters) is not int or letters not in (0, *_RUN_LENGTHS):
            raise InputError(
                f"letters of feature {name!r} is {quote(letters)}; give the length of a run,"
                f" from {_RUN_LENGTHS[0]} to {_RUN_LENGTHS[-1]}, such as 4"
            )
        return cls(name, kind, float(binarize), word_pairs=word_pairs, letters=letters)

    @property
    def pieces(self) -> list["Feature"]:
        """The texts that the model makes of this one's words: their pairs, then their runs."""
        wanted = {WORD_PAIRS: self.word_pairs, LETTERS: self.letters}
        return [Feature(self.name + suffix, self.kind) for suffix in wanted if wanted[suffix]]

    @property
    def spec(self) -> str | dict[str, Any]:
        """The feature as a config writes it, which is the form that `parse` reads."""
        if self.derivation:
            return self.derivation.spec
        known = {"binarize": self.binarize, "word_pairs": self.word_pairs, "letters": self.letters}
        options = {option: value for option, value in known.items() if value}
        return {"kind": self.kind, **options} if options else self.kind


@dataclass(frozen=True)
class Schema:
    """A model's features, sorted by name so that results do not depend on a config's order."""

    features: tuple[Feature, ...]

    @classmethod
    def parse(cls, specs: Mapping[str, object]) -> Self:
        """Read a config's [features] table. Raise InputError if it is empty, too long or wrong."""
        if not isinstance(specs, Mapping) or not specs:
            raise InputError('name at least one feature and its kind, such as amount = "gaussian"')
        if len(specs) > MAX_FEATURES:
            raise InputError(f"{len(specs):,} features are more than the limit, {MAX_FEATURES:,}")
        for name in specs:
            if not isinstance(name, str) or not name:
                raise InputError(f"a feature's name must be non-empty text, not {quote(name)}")
        schema = cls(tuple(Feature.parse(name, specs[name]) for name in sorted(specs)))
        for piece in schema.expanded.features[len(specs) :]:
            if piece.name in specs:
                raise InputError(f"the model needs the name {piece.name!r}; rename that feature")
        return schema

    @cached_property
    def has_pieces(self) -> bool:
        """True if any text also counts its word pairs or its runs of letters."""
        return any(feature.pieces for feature in self.text)

    @cached_property
    def expanded(self) -> "Schema":
        """The features that the model counts: these, then the pieces of each text's words."""
        plain = (replace(feature, word_pairs=False, letters=0) for feature in self.features)
        pieces = (piece for feature in self.text for piece in feature.pieces)
        return Schema((*plain, *pieces))

    @cached_property
    def specs(self) -> dict[str, Any]:
        """The features as a config writes them, which is the form that `parse` reads."""
        return {feature.name: feature.spec for feature in self.features}

    @cached_property
    def numeric(self) -> tuple[Feature, ...]:
        """The gaussian features, in the order of a batch's `numbers`."""
        return self._of("gaussian")

    @cached_property
    def categorical(self) -> tuple[Feature, ...]:
        """Features with one term a row. A bernoulli feature is one with two fixed terms."""
        return self._of("categorical", "bernoulli")

    @cached_property
    def text(self) -> tuple[Feature, ...]:
        """The multinomial features, in the order of a batch's `bags`."""
        return self._of("multinomial")

    @cached_property
    def discrete(self) -> tuple[Feature, ...]:
        """Features that have a vocabulary."""
        return self.categorical + self.text

    @cached_property
    def derives(self) -> bool:
        """True if any feature is derived, and not read straight from a field."""
        return any(feature.derivation for feature in self.features)

    @cached_property
    def of_history(self) -> dict[str, Derivation]:
        """The features that are derived from a key's history, by name."""
        return {f.name: f.derivation for f in self.features if f.derivation and f.derivation.by}

    @cached_property
    def source_fields(self) -> list[str]:
        """The fields that the features read, other than the time."""
        fields = [feature.name for feature in self.features if not feature.derivation]
        for derivation in self.of_history.values():
            fields += filter(None, (*derivation.key_fields, derivation.value_field))
        return list(dict.fromkeys([*fields, *self.time_fields]))

    @cached_property
    def time_fields(self) -> list[str]:
        """The fields that derived features read as times, such as an appointment's date."""
        derivations = filter(None, (feature.derivation for feature in self.features))
        return list(dict.fromkeys(field for each in derivations for field in each.time_fields))

    @cached_property
    def needs_time(self) -> bool:
        """True if any derived feature depends on when records happened."""
        return any(
            feature.derivation and feature.derivation.needs_time for feature in self.features
        )

    @cached_property
    def term_names(self) -> list[str]:
        """The names of a score's additive parts: the prior, then features in the model's order."""
        names = (feature.name for feature in self.numeric + self.discrete)
        return ["prior", *("prior (feature)" if name == "prior" else name for name in names)]

    def require_same_kinds(self, stored: "Schema") -> None:
        """Raise InputError if a feature is defined otherwise than in the stored model.

        Features may come and go, but statistics of one kind mean nothing to another.
        """
        before = {feature.name: feature for feature in stored.features}
        for feature in self.features:
            old = before.get(feature.name, feature)
            if old != feature:
                raise InputError(
                    f"feature {feature.name!r} was learned as {old.spec} and is now"
                    f" {feature.spec}. Change it back, or start a new model under another `name`."
                )

    def _of(self, *kinds: Kind) -> tuple[Feature, ...]:
        """Return the features of these kinds, in order."""
        return tuple(feature for feature in self.features if feature.kind in kinds)
