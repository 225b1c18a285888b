"""Delimited text to blocks of cells. Arrow splits regular blocks, and Python's `csv` the others."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES, TableChunk
from stream_nb.offline.files.layout import LAYOUT_ROWS, Layout, Row, find_layout
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.text import text_blocks
from stream_nb.offline.files.text_table import SAMPLE_BYTES, Block, read_table

# A tie goes to the earlier one: commas also stand in numbers and in prose.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", " ": "spaces"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_QUOTED_CELL = re.compile(r'(?<![^,;|\s])"(?:[^"]++|"")*+"(?=[,;|\s])')
# What str.strip removes, so that both parsers trim alike.
_PADDING = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool = True

    def rows(self, text: str, first_line: int, more: bool) -> tuple[list[Row], str]:
        """Those that are not blank; and the text of the last, if `more` must finish it."""
        lines = io.StringIO(text).readlines()
        reader = csv.reader(
            (line.expandtabs(1).strip() + "\n" for line in lines)
            if self.delimiter == " "
            else lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        rows, done = [], 0
        try:
            for cells in reader:
                rows.append(Row(first_line + done, list(map(str.strip, cells))))
                done = reader.line_num
        except csv.Error:
            if not more or reader.line_num < len(lines) or len(text) > 2 * MAX_LINE_BYTES:
                raise InputError(
                    f"the row on line {first_line + done} has a quote that does not close at the"
                    ' end of its cell. Close it there, and write a quote inside a quoted cell as ""'
                ) from None
        return [row for row in rows if any(row.cells)], "".join(lines[done:])

    def columns(self, text: str, size: int) -> list[pa.Array] | None:
        """Arrow's fast parser. It forgives bad quotes and counts no lines, so it gets neither."""
        mark = f"\\x{ord(self.delimiter):02x}"
        regular = f'^(?:(?:"(?:[^"\n]|"")*"|[^"\n{mark}]*)[\n{mark}])*$'
        # Arrow would drop a byte-order mark here, but not further into a block.
        if self.delimiter == " " or text.startswith("\ufeff"):
            return None
        if self.quoted and '"' in text and not pc.match_substring_regex(text, regular).as_py():
            return None
        data, types = text.encode(), dict.fromkeys(map(str, range(size)), pa.string())
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=list(types)
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=self.quoted and '"',
                    ignore_empty_lines=False,
                ),
                pyarrow.csv.ConvertOptions(check_utf8=False, column_types=types),
            )
        except pa.ArrowInvalid:  # rows of unequal length
            return None
        return [pc.utf8_trim(column.combine_chunks(), _PADDING) for column in table.columns]


def read_csv(
    stream: IO[bytes], options: FileOptions, notes: list[str], chunk_bytes: int
) -> tuple[list[str], Iterator[TableChunk]]:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    texts, head, size = text_blocks(stream, chunk_bytes), [], 0
    while size < SAMPLE_BYTES and (text := next(texts, "")):
        head.append(text)
        size += len(text)
    hint = _EXCEL_HINT.match(start := "".join(head))
    start = start[hint.end() if hint else 0 :]
    more = "".join(start.split("\n", LAYOUT_ROWS)[LAYOUT_ROWS:])
    sample = start[: len(start) - len(more)], 1, bool(more) or size >= SAMPLE_BYTES
    dialect = Dialect(options.delimiter or (hint[1] if hint else _delimiter(sample[0])))
    try:
        rows = dialect.rows(*sample)[0]
    except InputError:
        if dialect.delimiter != "\t":
            raise
        dialect = Dialect("\t", quoted=False)  # many programs write TSV with no quoting
        rows = dialect.rows(*sample)[0]
        notes.append("quotes do not pair up, so they are read as ordinary text")
    if (delimiter := dialect.delimiter) != ",":
        notes.append(f"cells are separated by {_DELIMITERS.get(delimiter, delimiter)}")
    layout = find_layout(rows, options.header, notes)
    blocks = _blocks(chain(head, texts), dialect, layout)
    return read_table(blocks, layout, delimiter, options.decimal, notes)


def _delimiter(text: str) -> str:
    """The one that most lines hold equally often, outside quotes."""
    lines = [line for line in _QUOTED_CELL.sub("q", text).split("\n") if line.strip()]

    def agreement(delimiter: str) -> int:
        counts = Counter(len(x.split(None if delimiter == " " else delimiter)) for x in lines)
        cells = max(counts, key=lambda cells: (counts[cells], cells > 1), default=1)
        return counts[cells] * (cells > 1)

    best = max("\t;|,", key=agreement)
    # Padding and dates put spaces in other files' lines, and decimals put commas in these.
    weak = 2 * agreement(best) < len(lines) or not re.search(r"[\t;|]|\D,|,\D", "\n".join(lines))
    if weak and agreement(" ") > max(agreement(best), len(lines) / 2):
        return " "
    return best if agreement(best) else ","


def _blocks(texts: Iterator[str], dialect: Dialect, layout: Layout) -> Iterator[Block]:
    line, unfinished = 1, ""
    for new in chain(texts, [""]):
        text = unfinished + new
        while text and line < layout.first_line:
            text, line = text.partition("\n")[2], line + 1
        count, columns = text.count("\n"), dialect.columns(text, len(layout.names))
        if columns and len(columns[0]) == count:
            unfinished = ""
            yield Block(np.arange(line, line + count), columns, {})
        elif text:
            rows, unfinished = dialect.rows(text, line, more=bool(new))
            yield Block.of(rows, layout)
        line += count - unfinished.count("\n")
