"""A registered schema, and the reader that it gives."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np

from stream_nb.errors import InputError, missing_extra, quote
from stream_nb.formats.parser import SchemaReader
from stream_nb.formats.registered.singles import rewrite_as_written

# For each format: the extra that reads it, and a package of that.
_EXTRAS = {"AVRO": ("avro", "fastavro"), "PROTOBUF": ("protobuf", "grpc_tools")}


class SchemaText(NamedTuple):
    """A schema as the registry gave it, with the schemas that it refers to."""

    format: str  # as the registry names it
    text: str
    # All that it refers to, however indirectly, by name. Each follows those that it needs.
    references: Mapping[str, str]


class UnreadableSchemaError(InputError):
    """A registered schema that cannot be compiled. Its messages are not to blame for that."""


def make_reader(schema: SchemaText) -> SchemaReader:
    """Compile a registered schema into the reader of its format.

    Each format is imported only here, since its libraries are optional extras.
    """
    extra, package = _EXTRAS.get(schema.format, ("", "json"))
    if not find_spec(package):
        raise missing_extra(f"reading {extra.title()}", extra)
    try:
        if schema.format == "AVRO":
            from .avro import AvroReader

            return AvroReader(schema.text, schema.references)
        if schema.format == "PROTOBUF":
            from .protobuf import ProtobufReader

            return ProtobufReader(schema.text, schema.references)
        if schema.format == "JSON":
            from .json_schema import JsonSchemaReader

            return JsonSchemaReader(schema.text, schema.references)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise UnreadableSchemaError(f"is not valid {schema.format}: {str(error)[:500]}") from None
    raise UnreadableSchemaError(f"has the unknown type {quote(schema.format)}")


def load_format_kernels() -> None:
    """Compile or load the binary formats' kernels now, so that no message waits for that."""
    rewrite_as_written(np.zeros(1))
    if find_spec("fastavro"):
        make_reader(SchemaText("AVRO", '"null"', {})).read_keys([b""])
