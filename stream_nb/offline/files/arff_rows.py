"""Reading ARFF, the file format of Weka and MOA."""

import io
import re
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.errors import InputError, quote
from stream_nb.offline.files.cells import CellReader
from stream_nb.offline.files.chunks import TableChunk, require_distinct, text_blocks
from stream_nb.offline.files.layout import MAX_COLUMNS
from stream_nb.offline.files.text_table import Block, ragged
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import FieldType

_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(\{{.*\}}|\w+).*", re.IGNORECASE)
# As Weka splits a row: at commas and spaces, up to a comment.
_TOKEN = re.compile(rf"{_QUOTED}|%.*|[{{}}]|[^\s,{{}}%]+")
_QUOTE_COMMENT_OR_BRACE = re.compile("['\"%{]")
_SPARSE_INDEX = re.compile(r"\d{1,8}")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}
_TYPES = {"nominal": FieldType("choice"), "date": FieldType("time")}
_NUMERIC = ("numeric", "real", "integer")
_CHUNK_CELLS = 4_000_000


class _Attribute(NamedTuple):
    """A column, as an @attribute line declares it."""

    name: str
    type: str
    default: str  # where a sparse row leaves it out


def read_arff(
    stream: IO[bytes], chunk_bytes: int
) -> tuple[list[str], dict[str, FieldType], Iterator[TableChunk]]:
    """Return an ARFF file's column names, the types that its header declares, and its rows."""
    texts = text_blocks(stream, chunk_bytes)
    line = 0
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
    """Parse an @attribute line. A nominal one's default is the first of its values."""
    if match := _ATTRIBUTE.fullmatch(declaration):
        name = _unquoted(match[1])
        kind = match[2].lower()
        if kind.startswith("{"):
            return _Attribute(name, "nominal", _unquoted(_TOKEN.findall(match[2])[1]))
        if kind in (*_NUMERIC, "string", "date"):
            return _Attribute(name, kind, "0" if kind in _NUMERIC else "?")
    raise InputError(
        f"line {line}, {quote(declaration)}, is not an @attribute of type numeric, string, date"
        " or {nominal}"
    )


def _chunks(texts: Iterator[str], line: int, attributes: list[_Attribute]) -> Iterator[TableChunk]:
    """Yield the rows of the @data section, which begins on `line`, as chunks of typed columns."""
    names = [attribute.name for attribute in attributes]
    for text in _bounded(texts, _CHUNK_CELLS // len(names)):
        block = _split(text, line, attributes)
        line += text.count("\n")
        if len(block.lines) or block.rejected:
            values = map(_column, attributes, block.columns)
            yield TableChunk(block.lines, dict(zip(names, values, strict=True)), block.rejected)


def _bounded(texts: Iterator[str], max_rows: int) -> Iterator[str]:
    """Cut texts to `max_rows` lines each, since a short sparse row may fill thousands of cells."""
    for text in texts:
        lines = io.StringIO(text).readlines()
        yield from ("".join(lines[at : at + max_rows]) for at in range(0, len(lines), max_rows))


def _split(text: str, first_line: int, attributes: list[_Attribute]) -> Block:
    """Split dense and sparse rows into columns of text, and reject the malformed ones."""
    width = len(attributes)
    rows = {}
    rejected = {}
    for line, row in enumerate(text.split("\n"), first_line):
        cells = _plain_cells(row, width) or _tokenized_cells(row, attributes)
        if cells is None:
            error = f"the row is not {{index value, ...}} with indices under {width}"
            rejected[line] = Rejection("ragged_row", error)
        elif len(cells) >= width and not any(cells[width:]):
            rows[line] = cells[:width]
        elif any(cells):
            rejected[line] = ragged(len(cells), width)
    return Block.of(list(rows), list(rows.values()), width)._replace(rejected=rejected)


def _plain_cells(row: str, width: int) -> list[str] | None:
    """Return the cells of a row that is just `width` values between commas, or else None.

    Most rows are, and splitting them is much quicker than finding their tokens.
    """
    if _QUOTE_COMMENT_OR_BRACE.search(row):
        return None
    cells = row.removesuffix(",").split(",")  # MOA ends each row with a comma
    return cells if len(cells) == width and all(map(str.strip, cells)) else None


def _tokenized_cells(row: str, attributes: list[_Attribute]) -> list[str] | None:
    """Return a row's cells as Weka reads them, or None for a malformed sparse row.

    A sparse row is `{index value, ...}`, and the cells that it leaves out take their defaults.
    """
    tokens = [token for token in _TOKEN.findall(row) if not token.startswith("%")]
    if tokens[:1] != ["{"]:
        return list(map(_unquoted, tokens))
    if len(tokens) % 2 or tokens[-1] != "}":
        return None
    cells = [attribute.default for attribute in attributes]
    for index, value in zip(tokens[1:-1:2], tokens[2:-1:2], strict=True):
        if not _SPARSE_INDEX.fullmatch(index) or int(index) >= len(cells):
            return None
        cells[int(index)] = _unquoted(value)
    return cells


def _column(attribute: _Attribute, cells: pa.Array) -> Column:
    """Convert a column's text by its declared type. ARFF writes a missing value as "?"."""
    reader = CellReader("any" if attribute.type in _NUMERIC else "text")
    return reader.column(pc.if_else(pc.equal(cells, "?"), "", cells))


def _unquoted(token: str) -> str:
    """Return a token without its quotes, and with its backslash escapes undone."""
    if len(token) < 2 or token[0] not in "'\"" or token[0] != token[-1]:
        return token
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), token[1:-1]).strip()
