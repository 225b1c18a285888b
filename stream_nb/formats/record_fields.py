"""Where records, and the messages of label topics, keep what is not a feature."""

from typing import Annotated, NamedTuple

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from stream_nb.formats.envelopes import Envelope
from stream_nb.records.time_formats import check_time_format


class RecordFields(BaseModel):
    """Where a record keeps its id, label, weight and time: the config's [record] section."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str = Field(default="id", min_length=1)
    """The field with the record's id. Where it is missing, the message key is the id."""
    label: str = Field(default="label", min_length=1)
    """The field with the label."""
    weight: str | None = Field(default=None, min_length=1)
    """A field that weighs the record in learning. Where it is missing, the weight is 1."""
    time: str | None = Field(default=None, min_length=1)
    """The field with the record's time; by default the Kafka timestamp counts."""
    time_format: Annotated[str, AfterValidator(check_time_format)] | None = None
    """How times are written: a strptime format, "seconds", "milliseconds" or "spreadsheet"."""
    envelope: Envelope | None = None
    """The envelope around each row: "debezium" or "connect"."""

    @property
    def names(self) -> list[str]:
        """The names of those of the four fields that are set."""
        return [name for name in (self.id, self.label, self.weight, self.time) if name]


class LabelShape(NamedTuple):
    """The fields in which a label topic's messages keep their id and their label."""

    id: str
    label: str
    value: str | None  # a constant, in place of the label field
    retracting: bool = False  # whether a tombstone takes back the label of the id in its key
