"""What the log keeps of a config: enough to tell another service's, and to build its model."""

from typing import Any, Self

import msgspec

from stream_nb.errors import InputError, quote
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.records.derivations import DEFAULT_MAX_KEYS
from stream_nb.records.edits import Edits
from stream_nb.records.schema import Schema

from ..config.service import Config


class StoredConfig(msgspec.Struct, frozen=True, omit_defaults=True):
    """The parts of a config that name a service's inputs and shape its model."""

    inputs: list[str]
    features: dict[str, Any]
    model: dict[str, Any]
    max_keys: int = DEFAULT_MAX_KEYS
    goal: HeldGoal | None = None

    @classmethod
    def of(cls, config: Config) -> Self:
        settings = config.model.model_dump(mode="json", exclude_defaults=True)
        features = config.feature_schema.specs
        return cls(
            config.inputs, features, settings, config.history.max_keys, config.goal.held_goal
        )

    def renamed(self, edits: Edits) -> Self:
        """Return the config with every class under its present name."""
        if not edits.aliases:
            return self
        settings = ModelSettings.model_validate(self.model).renamed(edits.current)
        return msgspec.structs.replace(
            self,
            features=edits.renamed_features(self.features),
            model=settings.model_dump(mode="json", exclude_defaults=True),
            goal=self.goal and self.goal.renamed(edits.current),
        )

    def is_related(self, other: "StoredConfig") -> bool:
        """Return whether they share an input or a feature, and so pass for one service."""
        return not (
            set(self.inputs).isdisjoint(other.inputs)
            and self.features.keys().isdisjoint(other.features)
        )

    def require_related(self, stored: "StoredConfig | None", name: str) -> None:
        """Refuse this config if the name's stored one is another service's."""
        if stored and not self.is_related(stored):
            raise InputError(
                f"the name {name!r} belongs to a service that reads {quote(stored.inputs)} with"
                f" the features {quote(list(stored.features))}, and this config shares none of"
                " them. Choose another `name`, or take this one over with an empty model:"
                " `stream-nb serve --replace-config`."
            )

    def builds_same_model(self, other: "StoredConfig") -> bool:
        """Return whether they differ in nothing but their inputs."""
        return msgspec.structs.replace(self, inputs=other.inputs) == other

    def misfit_with(self, learned: Model) -> str | None:
        """Return why `build` would refuse that model, or None if it fits."""
        mode = self.model.get("mode")
        if mode not in (None, learned.mode):
            return f"the model was learned in {learned.mode} mode, and the config has {mode}"
        features = {feature.name: feature for feature in Schema.parse(self.features).features}
        for old in learned.schema.features:
            own = features.get(old.name, old)
            if own != old:
                return (
                    f"feature {old.name!r} was learned as {old.spec}, and the config has {own.spec}"
                )
        return None

    def build(self, learned: Model | None = None) -> Model:
        """Return a model with these features, settings and goal, which knows all of `learned`."""
        schema = Schema.parse(self.features)
        settings = ModelSettings.model_validate(self.model)
        model = learned.reconfigured(schema, settings) if learned else Model(schema, settings)
        if model.history:
            model.history.limit(self.max_keys)
        model.hold(self.goal)
        return model
