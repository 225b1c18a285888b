"""What every file format yields: consecutive rows, each with its place in the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from stream_nb.errors import InputError
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.values import json_number

MAX_LINE_BYTES = 16 << 20
NAME_THE_ENCODING = "Save the file as UTF-8, or give its --encoding, such as cp1252 or utf-16"


@dataclass(frozen=True)
class JsonChunk:
    """Lines as they stand in the file, for the service's decoder to judge."""

    lines: Indices
    messages: list[bytes]


@dataclass(frozen=True)
class TableChunk:
    """Named columns: a float array (NaN where missing), or a list of JSON values."""

    lines: Indices
    columns: Mapping[str, Column]
    rejected: Mapping[int, Rejection] = field(default_factory=dict)  # by line; not in `columns`

    def objects(self) -> list[dict[str, Any]]:
        """The rows as JSON objects, which mean to the model just what the columns mean."""
        columns = [
            list(map(json_number, column.tolist())) if isinstance(column, np.ndarray) else column
            for column in self.columns.values()
        ]
        return [dict(zip(self.columns, row, strict=True)) for row in zip(*columns, strict=True)]


Chunk = JsonChunk | TableChunk


def line_too_long(line: int) -> InputError:
    return InputError(f"line {line} is longer than the limit, {MAX_LINE_BYTES >> 20} MiB")


def require_distinct(names: Sequence[str]) -> None:
    first: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if first.setdefault(name, position) != position:
            raise InputError(
                f"columns {first[name]} and {position} are both named {name!r}; rename one"
            )
