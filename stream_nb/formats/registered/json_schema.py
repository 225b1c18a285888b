"""JSON behind a schema id. The schema gives the fields' types; producers validate against it."""

import json
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from stream_nb.formats.json_columns import JsonColumns
from stream_nb.formats.json_values import parse_value
from stream_nb.formats.parsed import Parsed, Wanted
from stream_nb.records.fields import FieldType

from .declared import Described, declared_types

_BASES: dict[str, Any] = {
    "number": "fraction",
    "integer": "integer",
    "string": "text",
    "boolean": "flag",
}
_MAX_HOPS = 20  # references may go round in a circle

_Node = tuple[Any, Any]  # a schema, and the document that it is part of
_columns = cache(JsonColumns)


class JsonSchemaReader:
    """Reads JSON messages of one registered schema, which only supplies the fields' types."""

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        self._documents = {name: json.loads(each) for name, each in references.items()}
        root = json.loads(text)
        self._types = declared_types((root, root), self._describe)

    def read(self, payloads: Sequence[bytes], wanted: Wanted) -> Parsed:
        """Parse values as plain JSON, and attach the types that the schema declares."""
        return _columns(wanted).read(payloads)._replace(types=[self._types] * len(payloads))

    def read_keys(self, payloads: Sequence[bytes]) -> list[Any]:
        """Parse each key into any JSON value, or a Rejection."""
        return list(map(parse_value, payloads))

    def _describe(self, node: _Node) -> Described[_Node]:
        """Return the type that a JSON Schema node declares, and its properties' nodes.

        Kafka Connect's annotations are kept, since its decimals and times need them to be read.
        """
        schema, document = self._resolve(*node)
        named = schema.get("type")
        kinds = [kind for kind in (named if type(named) is list else [named]) if kind != "null"]
        base: Any = _BASES.get(kinds[0], "other") if len(kinds) == 1 else "other"
        scale = None
        if "enum" in schema:
            base = "choice"
        elif base == "text" and schema.get("format") in ("date-time", "date"):
            base = "time"
        elif schema.get("connect.type") == "bytes":  # a decimal is declared a number even in Base64
            base = "bytes" if base == "text" else base
            scale = schema.get("connect.parameters", {}).get("scale")
        title = str(schema.get("title", ""))
        connect_name = title if "connect.type" in schema or title.startswith("io.debezium.") else ""
        has_default = schema.get("default") is not None
        own = FieldType(base, connect_name, None if scale is None else int(scale), has_default)
        return own, [(name, (s, document)) for name, s in schema.get("properties", {}).items()]

    def _resolve(self, schema: Any, document: Any) -> _Node:
        """Follow `$ref`s, and choices between null and one other type, to the actual schema.

        Return it with the document that holds it. The outermost default on the way applies.
        """
        outer: dict[str, Any] = {}
        for _ in range(_MAX_HOPS):
            if not isinstance(schema, dict):
                break
            choices = schema.get("oneOf") or schema.get("anyOf") or schema.get("allOf") or []
            choices = [c for c in choices if not (type(c) is dict and c.get("type") == "null")]
            if "$ref" in schema:
                name, _, pointer = schema["$ref"].partition("#")
                if name:
                    document = self._documents.get(name)
                inner = document
                for step in pointer.split("/")[1:]:
                    inner = inner.get(step) if isinstance(inner, dict) else None
            elif len(choices) == 1 and "properties" not in schema:
                inner = choices[0]
            else:
                return schema | outer, document
            if "default" in schema:
                outer.setdefault("default", schema["default"])
            schema = inner
        return outer, document
