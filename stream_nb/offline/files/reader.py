"""Opening a user's file of any format, plain or gzipped, to read it a chunk at a time."""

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
from stream_nb.records.wrappings import SPLIT_THE_LIST

CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 4096
_MIN_HEAD_BYTES = 8  # that are not blank; enough to tell the format
_ARRAY_CHUNK_RECORDS = 5000

_GZIP_MAGIC = b"\x1f\x8b"
# The formats that their first bytes tell: Parquet, zip (as in .xlsx and .ods) and .xls.
_BINARY = {b"PAR1\x15": "parquet", b"PK\x03\x04": "sheet", b"\xd0\xcf\x11\xe0": "sheet"}
_UNITS = {"parquet": "row", "sheet": "row", "array": "record"}

# How other kinds of file begin, and what to tell the user.
_NOT_READABLE = {
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed, and not with gzip alone."
    " Unpack it first",
    rb"\s*(?i:<!doctype|<html|<\?xml)": "HTML or XML. Export the data as CSV or JSON Lines",
    rb'\s*\{\s*\n\s*"': "JSON spread over many lines, not one object a line. Convert it with:"
    f" jq -c . FILE. {SPLIT_THE_LIST}",
    rb"(?:#.*\n)*[-+]?\d[\d.,]*(?:[ \t]+(?:\d+|qid):[-+.\deE]*)+[ \t]*(?:[#\r\n]|\d*\Z)": "in"
    " libsvm's format. Convert it to CSV, as with scikit-learn's load_svmlight_file",
    rb"__label__\S+ |.* __label__\w+\r?\n": "in fastText's format. Convert it with: jq -cR"
    """ 'capture("__label__(?<label>[^ ,]+)") + {text: gsub("__label__[^ ]+"; "")}' FILE""",
}


@dataclass(frozen=True)
class RecordFile:
    """An open file of records, which can be read once."""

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
    options = options or FileOptions()
    notes: list[str] = []
    types = NO_TYPES
    with ExitStack() as stack:
        with _translate_errors(name):
            opened: Any = (
                sys.stdin.buffer if source == "-" else stack.enter_context(open(source, "rb"))
            )
            head, stream = _peek(opened)
            zipped = head.startswith(_GZIP_MAGIC)
            if zipped:
                head, stream = _peek(stack.enter_context(gzip.GzipFile(fileobj=stream)))
            names: list[str] | None = None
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
                chunks = _json_lines(stream, chunk_bytes)
            elif kind == "array":
                chunks = _json_array(stream)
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

        def checked_chunks() -> Iterator[Chunk]:
            with _translate_errors(name):
                yield from chunks

        yield RecordFile(names, notes, checked_chunks(), unit, progress, types)


def _text_format(head: bytes, name: str) -> str:
    """Return "array", "arff", "json" or "csv", from a text file's first bytes and its name.

    A known format that cannot be read raises InputError, or it would be misread as CSV.
    """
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
    return "json" if named_json or re.match(rb'\s*(\{\s*(["}]|$)|"\{\\")', head) else "csv"


def _json_lines(stream: io.BufferedIOBase, size: int) -> Iterator[JsonChunk]:
    """Yield the lines that are not blank, with their numbers, as soon as they have arrived whole.

    It does not wait for `size` bytes, since the stream may be a live pipe.
    """
    line = 1
    pending = bytearray()
    arriving = iter(partial(stream.read1, size), b"")
    for data in chain(arriving, [b"\n"]):  # the last line may lack its end
        *whole, rest = data.split(b"\n")
        if len(pending) + len(whole[0] if whole else rest) > MAX_LINE_BYTES:
            raise InputError(f"{line_too_long(line)}. {SPLIT_THE_LIST}")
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
    """Yield the records of a file that is one JSON array, which is read into memory whole."""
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
    """Return a stream of the same text in UTF-8, so that every reader needs only that encoding."""

    def parts() -> Iterator[bytes]:
        try:
            yield from map(str.encode, codecs.iterdecode(_parts(stream), encoding))
        except UnicodeError as error:
            raise InputError(f"it is not {encoding} text ({error}). Check --encoding") from None

    return io.BufferedReader(_Joined(parts()))


def _peek(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    """Return the first bytes, which tell the format, and a stream that still begins with them.

    A pipe cannot be rewound.
    """
    head = b""
    # A pipe may hand over a byte at a time, and a live one must not be waited on for long.
    while len(head) < _HEAD_BYTES and len(head.strip()) < _MIN_HEAD_BYTES:
        more = stream.read1(_HEAD_BYTES)
        head += more
        if not more or head.rstrip().endswith(b"}"):
            break
    return head, io.BufferedReader(_Joined(chain([head], _parts(stream))))


def _parts(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Return a stream's bytes in the parts in which they arrive."""
    return iter(partial(stream.read1, CHUNK_BYTES), b"")


class _Joined(io.RawIOBase):
    """A readable stream over an iterator of byte strings."""

    def __init__(self, parts: Iterator[bytes]) -> None:
        self._parts = parts
        self._part = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fill the buffer from the current part or else the next, and return the bytes read."""
        if size := self._part.readinto(buffer):
            return size
        self._part = io.BytesIO(next(self._parts, b""))
        return self._part.readinto(buffer)


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    """Raise any failure to read a file as an InputError that begins with its name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{name}: the gzip data is cut short or damaged. Copy it again") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None
