"""ARFF, the format of Weka and MOA, to chunks of columns."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.errors import InputError, quote
from stream_nb.offline.files.cells import Cells
from stream_nb.offline.files.chunks import TableChunk, require_distinct
from stream_nb.offline.files.csv_rows import Dialect
from stream_nb.offline.files.layout import MAX_COLUMNS, Layout, Row
from stream_nb.offline.files.text import text_blocks
from stream_nb.offline.files.text_table import Block
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import FieldType

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+).*", re.IGNORECASE)
# As Weka splits a row: at commas and spaces, up to a comment.
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TYPES = {"{": FieldType("choice"), "date": FieldType("time")}
_NUMERIC = ("numeric", "real", "integer")
_CHUNK_CELLS = 4_000_000


class _Attribute(NamedTuple):
    name: str
    type: str  # "{" for a nominal one
    default: str  # where a sparse row leaves it out


def read_arff(
    stream: IO[bytes], chunk_bytes: int
) -> tuple[list[str], dict[str, FieldType], Iterator[TableChunk]]:
    """The columns' names, the types that the header declares, and the rows."""
    texts, line = text_blocks(stream, chunk_bytes), 0
    attributes: list[_Attribute] = []
    for text in texts:
        lines = text.split("\n")[:-1]
        for index, declaration in enumerate(map(str.strip, lines), 1):
            if declaration.lower().startswith("@data") and attributes:
                names = [attribute.name for attribute in attributes]
                require_distinct(names)
                if len(names) > MAX_COLUMNS:
                    raise InputError(f"it has more attributes than the limit, {MAX_COLUMNS:,}")
                types = {each.name: _TYPES[each.type] for each in attributes if each.type in _TYPES}
                data = chain(["\n".join([*lines[index:], ""])], texts)
                return names, types, _chunks(data, line + index + 1, attributes)
            if declaration and not declaration.lower().startswith(("%", "@relation")):
                attributes.append(_attribute(declaration, line + index))
        line += len(lines)
    raise InputError("it begins as ARFF, but has no @data line")


def _attribute(declaration: str, line: int) -> _Attribute:
    match = _ATTRIBUTE.fullmatch(declaration)
    if match and match[2].startswith("{"):
        return _Attribute(_unquoted(match[1]), "{", _unquoted(_TOKEN.findall(match[2])[1]))
    if match and (kind := match[2].lower()) in (*_NUMERIC, "string", "date"):
        return _Attribute(_unquoted(match[1]), kind, "0" if kind in _NUMERIC else "?")
    raise InputError(
        f"line {line}, {quote(declaration)}, is not an @attribute of type numeric, string, date"
        " or {nominal}"
    )


def _chunks(texts: Iterator[str], line: int, attributes: list[_Attribute]) -> Iterator[TableChunk]:
    names = [attribute.name for attribute in attributes]
    for text in _bounded(texts, _CHUNK_CELLS // len(names)):
        count = text.count("\n")
        columns = None
        if not any(mark in text for mark in "'\"%{"):
            # MOA ends each row with a comma.
            columns = Dialect(",").columns(text.replace(",\n", "\n"), len(names))
        if columns and all(pc.not_equal(column, "").false_count == 0 for column in columns):
            block = Block(np.arange(line, line + count), columns, {})
        else:
            block = _split(text, line, attributes)
        line += count
        if len(block.lines) or block.rejected:
            values = map(_column, attributes, block.columns)
            yield TableChunk(block.lines, dict(zip(names, values, strict=True)), block.rejected)


def _bounded(texts: Iterator[str], most_rows: int) -> Iterator[str]:
    """A short sparse row may stand for thousands of cells."""
    for text in texts:
        lines = io.StringIO(text).readlines()
        yield from ("".join(lines[at : at + most_rows]) for at in range(0, len(lines), most_rows))


def _split(text: str, first_line: int, attributes: list[_Attribute]) -> Block:
    rows, rejected = [], {}
    for line, row in enumerate(text.split("\n"), first_line):
        tokens = [token for token in _TOKEN.findall(row) if token[0] != "%"]
        if tokens[:1] == ["{"]:
            places, cells = tokens[1:-1:2], [attribute.default for attribute in attributes]
            known = all(p.isdecimal() and len(p) < 9 and int(p) < len(cells) for p in places)
            if not known or len(tokens) % 2 or tokens[-1] != "}":
                error = f"the row is not {{index value, ...}} with indices under {len(cells)}"
                rejected[line] = Rejection("ragged_row", error)
                continue
            for place, value in zip(places, tokens[2:-1:2], strict=True):
                cells[int(place)] = _unquoted(value)
            rows.append(Row(line, cells))
        elif tokens:
            rows.append(Row(line, list(map(_unquoted, tokens))))
    names = [attribute.name for attribute in attributes]
    block = Block.of(rows, Layout(names, len(names), None, first_line))
    return block._replace(rejected=dict(sorted((block.rejected | rejected).items())))


def _column(attribute: _Attribute, cells: pa.Array) -> Column:
    reader = Cells("any" if attribute.type in _NUMERIC else "text")
    return reader.column(pc.if_else(pc.equal(cells, "?"), "", cells))


def _unquoted(token: str) -> str:
    if len(token) < 2 or token[0] not in "'\"" or token[0] != token[-1]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1]).strip()
