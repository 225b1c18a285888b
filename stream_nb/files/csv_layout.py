"""Finds the table in the first lines of a CSV file: its delimiter, header and columns."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stream_nb.errors import InputError, quote
from stream_nb.files.chunks import require_distinct
from stream_nb.files.csv_cells import Cells, choose_cells, is_missing, is_number, mostly_numbers
from stream_nb.files.csv_dialect import (
    DELIMITERS,
    Dialect,
    Row,
    Sample,
    choose_dialect,
    usual_length,
)

MAX_COLUMNS = 20_000
_MAX_TITLE_ROWS = 30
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


@dataclass(frozen=True)
class Layout:
    dialect: Dialect
    names: list[str]
    cells: list[Cells]
    header: list[str] | None
    first_line: int  # of the data


def find_layout(sample: Sample, options: CsvOptions, notes: list[str]) -> Layout:
    hint = _EXCEL_HINT.fullmatch(sample.lines[0]) if sample.lines else None
    delimiter = options.delimiter or (hint[1] if hint else None)
    dialect, rows = choose_dialect(sample, 1 if hint else 0, delimiter)
    if dialect.delimiter != ",":
        notes.append(f"cells are separated by {DELIMITERS.get(dialect.delimiter, delimiter)}")
    if not dialect.quoted:
        notes.append("quotes do not pair up, so they are read as ordinary text")

    usual = usual_length(rows)[0]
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
    columns = {name: [row.cells[column] for row in whole] for column, name in enumerate(names)}
    places = [row.line for row in whole]
    cells = choose_cells(columns, places, dialect.delimiter, options.decimal, notes)
    return Layout(dialect, names, cells, header, first.line)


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
    # With separators after it, a title differs from a sparse row only as words above numbers.
    titles = next(
        index
        for index, row in enumerate(rows)
        if index >= start or not (len(row.cells) == 1 or _names_numbers(row, rows[start:]))
    )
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
    # Columns are often named 0, 1, 2 or 2023, 2024.
    counts_up = len(numbers) > (1 if re.fullmatch(r"(19|20)\d\d", numbers[0]) else 2) and all(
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
