"""Finds the table in the first lines of a CSV file: its delimiter, header and columns."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from stream_nb.errors import InputError, quote
from stream_nb.records.csv_cells import Cells, choose_cells, is_missing, is_number, mostly_numbers
from stream_nb.records.file_chunks import require_distinct

MAX_COLUMNS = 20_000
_MAX_TITLE_ROWS = 30
# A tie goes to the earlier one: commas also stand in numbers and in prose.
_DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t ]*\n?', re.IGNORECASE)


@dataclass(frozen=True)
class CsvOptions:
    """Answers for what a file leaves ambiguous. None means: tell it from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {quote(self.decimal)}")
        if self.delimiter is not None and not re.fullmatch(r"[\t !#-~]", self.delimiter):
            raise InputError(f"--delimiter must be one character, not {quote(self.delimiter)}")


class Row(NamedTuple):
    line: int
    cells: list[str]  # trimmed

    @property
    def reach(self) -> int:
        """The number of cells up to the last that holds something."""
        return len(self.cells) - sum(1 for _ in takewhile("".__eq__, reversed(self.cells)))

    def fits(self, width: int) -> bool:
        return len(self.cells) >= width and not any(self.cells[width:])


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool = True

    def rows(self, lines: Iterable[str], first_line: int) -> Iterator[Row]:
        """Every row, blank ones too. Takes no more lines than the rows that it has given."""
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = first_line
        try:
            for cells in reader:
                yield Row(line, [cell.strip() for cell in cells])
                line = first_line + reader.line_num
        except csv.Error as error:
            raise InputError(
                f"the row on line {line} has a quote that does not close at the end of its cell"
                f' ({error}). Close it, and write a quote inside a quoted cell as ""'
            ) from None


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    cells: list[Cells]
    header: list[str] | None
    first_line: int  # of the data


def find_layout(lines: Sequence[str], options: CsvOptions, notes: list[str]) -> Layout:
    hint = _EXCEL_HINT.fullmatch(lines[0]) if lines else None
    delimiter = options.delimiter or (hint[1] if hint else None)
    dialect, rows = _choose_dialect(lines, 1 if hint else 0, delimiter)
    if dialect.delimiter != ",":
        notes.append(f"cells are separated by {_DELIMITERS.get(dialect.delimiter, delimiter)}")
    if not dialect.quoted:
        notes.append("quotes do not pair up, so they are read as ordinary text")

    usual = _usual_length(rows)[0]
    if usual > MAX_COLUMNS:
        raise InputError(f"{usual:,} columns are more than the limit, {MAX_COLUMNS:,}")
    width = max(row.reach for row in rows if len(row.cells) == usual)
    start, has_header = _find_start(rows, width, options.header)
    notes += [
        f"line {row.line} is above the table and was skipped: {quote(row.cells[0])}"
        for row in rows[:start]
    ]
    first = rows[start]
    if has_header:
        # An unnamed last column counts when it is well filled; else it is a few rows' overflow.
        below = rows[start + 1 :]
        filled = sum(len(row.cells) == len(first.cells) and row.reach == width for row in below)
        width = max(first.reach, width if 2 * filled > len(below) else 0)
        header, body = first.cells[:width], below
    else:
        header, body = None, rows[start:]
        notes.append(f"there is no header, so the columns are named column_1 to column_{width}")
    given = header or [""] * width
    names = [name or f"column_{position}" for position, name in enumerate(given, 1)]
    require_distinct(names)

    whole = [row for row in body if row.fits(width) and row.cells[:width] != header]
    if body and not any(row.fits(width) for row in body):
        raise InputError(
            f"the header on line {first.line} has {width} names, but line {body[0].line} has"
            f" {len(body[0].cells)} cells. Give each column a name, or set --delimiter"
        )
    sample = {name: [row.cells[column] for row in whole] for column, name in enumerate(names)}
    places = [row.line for row in whole]
    cells = choose_cells(sample, places, dialect.delimiter, options.decimal, notes)
    return Layout(dialect, names, cells, header, first.line)


def _choose_dialect(
    lines: Sequence[str], skip: int, delimiter: str | None
) -> tuple[Dialect, list[Row]]:
    """The dialect under which most rows have the same number of cells, and those rows."""
    dialects = [Dialect(mark) for mark in delimiter or _DELIMITERS]
    # Many programs write tab-separated text with no quoting at all.
    dialects += [Dialect("\t", quoted=False)] if Dialect("\t") in dialects else []
    readings = {dialect: _sample(dialect, lines, skip) for dialect in dialects}

    def agreement(dialect: Dialect) -> int:
        rows = readings[dialect]
        length, count = _usual_length(rows) if rows else (0, 0)
        # Quotes as text must not win just by splitting the quoted cells that hold line breaks.
        if not dialect.quoted and any(row.cells[-1].count('"') % 2 for row in rows[:1]):
            return 0
        return count if length > 1 else 0

    best = max(dialects, key=agreement)
    if not agreement(best):
        best = Dialect(delimiter or ",")
    if not readings[best]:
        list(best.rows(lines[skip:], skip + 1))  # a bad quote is the better explanation
        raise InputError("it is empty" if len(lines) < 1000 else "its first lines are all blank")
    return best, readings[best]


def _sample(dialect: Dialect, lines: Sequence[str], skip: int) -> list[Row]:
    rows = []
    # The sample may end inside a quoted cell. A real fault is reported when its row is read.
    with suppress(InputError):
        for row in dialect.rows(lines[skip:], skip + 1):
            if any(row.cells):
                rows.append(row)
    return rows


def _usual_length(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: (item[1], item[0] > 1))


def _find_start(rows: Sequence[Row], width: int, header: bool | None) -> tuple[int, bool]:
    """The index of the table's first row, and whether that is a header."""
    top = rows[:_MAX_TITLE_ROWS]
    start = next((i for i, row in enumerate(top) if 2 * row.reach > width), 0)
    full = next((i for i, row in enumerate(top) if row.reach >= width), start)
    if header is not False and _names_numbers(rows[full], rows[full + 1 :]):
        return full, True
    if header is None:
        header = _is_header(rows[start], rows[start + 1 :])
    if header:
        return start, True
    titles = sum(1 for _ in takewhile(lambda row: len(row.cells) == 1 < width, rows))
    if titles and width == 2:
        raise InputError(
            f"line {rows[0].line} has one cell and line {rows[titles].line} has two. Name both"
            " columns, or for one column with decimal commas set --delimiter ';'"
        )
    return titles, False


def _columns_below(first: Row, below: Sequence[Row]) -> Iterator[tuple[str, list[str]]]:
    for column, cell in enumerate(first.cells[: first.reach]):
        yield cell, [row.cells[column] for row in below if column < len(row.cells)]


def _names_numbers(first: Row, below: Sequence[Row]) -> bool:
    """Whether words stand above numbers, and do so more often than numbers do."""
    tops = [cell for cell, cells in _columns_below(first, below) if mostly_numbers(cells)]
    numbers = sum(map(is_number, tops))
    return sum(not is_missing(cell) for cell in tops) - numbers > numbers


def _is_header(first: Row, below: Sequence[Row]) -> bool:
    if _names_numbers(first, below):
        return True
    below = [row for row in below if row.cells != first.cells]
    columns = [(cell, cells) for cell, cells in _columns_below(first, below) if cell]
    numbers = [cell for cell, _ in columns if is_number(cell)]
    if not numbers:
        return 2 * sum(cell in cells for cell, cells in columns) < len(columns)
    counts_up = len(numbers) > 2 and all(
        cell.isdecimal() and len(cell) < 9 and int(cell) == int(numbers[0]) + step
        for step, cell in enumerate(numbers)
    )
    # A word that its column never repeats, although it repeats its other values.
    stands_out = any(
        not (is_number(cell) or is_missing(cell) or cell in cells)
        and (mostly_numbers(cells) or 20 * len(set(cells)) <= len(cells))
        for cell, cells in columns
    )
    if counts_up or stands_out:
        raise InputError(
            f"line {first.line}, {quote(first.cells)}, could be names or data."
            " Say which with --header or --no-header"
        )
    return False
