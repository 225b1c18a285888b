"""Reads CSV, TSV, JSON Lines and Parquet, plain or gzipped, a chunk at a time."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.files.chunks import MAX_LINE_BYTES, Chunk, JsonChunk, line_too_long
from stream_nb.files.csv_layout import CsvOptions
from stream_nb.files.csv_rows import read_csv
from stream_nb.files.parquet_rows import read_parquet

CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 4096

_NOT_READABLE = {
    rb"PK\x03\x04|\xd0\xcf\x11\xe0": 'a spreadsheet or a zip archive. Save it as "CSV UTF-8",'
    " or unpack it",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|\x1f\x8b": "compressed, and not with gzip alone."
    " Unpack it first",
    rb"\s*(?i:<!doctype|<html|<\?xml)": "HTML or XML. Export the data as CSV or JSON Lines",
    rb'\s*\[\s*(?:[{\[\]"]|$)': "a JSON array, not one object a line. Convert it with: jq -c '.[]'",
    rb'\s*\{\s*\n\s*"': "JSON spread over many lines, not one object a line. Convert it with:"
    " jq -c .",
}


@dataclass(frozen=True)
class RecordFile:
    """An open file. It can be read once."""

    names: list[str] | None  # the columns; None for JSON Lines
    notes: list[str]  # what the reader decided, for the user to see
    chunks: Iterator[Chunk]
    unit: str  # what a chunk's `lines` count, from 1: "line", or "row" in Parquet
    progress: Callable[[], float | None]  # the share that has been read, where that is known


@contextmanager
def open_records(
    source: str | Path, options: CsvOptions | None = None, *, chunk_bytes: int = CHUNK_BYTES
) -> Iterator[RecordFile]:
    """Open a path, or standard input for "-". The content tells the format.

    Opening and reading raise InputError, with the file's name in front.
    """
    name = "standard input" if source == "-" else str(source)
    notes: list[str] = []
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
            kind = _format(head.removeprefix(codecs.BOM_UTF8), name)
            if kind == "parquet":
                if zipped or not opened.seekable():  # its index is at the end
                    opened = stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(stream, opened)
                names, chunks = read_parquet(opened)
            elif kind == "json":
                names, chunks = None, _json_lines(stream, chunk_bytes)
            else:
                names, chunks = read_csv(stream, options or CsvOptions(), notes, chunk_bytes)
        unit = "row" if kind == "parquet" else "line"
        size = os.stat(source).st_size if source != "-" and kind != "parquet" else 0

        def progress() -> float | None:
            return opened.tell() / size if size and opened.seekable() else None

        yield RecordFile(names, notes, _blamed(chunks, name), unit, progress)


def _format(head: bytes, name: str) -> str:
    if head.startswith(b"PAR1\x15"):
        return "parquet"
    if not head:
        raise InputError("it is empty")
    for pattern, problem in _NOT_READABLE.items():
        if re.match(pattern, head):
            raise InputError(f"it is {problem}")
    if b"\0" in head[:4]:
        raise InputError("it is not UTF-8 text. Save it as UTF-8")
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


def _peek(stream: io.BufferedIOBase) -> tuple[bytes, io.BufferedReader]:
    """Enough of the start to tell the format, and a stream that still begins with it."""
    head = b""
    # A pipe may hand over a byte at a time, and a live one must not be waited on for long.
    while len(head) < _HEAD_BYTES and len(head.strip()) < 8 and (more := stream.read1(_HEAD_BYTES)):
        head += more
        if head.rstrip().endswith(b"}"):
            break
    return head, io.BufferedReader(_Rewound(head, stream))


class _Rewound(io.RawIOBase):
    def __init__(self, head: bytes, rest: io.BufferedIOBase) -> None:
        self._head = io.BytesIO(head)
        self._rest = rest

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._head.read(len(buffer)) or self._rest.read1(len(buffer))
        buffer[: len(data)] = data
        return len(data)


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
