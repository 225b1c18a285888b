"""Avro messages to the objects that their JSON equivalents would give."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from uuid import UUID

import fastavro
import msgspec
import numpy as np
from fastavro.schema import SchemaParseException, UnknownType

from stream_nb.formats import logical
from stream_nb.formats.parsed import MAX_RECORD_BYTES, Parsed, Wanted, as_parsed, too_large
from stream_nb.records.batch import Indices
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import Rejection
from stream_nb.records.fields import FieldType

from . import avro_kernel as kernel
from .declared import Described, declared_types

_OUT_BYTES = 4 * MAX_RECORD_BYTES
_ARRAY = b"\xdd"  # in MessagePack, before a count of four bytes
_DECIMAL = "decimal of any scale"  # a logical type that fastavro does not know, so does not check
_MAX_EXTENSION_CODES = 128  # MessagePack's limit
_UUID_BYTES = 16
# For each type: its kind in the kernel, its bytes if those are fixed, and its base for `init`.
_TYPES: dict[str, tuple[int, int, Any]] = {
    "null": (kernel.NULL, 0, "other"),
    "boolean": (kernel.BOOLEAN, 1, "flag"),
    "int": (kernel.LONG, 0, "integer"),
    "long": (kernel.LONG, 0, "integer"),
    "float": (kernel.FLOAT, 4, "fraction"),
    "double": (kernel.DOUBLE, 8, "fraction"),
    "string": (kernel.STRING, 0, "text"),
    "bytes": (kernel.BYTES, 0, "bytes"),
    "fixed": (kernel.FIXED, 0, "bytes"),
    "enum": (kernel.ENUM, 0, "choice"),
    "union": (kernel.UNION, 0, "other"),
    "record": (kernel.RECORD, 0, "other"),
    "error": (kernel.RECORD, 0, "other"),
    "array": (kernel.ARRAY, 0, "other"),
    "map": (kernel.MAP, 0, "other"),
}
_PER_SECOND = {"millis": 10**3, "micros": 10**6, "nanos": 10**9}
_TIMES: dict[str, Callable[[int], str]] = {"date": logical.date_text} | {
    f"{name}-{unit}": partial(convert, per_second=per_second)
    for unit, per_second in _PER_SECOND.items()
    for name, convert in (
        ("time", logical.time_of_day_text),
        ("timestamp", logical.timestamp_text),
        ("local-timestamp", partial(logical.timestamp_text, zoned=False)),
    )
}


def _invalid(problem: str) -> Rejection:
    """Return the rejection of a message that does not fit its Avro schema."""
    return Rejection("invalid_avro", f"the record does not fit its Avro schema: {problem}")


_FAULTS = {
    kernel.CUT_SHORT: _invalid("it ends too soon, or a length is wrong"),
    kernel.BAD_INDEX: _invalid("a union, an enum or a boolean is out of range"),
    kernel.TRAILING: _invalid("bytes are left over"),
    kernel.TOO_MANY: Rejection("too_large", "the record has far more values than bytes"),
    kernel.TOO_DEEP: Rejection("too_large", f"the record is nested over {kernel.MAX_DEPTH} deep"),
    kernel.FULL: Rejection("too_large", f"with its field names it is over {_OUT_BYTES:,} bytes"),
}


class AvroReader:
    """Reads the Avro messages of one registered schema.

    A kernel rewrites them as MessagePack, which msgspec then decodes far faster than an Avro
    library would decode the originals.
    """

    def __init__(self, text: str, references: Mapping[str, str]) -> None:
        """Compile the schema for the kernel. Raise ValueError if it is not valid Avro."""
        self._named: dict[str, Any] = {}
        try:
            for each in (*references.values(), text):
                # Registries accept a default of the wrong type, and no message depends on it.
                root = fastavro.parse_schema(
                    json.loads(each, object_hook=_hide_decimal),
                    self._named,
                    _ignore_default_error=True,
                )
        except UnknownType as error:
            raise ValueError(f"neither it nor a reference defines the type {error}") from None
        except SchemaParseException as error:
            raise ValueError(error) from None
        self._converters: dict[tuple[Any, ...], Callable[[memoryview], Any]] = {}
        self._program = self._compile(root)
        self._types = declared_types({"type": root}, self._describe)
        converters = list(self._converters.values())
        self._unpack = msgspec.msgpack.Decoder(ext_hook=lambda code, data: converters[code](data))

    def read(self, payloads: Sequence[bytes], wanted: Wanted) -> Parsed:
        """Decode messages' values. Avro cannot skip cheaply, so every field is decoded."""
        return as_parsed(self._values(payloads), self._types)

    def read_keys(self, payloads: Sequence[bytes]) -> list[Any]:
        """Decode each key into its JSON equivalent, or a Rejection."""
        return self._values(payloads)

    def _values(self, payloads: Sequence[bytes]) -> list[Any]:
        """Decode each payload into its JSON equivalent or a Rejection, a bufferful at a time."""
        blobs = Blobs.of(payloads)
        ends = np.empty(len(payloads), np.int64)
        out = np.empty(_OUT_BYTES, np.uint8)
        stack = np.empty((kernel.MAX_DEPTH, kernel.STACK_COLUMNS), np.int64)
        values: list[Any] = []
        while len(values) < len(payloads):
            done = kernel.transcode(self._program, blobs[len(values) :].spans, out, ends, stack)
            values += self._unpacked(out.data, ends[:done])
        for index in np.flatnonzero(blobs.sizes > MAX_RECORD_BYTES).tolist():
            values[index] = too_large(blobs.sizes.item(index))
        return values

    def _unpacked(self, packed: memoryview, ends: Indices) -> list[Any]:
        """Decode the kernel's MessagePack into a value or a Rejection for each message.

        `ends` has where each message ends, or its negative fault code. One call decodes them all as
        an array, which is fastest. If any is bad, each is decoded alone to find out which.
        """
        unpack = self._unpack.decode
        with suppress(OverflowError, ValueError):
            if ends.min() >= 0:
                return list(unpack(_ARRAY + len(ends).to_bytes(4) + packed[: ends[-1]]))
        values = []
        start = 0
        for end in ends.tolist():
            try:
                values.append(_FAULTS[end] if end < 0 else unpack(packed[start:end]))
            except OverflowError:
                values.append(_invalid("a date or a time is not in the years 1 to 9999"))
            except ValueError:
                values.append(_invalid("a string is not UTF-8"))
            start = max(start, end)
        return values

    def _resolve(self, schema: Any) -> dict[str, Any]:
        """Return a schema as a dict with a "type", whether it was that, a union or a name."""
        if isinstance(schema, list):
            return {"type": "union", "branches": schema}
        return schema if isinstance(schema, dict) else self._named.get(schema, {"type": schema})

    def _compile(self, root: Any) -> kernel.Program:
        """Flatten a schema into the tables of nodes and members that the kernel walks."""
        nodes: list[tuple[int, int, int, int]] = []
        members: list[tuple[int, int, int]] = []
        names = bytearray()
        schemas = [self._resolve(root)]  # one for each node; it grows as members are found
        numbers: dict[str, int] = {}  # of named types, which may contain themselves
        for schema in schemas:
            kind, size, _ = _TYPES[schema["type"]]
            own = _members(schema)
            count = int(schema["size"]) if kind == kernel.FIXED else size or len(own)
            nodes.append((kind, len(members), count, self._extension_code(schema, kind)))
            for name, member in own:
                node = len(schemas)
                resolved = self._resolve(member)
                if resolved["type"] in ("record", "error", "enum"):
                    node = numbers.setdefault(resolved["name"], node)
                if node == len(schemas):
                    schemas.append(resolved)
                start = len(names)
                names += msgspec.msgpack.encode(name)
                members.append((node, start, len(names)))
        if len(self._converters) > _MAX_EXTENSION_CODES:
            raise ValueError("its decimals have over 100 different scales")
        return kernel.Program(
            nodes=np.array(nodes, np.int64),
            members=np.array(members, np.int64).reshape(-1, 3),
            names=np.frombuffer(names, np.uint8),
        )

    def _extension_code(self, schema: dict[str, Any], kind: int) -> int:
        """Register the converter that a type's values need, and return its number, or PLAIN.

        The kernel writes times, decimals, UUIDs and bytes as MessagePack extensions with this code,
        and msgspec calls the converter to make JSON values of them.
        """
        name = schema.get("logicalType")
        scale = schema.get("scale") or 0
        convert: Callable[[memoryview], Any]
        if kind == kernel.LONG and name in _TIMES:
            convert = partial(_time, _TIMES[name])
        elif kind not in (kernel.BYTES, kernel.FIXED):
            return kernel.PLAIN
        elif name == _DECIMAL:
            convert = partial(logical.decimal_number, scale=scale)
        elif name == "uuid" and schema.get("size") == _UUID_BYTES:
            convert = _uuid
        else:
            name = None
            convert = logical.base64_text
        self._converters.setdefault((name, scale), convert)
        return list(self._converters).index((name, scale))

    def _describe(self, field: dict[str, Any]) -> Described[dict[str, Any]]:
        """Return the type of an Avro field as it is decoded, and the fields nested in it.

        A union of null and one other type counts as that type.
        """
        schema = self._resolve(field["type"])
        branches = map(self._resolve, schema.get("branches", ()))
        not_null = [branch for branch in branches if branch["type"] != "null"]
        if len(not_null) == 1:
            schema = not_null[0]
        _, _, base = _TYPES[schema["type"]]
        connect_name = schema.get("connect.name", "")
        # These two are converted here. Without Connect's name, they are not converted again.
        if base == "bytes" and schema.get("logicalType") == _DECIMAL:
            base = "fraction" if schema["scale"] > 0 else "integer"
            connect_name = ""
        elif base == "integer" and schema.get("logicalType") in _TIMES:
            base = "time"
            connect_name = ""
        own = FieldType(base, str(connect_name), has_default=field.get("default") is not None)
        return own, [(inner["name"], inner) for inner in schema.get("fields", ())]


def _hide_decimal(schema: dict[str, Any]) -> dict[str, Any]:
    """Rename a decimal's logical type, so that fastavro does not check its scale.

    fastavro refuses a scale that is negative or over the precision, and Connect writes both.
    """
    if schema.get("logicalType") == "decimal":
        return schema | {"logicalType": _DECIMAL, "scale": int(schema.get("scale") or 0)}
    return schema


def _members(schema: dict[str, Any]) -> list[tuple[str, Any]]:
    """List a type's fields, symbols, branches or items, each as a name (or "") and a schema."""
    match schema["type"]:
        case "record" | "error":
            return [(field["name"], field["type"]) for field in schema["fields"]]
        case "enum":
            return [(symbol, "null") for symbol in schema["symbols"]]
        case "union":
            return [("", branch) for branch in schema["branches"]]
        case "array":
            return [("", schema["items"])]
        case "map":
            return [("", schema["values"])]
    return []


def _time(as_text: Callable[[int], str], data: memoryview) -> str:
    """Convert the big-endian count that the kernel wrote for a date or a time into text."""
    return as_text(int.from_bytes(data, signed=True))


def _uuid(data: memoryview) -> str:
    """Write a UUID's 16 bytes in the usual form with hyphens."""
    return str(UUID(bytes=bytes(data)))
