"""Reading CSV and other delimited text: finding its dialect, and then its rows."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import IO

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES, TableChunk, text_blocks
from stream_nb.offline.files.dialect import Dialect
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


def read_csv(
    stream: IO[bytes], options: FileOptions, notes: list[str], chunk_bytes: int
) -> tuple[list[str], Iterator[TableChunk]]:
    """Return a CSV file's column names, and its rows in chunks.

    The first lines tell the delimiter and the header. What was decided is added to `notes`.
    """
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


def _find_dialect(head: str, delimiter: str | None, notes: list[str]) -> tuple[Dialect, list[Row]]:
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
    dialect = Dialect(delimiter or (hint[1] if hint else _guess_delimiter(unquoted)), quote)
    try:
        whole, _ = dialect.whole_rows(sample, 1, more_follows=more_follows)
    except InputError:
        if dialect.delimiter != "\t":
            raise
        dialect = Dialect("\t", None)  # many programs write TSV with no quoting
        whole, _ = dialect.whole_rows(sample, 1, more_follows=more_follows)
        notes.append("quotes do not pair up, so they are read as ordinary text")
    return dialect, [row for row in _first_rows(whole, dialect) if any(row.cells)]


def _first_rows(text: str, dialect: Dialect) -> Iterator[Row]:
    """Yield the rows that will show the table's width. Arrow cannot read without knowing that."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_BYTES))
    reader = csv.reader(io.StringIO(text), delimiter=dialect.delimiter, quotechar=dialect.quote)
    line = 1
    for cells in reader:
        yield Row.trimmed(line, cells)
        line = reader.line_num + 1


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


def _blocks(texts: Iterator[str], dialect: Dialect, layout: Layout) -> Iterator[Block]:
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
            rows, unfinished = dialect.whole_rows(text, line, more_follows=bool(new))
            yield dialect.split(rows, line, layout)
            line += rows.count("\n")
