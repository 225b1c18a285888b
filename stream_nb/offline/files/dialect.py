"""Splitting delimited text into columns, with Arrow's parser.

Arrow counts no lines, and lets a stray quote swallow the rows that follow it. So the quotes are
checked first, and each row's line is worked out afterwards.
"""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES
from stream_nb.offline.files.layout import Layout
from stream_nb.offline.files.text_table import Block, ragged, trimmed
from stream_nb.records.columns import Rejection


class Dialect(NamedTuple):
    """How a file separates and quotes its cells."""

    delimiter: str
    quote: str | None

    def whole_rows(self, text: str, first_line: int, *, more_follows: bool) -> tuple[str, str]:
        """Return the whole rows of some lines, and a last row whose quoted cell runs on past them.

        An open quote raises InputError, unless text that follows could still close it.
        """
        text = self._in_strict_form(text)
        quote = self.quote
        if not (quote and quote in text):
            return text, ""
        ends = re.escape(self.delimiter) + "\n"
        quoted_cell = f"(?<![^{ends}]){self._opened}{quote}(?=[{ends}])"
        plain = f"[^{quote}\n]*+"
        rows = re.compile(f"(?:{plain}(?:(?:{quoted_cell}|(?<=[^{ends}]){quote}){plain})*+\n)*+")
        match = rows.match(text)
        whole = match[0] if match else ""
        rest = text[len(whole) :]
        may_close = more_follows and len(rest) <= 2 * MAX_LINE_BYTES
        if rest and not (may_close and rows.fullmatch(f"{rest}{quote}\n")):
            line = first_line + whole.count("\n")
            raise InputError(
                f"the row on line {line} has a quote that does not close at the end of its cell."
                f" Close it there, and write a quote inside a quoted cell as {quote}{quote}"
            )
        return whole, rest

    def split(self, rows: str, first_line: int, layout: Layout) -> Block:
        """Split whole rows into the layout's columns, and reject those that do not fit it."""
        misfits: list[csv.InvalidRow] = []
        columns = self._parse(rows, len(layout.names), misfits)
        places = np.array([row.number - 2 for row in misfits], np.int64)  # among all the rows
        fitting = np.delete(np.arange(len(columns[0]) + len(misfits)), places)
        heights = np.ones(len(fitting) + len(misfits), np.int64)
        if self.quote and self.quote in rows and rows.count("\n") > len(heights):
            heights[fitting] += sum(pc.count_substring(cells, "\n").to_numpy() for cells in columns)
            heights[places] = [row.text.count("\n") + 1 for row in misfits]
        lines = first_line + np.cumsum(heights) - heights
        mended, rejected = self._mend(dict(zip(places.tolist(), misfits, strict=True)), layout)
        if mended:
            fitting = np.concatenate([fitting, list(mended)])
            order = np.argsort(fitting)
            fitting = fitting[order]
            pairs = zip(
                columns, self._parse("".join(mended.values()), len(columns), []), strict=True
            )
            columns = [pa.concat_arrays(pair).take(order) for pair in pairs]
        by_line = {lines.item(place): why for place, why in rejected.items()}
        return Block(lines[fitting], list(map(trimmed, columns)), by_line)

    @property
    def _opened(self) -> str:
        """The pattern of a quoted cell, without the quote that closes it."""
        return f"{self.quote}(?:[^{self.quote}]++|{self.quote}{self.quote})*+"

    def _in_strict_form(self, text: str) -> str:
        """Remove the spaces that pad a line or come before a quoted cell, as Arrow does not."""
        if self.quote == "'":
            text = text.replace("\\'", "''")  # as Weka and MySQL write one within a cell
        ends = re.escape(self.delimiter) + "\n"
        quoted = f"({self._opened}{self.quote}?)"
        if self.delimiter == " ":
            padding = f"(?<![^{ends}])(?:{quoted}| +)| +(?=\n)"
            return re.sub(padding, r"\1", text.replace("\t", " "))
        if self.quote and self.quote in text and re.search(f"[{ends}] +{self.quote}", f"\n{text}"):
            return re.sub(f"(?<![^{ends}]) *+{quoted}", r"\1", text)
        return text

    def _parse(self, rows: str, width: int, misfits: list[csv.InvalidRow]) -> list[pa.Array]:
        """Return the columns of the rows that have `width` cells. Add the others to `misfits`."""

        def set_aside(row: csv.InvalidRow) -> str:
            misfits.append(row)
            return "skip"

        data = f"\n{rows}".encode()  # or Arrow would drop a byte-order mark in the first cell
        names = list(map(str, range(width)))
        table = csv.read_csv(
            pa.BufferReader(data),
            # Only one thread can number the rows.
            csv.ReadOptions(column_names=names, use_threads=False, block_size=len(data) + 1),
            csv.ParseOptions(
                delimiter=self.delimiter,
                quote_char=self.quote or False,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=set_aside,
            ),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
        return [column.combine_chunks()[1:] for column in table.columns]

    def _mend(
        self, misfits: dict[int, csv.InvalidRow], layout: Layout
    ) -> tuple[dict[int, str], dict[int, Rejection]]:
        """Pad or cut rows to the table's width, and return them with the rejections of the others.

        Only empty cells are cut, and only unnamed columns padded. A blank row is neither.
        """
        width = len(layout.names)
        empty = {"", 2 * (self.quote or "")}
        mended = {}
        rejected = {}
        for place, row in misfits.items():
            spare = row.actual_columns - width
            kept, *cut = row.text.rsplit(self.delimiter, max(spare, 0))
            if row.actual_columns >= layout.width and empty.issuperset(map(str.strip, cut)):
                mended[place] = f"{kept}{self.delimiter * -spare}\n"
            elif not empty.issuperset(map(str.strip, row.text.split(self.delimiter))):
                rejected[place] = ragged(row.actual_columns, width)
        return mended, rejected
