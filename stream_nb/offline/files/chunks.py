"""What the readers of all file formats share: the chunks that they yield, and reading text."""

import io
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO, Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.values import json_number

MAX_LINE_BYTES = 16 << 20
NAME_THE_ENCODING = "Save the file as UTF-8, or give its --encoding, such as cp1252 or utf-16"
# A NUL byte, or a byte that was not UTF-8, as "surrogateescape" decodes it.
_BAD_CHARACTER = re.compile("[\0\udc80-\udcff]")


@dataclass(frozen=True)
class JsonChunk:
    """Consecutive JSON records with their line numbers, unparsed, as if they came from Kafka."""

    lines: Indices
    messages: list[bytes]


@dataclass(frozen=True)
class TableChunk:
    """Consecutive rows of a table with their line numbers, as named columns.

    A column is a float array with NaN where a value is missing, or a sequence of JSON values.
    """

    lines: Indices
    columns: Mapping[str, Column]
    rejected: Mapping[int, Rejection] = field(default_factory=dict)  # by line; not in `columns`

    def objects(self) -> list[dict[str, Any]]:
        """Return the rows as JSON objects, which mean to the model just what the columns mean."""
        columns = [
            list(map(json_number, column.tolist())) if isinstance(column, np.ndarray) else column
            for column in self.columns.values()
        ]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]


Chunk = JsonChunk | TableChunk


def text_blocks(stream: IO[bytes], size: int) -> Iterator[str]:
    """Yield UTF-8 text in pieces of whole lines, of at least `size` characters until the last.

    Any style of line end becomes a line feed. A bad byte raises InputError, which names its line.
    """
    # Bad bytes are carried along until their line is known.
    file = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape")
    line = 1
    while text := file.read(size):
        rest = file.readline(MAX_LINE_BYTES + 1)
        if len(text.rpartition("\n")[2]) + len(rest.rstrip("\n")) > MAX_LINE_BYTES:
            raise line_too_long(line + text.count("\n"))
        text += rest
        needs_search = "\0" in text or not text.isascii()  # far quicker than the search
        bad = _BAD_CHARACTER.search(text) if needs_search else None
        if bad:
            line += text.count("\n", 0, bad.start())
            if bad[0] == "\0":
                remedy = "Remove it, or give the file's --encoding, such as utf-16"
                raise InputError(f"line {line} has a NUL byte. {remedy}")
            raise InputError(f"line {line} is not UTF-8 text. {NAME_THE_ENCODING}")
        line += text.count("\n")
        yield text if text.endswith("\n") else text + "\n"


def line_too_long(line: int) -> InputError:
    """Return the error for a line that is over the limit."""
    return InputError(f"line {line} is longer than the limit, {MAX_LINE_BYTES >> 20} MiB")


def require_distinct(names: Sequence[str]) -> None:
    """Raise InputError if two columns share a name, since one would hide the other."""
    first: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if first.setdefault(name, position) != position:
            raise InputError(
                f"columns {first[name]} and {position} are both named {name!r}; rename one"
            )
