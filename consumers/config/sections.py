"""The config's sections that only the service reads: topics, labels, snapshots, history, HTTP."""

import os
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    FilePath,
    field_validator,
    model_validator,
)
from pydantic_settings import (
    NoDecode,
)

from stream_nb.errors import InputError, quote
from stream_nb.records.derivations import DEFAULT_MAX_KEYS
from stream_nb.records.times import parse_duration
from stream_nb.records.values import as_name

from .moments import parse_moment
from .secrets import reveal

_MAX_PORT = 65535


def check_topic_name(name: str) -> str:
    """Return the name if Kafka allows it for a topic or a group, and otherwise raise."""
    if name in (".", "..") or not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise InputError(f"{quote(name)} is not a Kafka name: use letters, digits, '.', '_', '-'")
    return name


Topic = Annotated[str, AfterValidator(check_topic_name)]
Seconds = Annotated[float, BeforeValidator(parse_duration)]


class _Section(BaseModel):
    """The base of a config section, which is immutable and refuses unknown keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, validate_default=True)


class TopicSettings(_Section):
    """The [topics] section: what to read, from where, and other names for the outputs."""

    inputs: Annotated[list[Topic], NoDecode] = []
    """The topics to read, which must exist. Required to serve."""
    start: str | date = "earliest"
    """Where a topic is first read from: "earliest", "latest", a time or an age."""
    skip_lost_input: bool = False
    """Go on when input has expired unread. By default a worker stops."""
    predictions: Topic | None = None
    """The predictions' topic; by default `<name>.predictions`."""
    dead_letters: Topic | None = None
    """The bad records' topic; by default `<name>.dead-letters`."""
    drift: Topic | None = None
    """The drift alarms' topic; by default `<name>.drift`."""

    @field_validator("inputs", mode="before")
    @classmethod
    def _split_inputs(cls, inputs: object) -> object:
        """Split a list that came from the environment as text: `a,b` or `["a", "b"]`."""
        if isinstance(inputs, str):
            return [name.strip(' "') for name in inputs.strip("[]").split(",")]
        return inputs

    @field_validator("start")
    @classmethod
    def _is_a_start(cls, start: str | date) -> str | date:
        """Require "earliest", "latest", a time or an age, so that a slip fails at loading."""
        if start not in ("earliest", "latest"):
            try:
                parse_moment(start, now=0)
            except InputError as error:
                raise InputError(f'{error}, nor "earliest" or "latest"') from None
        return start


def _class_name(value: object) -> str:
    """Spell a label from the config as a record's label would be, and refuse an empty one."""
    name = as_name(value)
    if name is None:
        raise InputError("a label cannot be empty")
    return name


ClassName = Annotated[str, BeforeValidator(_class_name)]


class LabelSource(_Section):
    """One of [[labels.sources]]: a topic of late labels, and where its records hold them."""

    topic: Topic
    """A topic that holds only labels. It need not be in `topics.inputs`."""
    id: str | None = Field(default=None, min_length=1)
    """The field with the event's id; by default `record.id`, or else the message key."""
    label: str | None = Field(default=None, min_length=1)
    """The field with the label; by default `record.label`."""
    value: ClassName | None = None
    """One label for every message of the topic, in place of `label`."""

    @model_validator(mode="after")
    def _one_label(self) -> Self:
        """Refuse a source that takes its label both from a field and from a constant."""
        if self.label and self.value:
            raise InputError("give `label` (a field) or `value` (a constant), not both")
        return self


class LabelSettings(_Section):
    """The [labels] section: how late labels are joined to the events that wait for them."""

    wait: Seconds = Field(gt=0)
    """How long an event waits for its label. Required, except under an envelope (30 days)."""
    otherwise: ClassName | None = None
    """The label of an event that has none after `wait`."""
    unknown: tuple[ClassName, ...] = ()
    """Labels that say that the truth will never be known, so nothing is learned or scored."""
    on_conflict: Literal["first", "latest"] = "first"
    """Which of an id's labels stands: the "first" or the "latest"."""
    sources: list[LabelSource] = []
    max_waiting: int = Field(default=20_000_000, ge=1)
    """The most ids that the join holds, shared evenly among its partitions."""
    directory: Path | None = None
    """Where waiting events are kept on disk; by default the temporary folder."""

    @property
    def correcting(self) -> bool:
        """Tell whether a later label for an id replaces the earlier one."""
        return self.on_conflict == "latest"


class SnapshotSettings(_Section):
    """The [snapshots] section: how often the model is saved, and how many copies are kept."""

    every: Seconds = "5m"  # type: ignore[assignment]
    """The longest time between snapshots, while records come."""
    every_records: int = Field(default=500_000, ge=1)
    """The most labels between snapshots, which bounds the time that a start takes."""
    keep: int = Field(default=3, ge=2)
    """How many of the newest snapshots are kept; at least 2."""
    keep_hourly: int = Field(default=24, ge=0)
    """For how many hours with traffic each hour's first snapshot, and any replaced model, stays."""


class HistorySettings(_Section):
    """The [history] section: how many keys the derived features remember."""

    max_keys: int = Field(default=DEFAULT_MAX_KEYS, ge=1, le=2**30)
    """The most keys with a history, over all derived features."""


class HttpSettings(_Section):
    """The [http] section: where a worker listens, and which POST routes it answers."""

    # The image sets this variable. Unlike STREAM_NB_HTTP__LISTEN, it yields to a config.
    listen: str = Field(
        default_factory=lambda: os.environ.get("STREAM_NB_DEFAULT_LISTEN") or "127.0.0.1:9464"
    )
    """HOST:PORT; by default $STREAM_NB_DEFAULT_LISTEN, or "127.0.0.1:9464". Port 0 picks one."""
    predict: bool = False
    """Answer POST /predict, which predicts a record and forgets it."""
    events: bool = False
    """Answer POST /events, which counts each record as input and returns its prediction."""
    token_file: FilePath | None = None
    """A file with the bearer token that both POST routes require. It is read at start-up."""

    @model_validator(mode="after")
    def _token_guards_something(self) -> Self:
        """Refuse a token without a POST route, lest the user think the other routes guarded."""
        if self.token_file and not (self.predict or self.events):
            raise InputError(
                "token_file guards only POST /predict and POST /events; set predict = true or"
                " events = true"
            )
        return self

    @property
    def bearer_token(self) -> str | None:
        """Read the token that the POST routes require, if any, and check that it fits a header."""
        token = reveal(None, self.token_file)
        if token and not re.fullmatch(r"[!-~]+", token):
            raise InputError("http.token_file must hold one line of ASCII, without spaces")
        return token

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        """Require HOST:PORT with a valid port, so that a slip fails at loading."""
        host, _, port = listen.rpartition(":")
        if not host or not port.isdecimal() or int(port) > _MAX_PORT:
            raise InputError(f'{listen!r} is not HOST:PORT, such as "127.0.0.1:9464"')
        return listen

    @property
    def address(self) -> tuple[str, int]:
        """The host and the port to bind, without the brackets of an IPv6 address."""
        host, _, port = self.listen.rpartition(":")
        return host.strip("[]"), int(port)
