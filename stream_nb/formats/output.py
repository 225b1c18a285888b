"""What a prediction takes along from its record, and where it goes: a config's [output] section."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from stream_nb.records.by_class import ByClass
from stream_nb.records.messages import MessageHeaders

# Schema Registry's headers. A prediction has its record's key, but a value of its own.
KEY_SCHEMA = "__key_schema_id"
_VALUE_SCHEMA = "__value_schema_id"

_Name = Annotated[str, Field(min_length=1)]


class OutputSettings(BaseModel):
    """The config's [output] section: what a prediction holds, and which topic it goes to."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    keep: Annotated[list[_Name], NoDecode] = []
    """Fields of the record that its prediction carries, under `fields`."""
    headers: Annotated[list[_Name] | StrictBool, NoDecode] = False
    """Headers of the record that its prediction carries; `true` is all."""
    top_classes: int | None = Field(default=None, ge=1)
    """How many of the likeliest classes `probabilities` lists; by default all."""
    routes: ByClass[str] = {}
    """A topic for a class's predictions, such as `{ fraud = "payments.review" }`."""

    @field_validator("keep", "headers", mode="before")
    @classmethod
    def _from_text(cls, given: object, info: ValidationInfo) -> object:
        """Read a list of names from an environment variable, written as `a,b` or `["a", "b"]`."""
        if not isinstance(given, str):
            return given
        if info.field_name == "headers" and given in ("true", "false"):
            return given == "true"
        return [name.strip(' "') for name in given.strip("[]").split(",") if name.strip()]

    @field_validator("headers")
    @classmethod
    def _not_the_values_schema(cls, headers: list[str] | bool) -> list[str] | bool:
        """Refuse to copy the value's schema id, by which consumers would misread a prediction."""
        if isinstance(headers, list) and _VALUE_SCHEMA in headers:
            raise ValueError(
                f"{_VALUE_SCHEMA} describes the record, and a prediction is plain JSON"
            )
        return headers

    @property
    def route_topics(self) -> list[str]:
        """The topics that any class is routed to, each once."""
        return sorted(set(self.routes.values()))

    def carried(self, headers: MessageHeaders | None) -> MessageHeaders:
        """Return the headers that a prediction copies from its record, in order and with repeats.

        It always gets the key's schema id, since it has the same key, and never the value's.
        """
        if self.headers is True:
            return [each for each in headers or () if each[0] != _VALUE_SCHEMA]
        names = (*(self.headers or ()), KEY_SCHEMA)
        return [each for each in headers or () if each[0] in names]
