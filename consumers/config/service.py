"""The service's config: a TOML file, overridden by STREAM_NB_<SECTION>__<KEY>."""

import os
import re
import tomllib
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    NoDecode,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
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
from stream_nb.records.derivations import DEFAULT_MAX_KEYS
from stream_nb.records.schema import Schema
from stream_nb.records.times import parse_duration
from stream_nb.records.values import as_name
from stream_nb.scoring.goal import GoalSettings

from .kafka import KafkaSettings
from .moments import parse_moment
from .registry import RegistrySettings
from .secrets import reveal
from .topic_names import check_topic_name

MAX_CONFIG_BYTES = 2**20

Topic = Annotated[str, AfterValidator(check_topic_name)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


class TopicSettings(_Section):
    inputs: Annotated[list[Topic], NoDecode] = []
    start: str | date = "earliest"
    skip_lost_input: bool = False
    predictions: Topic | None = None
    dead_letters: Topic | None = None
    drift: Topic | None = None

    @field_validator("inputs", mode="before")
    @classmethod
    def _as_list(cls, inputs: object) -> object:
        # From the environment, as `a,b` or as `["a", "b"]`.
        if isinstance(inputs, str):
            return [name.strip(' "') for name in inputs.strip("[]").split(",")]
        return inputs

    @field_validator("start")
    @classmethod
    def _is_a_start(cls, start: str | date) -> str | date:
        if start not in ("earliest", "latest"):
            try:
                parse_moment(start, now=0)
            except InputError as error:
                raise InputError(f'{error}, nor "earliest" or "latest"') from None
        return start


def _class_name(value: object) -> str:
    if (name := as_name(value)) is None:
        raise InputError("a label cannot be empty")
    return name


ClassName = Annotated[str, BeforeValidator(_class_name)]


class LabelSource(_Section):
    topic: Topic
    id: str | None = Field(default=None, min_length=1)
    label: str | None = Field(default=None, min_length=1)
    value: ClassName | None = None

    @model_validator(mode="after")
    def _one_label(self) -> Self:
        if self.label and self.value:
            raise InputError("give `label` (a field) or `value` (a constant), not both")
        return self


class LabelSettings(_Section):
    wait: Seconds = Field(gt=0)
    otherwise: ClassName | None = None
    on_conflict: Literal["first", "latest"] = "first"
    sources: list[LabelSource] = []
    max_waiting: int = Field(default=20_000_000, ge=1)
    directory: Path | None = None

    @property
    def correcting(self) -> bool:
        return self.on_conflict == "latest"


class SnapshotSettings(_Section):
    every: Seconds = "5m"  # type: ignore[assignment]
    every_records: int = Field(default=500_000, ge=1)
    keep: int = Field(default=3, ge=2)
    keep_hourly: int = Field(default=24, ge=0)


class HistorySettings(_Section):
    max_keys: int = Field(default=DEFAULT_MAX_KEYS, ge=1, le=2**30)


class HttpSettings(_Section):
    # The image sets this variable. Unlike STREAM_NB_HTTP__LISTEN, it yields to a config.
    listen: str = Field(
        default_factory=lambda: os.environ.get("STREAM_NB_DEFAULT_LISTEN") or "127.0.0.1:9464"
    )
    predict: bool = False
    token_file: FilePath | None = None

    @model_validator(mode="after")
    def _token_guards_something(self) -> Self:
        if self.token_file and not self.predict:
            raise InputError("token_file guards only POST /predict, which needs predict = true")
        return self

    @property
    def bearer_token(self) -> str | None:
        token = reveal(None, self.token_file)
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("http.token_file must hold one line of ASCII, without spaces")
        return token

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        host, _, port = listen.rpartition(":")
        if not host or not port.isdecimal() or int(port) > 65535:
            raise InputError(f'{listen!r} is not HOST:PORT, such as "127.0.0.1:9464"')
        return listen

    @property
    def address(self) -> tuple[str, int]:
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)


class Config(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="STREAM_NB_", env_nested_delimiter="__", extra="forbid", frozen=True
    )

    name: Topic = Field(max_length=100)
    features: dict[str, Any]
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
        for name, spec in features.items():
            if isinstance(spec, dict) and spec and not spec.keys() & {"kind", "binarize", "derive"}:
                raise InputError(f'quote a dotted name: "{name}.{next(iter(spec))}"')
        Schema.parse(features)
        return features

    @field_validator("output")
    @classmethod
    def _routes_name_topics(cls, output: OutputSettings) -> OutputSettings:
        for topic in output.route_topics:
            check_topic_name(topic)
        return output

    @model_validator(mode="after")
    def _roles_do_not_overlap(self) -> Self:
        for role in ("label", "weight"):
            if (field := getattr(self.record, role)) in self.feature_schema.source_fields:
                raise InputError(f"{field!r} is the {role} field, so it cannot be a feature")
        if self.labels and len(self.label_shapes) < len(self.labels.sources):
            raise InputError("labels.sources names a topic twice")
        if self.labels and self.record.id in self.feature_schema.source_fields:
            raise InputError(
                f"{self.record.id!r} is the id that labels are joined by, so it cannot be a feature"
            )
        topics = [*self.inputs, *self.own_topics]
        for topic in topics:
            if topics.count(topic) > 1:
                raise InputError(f"topic {topic!r} has two roles; inputs and outputs must differ")
        return self

    @model_validator(mode="after")
    def _constant_labels_are_classes(self) -> Self:
        if self.labels and (classes := self.model.classes):
            values = [("sources.value", source.value) for source in self.labels.sources]
            for key, label in [("otherwise", self.labels.otherwise), *values]:
                if label is not None and label not in classes:
                    raise InputError(
                        f"labels.{key} is {quote(label)}, which is not one of model.classes,"
                        f" {quote(list(classes))}"
                    )
        return self

    @model_validator(mode="after")
    def _one_rule_decides(self) -> Self:
        fixed = [k for k in ("thresholds", "costs", "abstain_below") if getattr(self.decisions, k)]
        if self.goal.held and fixed:
            raise InputError(
                f"goal.{self.goal.held[0]} moves the threshold itself; remove decisions.{fixed[0]}"
            )
        return self

    @cached_property
    def feature_schema(self) -> Schema:
        return Schema.parse(self.features)

    @property
    def inputs(self) -> list[str]:
        return sorted({*self.topics.inputs, *self.label_shapes})

    @property
    def label_shapes(self) -> dict[str, LabelShape]:
        """By topic."""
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

    def decoder(self, schemas: Schemas | None = None) -> Decoder:
        shapes = self.label_shapes if self.labels else None
        retracting = bool(self.labels and self.labels.correcting)
        return Decoder(
            self.feature_schema,
            self.record,
            shapes,
            self.model.classes,
            kept=self.output.keep,
            retracting=retracting,
            schemas=schemas,
        )

    @property
    def slack_ms(self) -> int:
        """How far apart neighbouring records' times may be before they are doubted."""
        return slack_for(round(self.labels.wait * 1000)) if self.labels else MAX_SLACK

    def join_settings(self, partitions: int, *, durable: bool) -> JoinSettings:
        labels = self.labels
        assert labels
        rules = round(labels.wait * 1000), labels.otherwise, labels.max_waiting, labels.directory
        return JoinSettings(
            self.join_topic, partitions, *rules, durable, self.slack_ms, labels.correcting
        )

    @property
    def subscriptions(self) -> list[str]:
        return [*self.inputs, self.join_topic] if self.labels else self.inputs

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
        return [
            self.predictions_topic,
            *self.output.route_topics,
            self.dead_letters_topic,
            self.drift_topic,
            self.log_topic,
            self.join_topic,
            self.waiting_topic,
            self.snapshots_topic,
        ]


def load_config(path: Path) -> Config:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_CONFIG_BYTES + 1)
        if len(data) > MAX_CONFIG_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_CONFIG_BYTES:,} bytes for a config")
        settings = tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from None
    except (tomllib.TOMLDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from None
    return make_config(settings, str(path))


def make_config(settings: dict[str, Any], origin: str) -> Config:
    # BaseSettings would take these as its own switches, such as _env_file.
    if private := [key for key in settings if key.startswith("_")]:
        raise InputError(f"{origin}: {private[0]}: unknown key")
    try:
        return Config(**settings)
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe_invalid(error)}") from None
    except SettingsError as error:
        raise InputError(f"a STREAM_NB_ environment variable is not valid: {error}") from None


def kafka_settings(config: Config | None, bootstrap: str | None) -> KafkaSettings:
    """For commands that need no config: without one, the environment still counts."""
    settings = (config or _of_environment()).kafka
    if bootstrap is None:
        return settings
    try:
        return KafkaSettings(**{**dict(settings), "bootstrap_servers": bootstrap})
    except ValidationError:
        raise InputError(f"--bootstrap must be HOST:PORT, not {quote(bootstrap)}") from None


def registry_settings(config: Config | None, url: str | None) -> RegistrySettings | None:
    """As `kafka_settings`. The credentials for `url` come from the config or the environment."""
    settings = (config or _of_environment(url)).registry
    if url is None:
        return settings
    try:
        return RegistrySettings(**{**dict(settings or {}), "url": url})
    except ValidationError as error:
        raise InputError(f"--registry: {_describe_invalid(error)}") from None


def _of_environment(registry_url: str | None = None) -> Config:
    blank: dict[str, Any] = {"name": "none", "features": {"none": "gaussian"}}
    if registry_url:  # or its credentials would lack one
        blank["registry"] = {"url": registry_url}
    return make_config(blank, "--registry" if registry_url else "the environment")


def _describe_invalid(error: ValidationError) -> str:
    """Each fault with its key, and without the value, which may be a secret."""
    return "; ".join(map(_describe_fault, error.errors()))


def _describe_fault(fault: ErrorDetails) -> str:
    known = {"extra_forbidden": "unknown key", "missing": "this key is required"}
    message = known.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    key = ".".join(map(str, fault["loc"]))
    return f"{key}: {message}" if key else message
