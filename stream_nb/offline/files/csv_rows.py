"""Reading CSV and other delimited text, with Python's `csv`.

Arrow's parser is faster, but it counts no lines, and lets a stray quote swallow the rows that
follow it.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO, NamedTuple

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES, TableChunk, text_blocks
from stream_nb.offline.files.layout import LAYOUT_ROWS, Layout, Row, find_layout
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.text_table import SAMPLE_BYTES, Block, read_table

# A tie goes to the earlier one: commas also stand in numbers and in prose.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas", " ": "spaces"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*(?=\n)', re.IGNORECASE)
_QUOTED_CELLS = {
    '"': re.compile(r'(?<![^,;|\s])"(?:[^"]++|"")*+"(?=[,;|\s])'),
    # Prose quotes words so too, between spaces.
    "'": re.compile(r"(?:^|(?<=[,;|\t])) *'(?:\\'|''|[^'\n])*+'(?=[,;|\t\n])", re.MULTILINE),
}


class _ParsedRows(NamedTuple):
    """The whole rows in a piece of text, and the text that is left after them."""

    lines: list[int]  # on which each row begins
    rows: list[list[str]]  # untrimmed, and with the blank ones
    unfinished: str  # a last row whose quoted cell runs on into the next piece


class _Dialect(NamedTuple):
    """How a file separates and quotes its cells."""

    delimiter: str
    quote: str | None

    def parse(self, text: str, first_line: int, *, more_follows: bool) -> _ParsedRows:
        """Split whole lines of text into rows of cells, and note each row's line in the file.

        An open quote raises InputError, unless text that follows could still close it.
        """
        # Weka and MySQL write a single quote within a cell as \'.
        lines = io.StringIO(text.replace("\\'", "''") if self.quote == "'" else text).readlines()
        reader = csv.reader(
            (line.expandtabs(1).strip() + "\n" for line in lines)
            if self.delimiter == " "
            else lines,
            delimiter=self.delimiter,
            quotechar=self.quote,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        starts = []
        rows = []
        lines_done = 0
        try:
            for cells in reader:
                starts.append(first_line + lines_done)
                rows.append(cells)
                lines_done = reader.line_num
        except csv.Error:
            if not more_follows or reader.line_num < len(lines) or len(text) > 2 * MAX_LINE_BYTES:
                raise InputError(
                    f"the row on line {first_line + lines_done} has a quote that does not close at"
                    " the end of its cell. Close it there, and write a quote inside a quoted cell"
                    f" as {self.quote}{self.quote}"
                ) from None
        return _ParsedRows(starts, rows, "".join(lines[lines_done:]))


def read_csv(
    stream: IO[bytes], options: FileOptions, notes: list[str], chunk_bytes: int
) -> tuple[list[str], Iterator[TableChunk]]:
    """Return a CSV file's column names, and its rows in chunks.

    The first lines tell the delimiter and the header. What was decided is added to `notes`.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    texts = text_blocks(stream, chunk_bytes)
    head = []
    size = 0
    for text in texts:
        head.append(text)
        size += len(text)
        if size >= SAMPLE_BYTES:
            break
    dialect, rows = _find_dialect("".join(head), options.delimiter, notes)
    if dialect.delimiter != ",":
        name = _DELIMITERS.get(dialect.delimiter, dialect.delimiter)
        notes.append(f"cells are separated by {name}")
    if dialect.quote == "'":
        notes.append("cells are in single quotes")
    layout = find_layout(rows, options.header, notes)
    blocks = _blocks(chain(head, texts), dialect, layout)
    return read_table(blocks, layout, dialect.delimiter, options.decimal, notes)


def _find_dialect(head: str, delimiter: str | None, notes: list[str]) -> tuple[_Dialect, list[Row]]:
    """Return the dialect of a file that begins with `head`, and its first rows that are not blank.

    The user's `delimiter` comes first, then Excel's `sep=;` line, and then a guess.
    """
    hint = _EXCEL_HINT.match(head)
    text = head[hint.end() :] if hint else head
    beyond = "".join(text.split("\n", LAYOUT_ROWS)[LAYOUT_ROWS:])
    sample = text.removesuffix(beyond)
    more_follows = bool(beyond) or len(head) >= SAMPLE_BYTES
    quote = _guess_quote(sample)
    unquoted = _QUOTED_CELLS[quote].sub("q", sample)
    dialect = _Dialect(delimiter or (hint[1] if hint else _guess_delimiter(unquoted)), quote)
    try:
        parsed = dialect.parse(sample, 1, more_follows=more_follows)
    except InputError:
        if dialect.delimiter != "\t":
            raise
        dialect = _Dialect("\t", None)  # many programs write TSV with no quoting
        parsed = dialect.parse(sample, 1, more_follows=more_follows)
        notes.append("quotes do not pair up, so they are read as ordinary text")
    rows = map(Row.trimmed, parsed.lines, parsed.rows)
    return dialect, [row for row in rows if any(row.cells)]


def _guess_quote(text: str) -> str:
    """Return a single quote if cells are in those, in the first line or in most; else a double."""
    quoted = [bool(_QUOTED_CELLS["'"].search(f"{line}\n")) for line in text.strip().split("\n")]
    is_usual = quoted[0] or 2 * sum(quoted) > len(quoted)
    has_double = _QUOTED_CELLS['"'].search(_QUOTED_CELLS["'"].sub("q", text))
    return "'" if is_usual and not has_double else '"'


def _guess_delimiter(text: str) -> str:
    """Return the delimiter that most lines hold equally often."""
    lines = [line for line in text.split("\n") if line.strip()]

    def agreement(delimiter: str) -> int:
        """Count the lines with the usual number of cells, or return 0 if that number is one."""
        widths = Counter(len(line.split(None if delimiter == " " else delimiter)) for line in lines)
        usual = max(widths, key=lambda width: (widths[width], width > 1), default=1)
        return widths[usual] if usual > 1 else 0

    best = max("\t;|,", key=agreement)
    # Padding and dates put spaces in other files' lines, and decimals put commas in these.
    weak = 2 * agreement(best) < len(lines) or not re.search(r"[\t;|]|\D,|,\D", "\n".join(lines))
    if weak and agreement(" ") > max(agreement(best), len(lines) / 2):
        return " "
    return best if agreement(best) else ","


def _blocks(texts: Iterator[str], dialect: _Dialect, layout: Layout) -> Iterator[Block]:
    """Yield the table's rows in each piece of text, skipping the titles above the table.

    A quoted cell may span two pieces, so an unfinished row is carried over to the next.
    """
    line = 1
    unfinished = ""
    for new in chain(texts, [""]):  # the empty piece ends the file
        text = unfinished + new
        while text and line < layout.first_line:
            text = text.partition("\n")[2]
            line += 1
        if text:
            lines, rows, unfinished = dialect.parse(text, line, more_follows=bool(new))
            line += text.count("\n") - unfinished.count("\n")
            yield Block.of(lines, rows, layout)
