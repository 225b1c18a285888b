"""The whole config of a service, the checks across its sections, and what follows from it."""

from functools import cached_property
from typing import Any, Self

from pydantic import (
    Field,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
)

from stream_nb.errors import InputError, quote
from stream_nb.formats.decoder import Decoder, LabelShape, RecordFields
from stream_nb.formats.envelopes import TABLE_WAIT
from stream_nb.formats.output import OutputSettings
from stream_nb.formats.parser import Schemas
from stream_nb.join.clock import MAX_SLACK, slack_for
from stream_nb.join.partition import JoinSettings
from stream_nb.model.decisions import DecisionSettings
from stream_nb.model.settings import ModelSettings
from stream_nb.records.schema import Schema
from stream_nb.scoring.goal import GoalSettings

from .kafka import KafkaSettings
from .registry import RegistrySettings
from .sections import (
    HistorySettings,
    HttpSettings,
    LabelSettings,
    SnapshotSettings,
    Topic,
    TopicSettings,
    check_topic_name,
)

EVENTS_SUFFIX = ".events"


class Config(BaseSettings):
    """A service's whole config, validated. Each field is a section or a key of the TOML file."""

    model_config = SettingsConfigDict(
        env_prefix="STREAM_NB_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    name: Topic = Field(max_length=100)
    """The service's consumer group, the prefix of its topics, and its metrics' `model` label."""
    candidate_of: Topic | None = None
    """The live service whose model, histories and waiting events this one's first start copies."""
    cold_start: bool = False
    """Whether a candidate copies only the live service's renames and erasures, and starts empty."""
    features: dict[str, Any]
    """What the model learns from. Each has a kind, or is derived."""
    kafka: KafkaSettings = KafkaSettings()
    registry: RegistrySettings | None = None
    topics: TopicSettings = TopicSettings()
    record: RecordFields = RecordFields()
    model: ModelSettings = ModelSettings()
    decisions: DecisionSettings = DecisionSettings()
    goal: GoalSettings = GoalSettings()
    output: OutputSettings = OutputSettings()
    labels: LabelSettings | None = None
    history: HistorySettings = HistorySettings()
    snapshots: SnapshotSettings = SnapshotSettings()
    http: HttpSettings = Field(default_factory=HttpSettings)

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        """Let environment variables override the file's values, and read no other source."""
        return env_settings, init_settings

    @model_validator(mode="before")
    @classmethod
    def _tables_are_joined(cls, settings: dict[str, Any]) -> dict[str, Any]:
        """Give an envelope a [labels] section: only the join lets a table's row teach once."""
        record = settings.get("record")
        envelope = record.get("envelope") if isinstance(record, dict) else None
        labels = settings.get("labels") or {}
        if envelope and isinstance(labels, dict):
            return settings | {"labels": {"wait": TABLE_WAIT} | labels}
        return settings

    @field_validator("features")
    @classmethod
    def _is_a_schema(cls, features: dict[str, Any]) -> dict[str, Any]:
        """Check that [features] parses. Explain an unquoted dotted name, which TOML nests."""
        for name, spec in features.items():
            if isinstance(spec, dict) and spec and not spec.keys() & {"kind", "binarize", "derive"}:
                raise InputError(f'quote a dotted name: "{name}.{next(iter(spec))}"')
        Schema.parse(features)
        return features

    @field_validator("output")
    @classmethod
    def _routes_name_topics(cls, output: OutputSettings) -> OutputSettings:
        """Check that each route of [output] leads to a name that Kafka allows."""
        for topic in output.route_topics:
            check_topic_name(topic)
        return output

    @model_validator(mode="after")
    def _roles_do_not_overlap(self) -> Self:
        """Refuse a field or a topic with two roles, such as a label that is also a feature.

        The model would see the answer, or the service would read its own output.
        """
        for role in ("label", "weight"):
            field = getattr(self.record, role)
            if field in self.feature_schema.source_fields:
                raise InputError(f"{field!r} is the {role} field, so it cannot be a feature")
        if self.labels and len(self.label_shapes) < len(self.labels.sources):
            raise InputError("labels.sources names a topic twice")
        if self.labels and self.record.id in self.feature_schema.source_fields:
            raise InputError(
                f"{self.record.id!r} is the id that labels are joined by, so it cannot be a feature"
            )
        if self.http.events and self.events_topic in self.inputs:
            raise InputError(
                f"with http.events the service owns the topic {self.events_topic!r}, and reads it"
                " by itself. Take it out of the inputs, or if it is yours, choose another `name`"
            )
        topics = [*self.inputs, *self.own_topics]
        for topic in topics:
            if topics.count(topic) > 1:
                raise InputError(f"topic {topic!r} has two roles; inputs and outputs must differ")
        return self

    @model_validator(mode="after")
    def _constant_labels_are_classes(self) -> Self:
        """Refuse a label that [labels] gives by itself, if `model.classes` would reject it."""
        classes = self.allowed_labels
        for key, label in self.constant_labels:
            if classes and label not in classes:
                raise InputError(
                    f"{key} is {quote(label)}, which is not one of model.classes,"
                    f" {quote(list(classes))}"
                )
        return self

    @model_validator(mode="after")
    def _unknown_labels_are_no_classes(self) -> Self:
        """Refuse a label of `labels.unknown` that the config also takes for a class."""
        if self.labels:
            classes = [("labels.otherwise", self.labels.otherwise), ("goal.find", self.goal.find)]
            classes += [("model.classes", name) for name in self.model.classes or ()]
            for key, name in classes:
                if name in self.labels.unknown:
                    raise InputError(
                        f"{quote(name)} is in labels.unknown, so it is never learned; it cannot"
                        f" be in {key} too"
                    )
        return self

    @model_validator(mode="after")
    def _recall_can_be_measured(self) -> Self:
        """Refuse a held recall beside unknown outcomes, since it would flag ever more records."""
        if self.goal.recall is not None and self.labels and self.labels.unknown:
            raise InputError(
                "goal.recall cannot be held beside labels.unknown: once alerts are blocked, only"
                " the misses get labels, so it would flag ever more. Set goal.alerts instead"
            )
        return self

    @model_validator(mode="after")
    def _one_rule_decides(self) -> Self:
        """Refuse fixed decision rules beside a goal, which moves the threshold by itself."""
        fixed = [k for k in ("thresholds", "costs", "abstain_below") if getattr(self.decisions, k)]
        if self.goal.held and fixed:
            raise InputError(
                f"goal.{self.goal.held[0]} moves the threshold itself; remove decisions.{fixed[0]}"
            )
        return self

    @cached_property
    def feature_schema(self) -> Schema:
        """The [features] section, parsed."""
        return Schema.parse(self.features)

    @property
    def inputs(self) -> list[str]:
        """All the user's topics that are read: those of events, and those of late labels."""
        return sorted({*self.topics.inputs, *self.label_shapes})

    @property
    def label_shapes(self) -> dict[str, LabelShape]:
        """Where the records of each label topic hold their id and their label, by topic."""
        retracting = bool(self.labels and self.labels.correcting)
        return {
            source.topic: LabelShape(
                source.id or self.record.id,
                source.label or self.record.label,
                source.value,
                retracting,
            )
            for source in (self.labels.sources if self.labels else ())
        }

    @property
    def constant_labels(self) -> list[tuple[str, str]]:
        """Each label that [labels] gives by itself, after its key."""
        if not self.labels:
            return []
        given = [("labels.otherwise", self.labels.otherwise)]
        given += [("labels.sources.value", source.value) for source in self.labels.sources]
        return [(key, label) for key, label in given if label is not None]

    @property
    def allowed_labels(self) -> tuple[str, ...] | None:
        """The labels that a record may have, or None if it may have any."""
        unknown = self.labels.unknown if self.labels else ()
        return self.model.classes and (*self.model.classes, *unknown)

    def decoder(self, schemas: Schemas | None = None) -> Decoder:
        """Build the decoder of this config's records. `schemas` are those from the registry."""
        shapes = self.label_shapes if self.labels else None
        retracting = bool(self.labels and self.labels.correcting)
        return Decoder(
            self.feature_schema,
            self.record,
            shapes,
            self.allowed_labels,
            kept=self.output.keep,
            segments=self.goal.segments,
            retracting=retracting,
            schemas=schemas,
        )

    @property
    def slack_ms(self) -> int:
        """The gap between neighbouring records' times beyond which a clock is taken to be wrong."""
        return slack_for(round(self.labels.wait * 1000)) if self.labels else MAX_SLACK

    def join_settings(self, partitions: int, *, durable: bool) -> JoinSettings:
        """Convert [labels] to the join's settings. A `durable` join can be rebuilt from Kafka."""
        labels = self.labels
        assert labels
        return JoinSettings(
            topic=self.join_topic,
            partitions=partitions,
            wait_ms=round(labels.wait * 1000),
            otherwise=labels.otherwise,
            max_waiting=labels.max_waiting,
            directory=labels.directory,
            durable=durable,
            slack_ms=self.slack_ms,
            correcting=labels.correcting,
            unknown=labels.unknown,
        )

    @property
    def subscriptions(self) -> list[str]:
        """The topics that the workers' group shares out: the inputs, and its own that it reads."""
        join = [self.join_topic] if self.labels else []
        events = [self.events_topic] if self.http.events else []
        return [*self.inputs, *join, *events]

    @property
    def events_topic(self) -> str:
        return f"{self.name}{EVENTS_SUFFIX}"

    @property
    def answers_topic(self) -> str:
        return f"{self.name}.answers"

    @property
    def join_topic(self) -> str:
        return f"{self.name}.join"

    @property
    def waiting_topic(self) -> str:
        return f"{self.name}.waiting"

    @property
    def predictions_topic(self) -> str:
        return self.topics.predictions or f"{self.name}.predictions"

    @property
    def dead_letters_topic(self) -> str:
        return self.topics.dead_letters or f"{self.name}.dead-letters"

    @property
    def drift_topic(self) -> str:
        return self.topics.drift or f"{self.name}.drift"

    @property
    def log_topic(self) -> str:
        return f"{self.name}.learning-log"

    @property
    def snapshots_topic(self) -> str:
        return f"{self.name}.snapshots"

    @property
    def own_topics(self) -> list[str]:
        """Every topic that the service may write to. The join's are listed even without one."""
        return [
            self.predictions_topic,
            *self.output.route_topics,
            self.dead_letters_topic,
            self.drift_topic,
            self.log_topic,
            self.join_topic,
            self.waiting_topic,
            self.snapshots_topic,
            *([self.events_topic, self.answers_topic] if self.http.events else []),
        ]
