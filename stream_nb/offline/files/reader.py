"""Reads CSV, JSON, Parquet, ARFF and spreadsheets, plain or gzipped, a chunk at a time."""

import codecs
import gzip
import io
import json
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.offline.files.arff_rows import read_arff
from stream_nb.offline.files.chunks import (
    MAX_LINE_BYTES,
    NAME_THE_ENCODING,
    Chunk,
    JsonChunk,
    line_too_long,
)
from stream_nb.offline.files.csv_rows import read_csv
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.sheet_rows import read_sheet
from stream_nb.records.fields import NO_TYPES, FieldTypes

CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 4096
_ARRAY_CHUNK_RECORDS = 5000

_BINARY = {b"PAR1\x15": "parquet", b"PK\x03\x04": "sheet", b"\xd0\xcf\x11\xe0": "sheet"}
_UNITS = {"parquet": "row", "sheet": "row", "array": "record"}

_NOT_READABLE = {
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed, and not with gzip alone."
    " Unpack it first",
    rb"\s*(?i:<!doctype|<html|<\?xml)": "HTML or XML. Export the data as CSV or JSON Lines",
    rb'\s*\{\s*\n\s*"': "JSON spread over many lines, not one object a line. Convert it with:"
    " jq -c .",
}


@dataclass(frozen=True)
class RecordFile:
    """An open file. It can be read once."""

    names: list[str] | None  # the columns; None for JSON
    notes: list[str]  # what the reader decided, for the user to see; chunks may add to it
    chunks: Iterator[Chunk]
    unit: str  # what a chunk's `lines` count, from 1: "line", "row" or "record"
    progress: Callable[[], float | None]  # the share that has been read, where that is known
    types: FieldTypes  # those that the file declares


@contextmanager
def open_records(
    source: str | Path, options: FileOptions | None = None, *, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[RecordFile]:
    """Open a path, or standard input for "-". The content tells the format.

    Opening and reading raise InputError, with the file's name in front.
    """
    name = "standard input" if source == "-" else str(source)
    options, notes, types = options or FileOptions(), list[str](), NO_TYPES
    with ExitStack() as stack:
        with _blaming(name):
            opened: Any = (
                sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
            )
            head, stream = _peek(opened)
            zipped = head.startswith(b"\x1f\x8b")
            if zipped:
                head, stream = _peek(stack.enter_context(gzip.GzipFile(fileobj=stream)))
            names: list[str] | None
            chunks: Iterator[Chunk]
            kind = next((kind for magic, kind in _BINARY.items() if head.startswith(magic)), None)
            if options.encoding and not kind:
                head, stream = _peek(_as_utf8(stream, options.encoding))
            kind = kind or _text_format(head.removeprefix(codecs.BOM_UTF8), name)
            if kind == "parquet":
                from stream_nb.offline.files.parquet_rows import read_parquet  # slow to import

                if zipped or not opened.seekable():  # its index is at the end
                    opened = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(stream, opened)
                names, chunks = read_parquet(opened)
            elif kind == "json":
                names, chunks = None, _json_lines(stream, chunk_bytes)
            elif kind == "array":
                names, chunks = None, _json_array(stream)
            elif kind == "sheet":
                names, chunks = read_sheet(stream, options, notes)
            elif kind == "arff":
                names, types, chunks = read_arff(stream, chunk_bytes)
            else:
                names, chunks = read_csv(stream, options, notes, chunk_bytes)
        unit = _UNITS.get(kind, "line")
        size = os.stat(source).st_size if source != "-" and unit == "line" else 0

        def progress() -> float | None:
            return opened.tell() / size if size and opened.seekable() else None

        yield RecordFile(names, notes, _blamed(chunks, name), unit, progress, types)


def _text_format(head: bytes, name: str) -> str:
    if not head:
        raise InputError("it is empty")
    for pattern, problem in _NOT_READABLE.items():
        if re.match(pattern, head):
            raise InputError(f"it is {problem}")
    if b"\0" in head[:4]:
        raise InputError(f"it is not UTF-8 text. {NAME_THE_ENCODING}")
    if re.match(rb'\s*\[\s*(?:[{\[\]"]|$)', head):
        return "array"
    # ARFF's opening comments may fill the head.
    if re.match(rb"(?i)(?:\s*%.*\n)*\s*@relation\s|(?:\s*%.*\n){2,}\s*(?:%.*)?$", head):
        return "arff"
    named_json = re.search(r"\.(json|jsonl|ndjson)(\.gz)?$", name.lower())
    return "json" if named_json or re.match(rb'\s*\{\s*(["}]|$)', head) else "csv"


def _json_lines(stream: io.BufferedIOBase, size: int) -> Iterator[JsonChunk]:
    """Yields whatever whole lines have arrived, without waiting for more."""
    line = 1
    pending = bytearray()
    while (data := stream.read1(size)) or pending:
        *whole, rest = (data or b"\n").split(b"\n")
        if len(pending) + len(whole[0] if whole else rest) > MAX_LINE_BYTES:
            raise line_too_long(line)
        if whole:
            whole[0] = bytes(pending) + whole[0]
            pending.clear()
        pending += rest
        texts = [text.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r") for text in whole]
        kept = [index for index, text in enumerate(texts) if text and not text.isspace()]
        if kept:
            yield JsonChunk(np.array(kept) + line, [texts[index] for index in kept])
        line += len(whole)


def _json_array(stream: IO[bytes]) -> Iterator[JsonChunk]:
    try:
        records = json.loads(stream.read().decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"it is not UTF-8 text. {NAME_THE_ENCODING}") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"it begins as a JSON array, but is not one: {error}") from None
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    for start in range(0, len(records), _ARRAY_CHUNK_RECORDS):
        part = records[start : start + _ARRAY_CHUNK_RECORDS]
        messages = [encode(record).encode(errors="backslashreplace") for record in part]
        yield JsonChunk(np.arange(len(part)) + start + 1, messages)


def _as_utf8(stream: io.BufferedIOBase, encoding: str) -> io.BufferedReader:
    def parts() -> Iterator[bytes]:
        try:
            yield from map(str.encode, codecs.iterdecode(_parts(stream), encoding))
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text ({error}). Check --encoding") from None

    return io.BufferedReader(_Joined(parts()))


def _peek(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    """Enough of the start to tell the format, and a stream that still begins with it."""
    head = b""
    # A pipe may hand over a byte at a time, and a live one must not be waited on for long.
    while len(head) < _HEAD_BYTES and len(head.strip()) < 8 and (more := stream.read1(_HEAD_BYTES)):
        head += more
        if head.rstrip().endswith(b"}"):
            break
    return head, io.BufferedReader(_Joined(chain([head], _parts(stream))))


def _parts(stream: io.BufferedIOBase) -> Iterator[bytes]:
    return iter(partial(stream.read1, CHUNK_BYTES), b"")


class _Joined(io.RawIOBase):
    """Parts as one stream."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self._part = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if size := self._part.readinto(buffer):
            return size
        self._part = io.BytesIO(next(self._parts, b""))
        return self._part.readinto(buffer)


@contextmanager
def _blaming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name}: the gzip data is cut short or damaged. Copy it again") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _blamed(chunks: Iterator[Chunk], name: str) -> Iterator[Chunk]:
    with _blaming(name):
        yield from chunks
