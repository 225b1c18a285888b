"""What a prediction takes along from its record, and where it goes: a config's [output] section."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationInfo, field_validator
from pydantic_settings import NoDecode

from stream_nb.records.by_class import ByClass
from stream_nb.records.messages import MessageHeaders

# Schema Registry's. A prediction has its record's key, but a value of its own.
KEY_SCHEMA, _VALUE_SCHEMA = "__key_schema_id", "__value_schema_id"

_Name = Annotated[str, Field(min_length=1)]


class OutputSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    keep: Annotated[list[_Name], NoDecode] = []
    headers: Annotated[list[_Name] | StrictBool, NoDecode] = False
    top_classes: int | None = Field(default=None, ge=1)
    routes: ByClass[str] = {}  # a topic for each

    @field_validator("keep", "headers", mode="before")
    @classmethod
    def _from_text(cls, given: object, info: ValidationInfo) -> object:
        # From the environment, as `a,b` or as `["a", "b"]`.
        if not isinstance(given, str):
            return given
        if info.field_name == "headers" and given in ("true", "false"):
            return given == "true"
        return [name.strip(' "') for name in given.strip("[]").split(",") if name.strip()]

    @field_validator("headers")
    @classmethod
    def _not_the_values_schema(cls, headers: list[str] | bool) -> list[str] | bool:
        if isinstance(headers, list) and _VALUE_SCHEMA in headers:
            raise ValueError(
                f"{_VALUE_SCHEMA} describes the record, and a prediction is plain JSON"
            )
        return headers

    @property
    def route_topics(self) -> list[str]:
        return sorted(set(self.routes.values()))

    def carried(self, headers: MessageHeaders | None) -> MessageHeaders:
        """Those of a record's headers that its prediction gets, in order and with any repeats."""
        if self.headers is True:
            return [each for each in headers or () if each[0] != _VALUE_SCHEMA]
        names = (*(self.headers or ()), KEY_SCHEMA)
        return [each for each in headers or () if each[0] in names]
