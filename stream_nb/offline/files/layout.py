"""Finding the table among the first rows of a CSV file or a sheet: its header and its columns."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stream_nb.errors import InputError, quote
from stream_nb.offline.files.cells import is_number, mostly_numbers
from stream_nb.offline.files.chunks import require_distinct
from stream_nb.records.values import MISSING_WORDS

MAX_COLUMNS = 20_000
LAYOUT_ROWS = 1000
_MAX_TITLE_ROWS = 30
_REPEATS_OF_A_CATEGORY = 20  # a column whose values occur this often on average holds categories


class Row(NamedTuple):
    """One row's trimmed cells, and the line on which it begins."""

    line: int
    cells: list[str]

    @classmethod
    def trimmed(cls, line: int, cells: list[str]) -> "Row":
        """Return the row of these cells, without the spaces around each."""
        return cls(line, list(map(str.strip, cells)))

    @property
    def filled_width(self) -> int:
        """The number of cells up to the last that holds something."""
        return next((n for n in range(len(self.cells), 0, -1) if self.cells[n - 1]), 0)


class Layout(NamedTuple):
    """Where a table begins in its file, and which columns it has."""

    names: list[str]
    width: int  # every row has these columns. Any others have no name, and may be empty
    header: list[str] | None
    first_line: int

    def fits(self, row: Row) -> bool:
        """Tell whether a row has every named column, and holds nothing past the last column."""
        return len(row.cells) >= self.width and not any(row.cells[len(self.names) :])


def find_layout(rows: Sequence[Row], header: bool | None, notes: list[str]) -> Layout:
    """Find the table's first line and its column names, from first rows that are not blank.

    Titles above the table are skipped, and `header=None` guesses whether there is a header. What
    was decided is added to `notes`.
    """
    if not rows:
        raise InputError("it is empty")
    lengths = Counter(len(row.cells) for row in rows)
    usual = max(lengths, key=lambda length: (lengths[length], length > 1))
    if usual > MAX_COLUMNS:
        raise InputError(f"{usual:,} columns are more than the limit, {MAX_COLUMNS:,}")
    # A few rows may run on into columns that have no name.
    widths = sorted(row.filled_width for row in rows if len(row.cells) == usual)
    start, has_header = _find_start(rows, widths[len(widths) // 2], header)
    for row in rows[:start]:
        notes.append(f"line {row.line} is above the table and was skipped: {quote(row.cells[0])}")
    first = rows[start]
    given = first.cells if has_header else [""] * usual
    names = [name or f"column_{position}" for position, name in enumerate(given, 1)]
    require_distinct(names)
    if not has_header:
        notes.append(
            f"there is no header, so the columns are named column_1 to column_{widths[-1]}"
        )
        return Layout(names, widths[-1], None, first.line)
    layout = Layout(names, first.filled_width, given, first.line)
    body = rows[start + 1 :]
    if body and not any(map(layout.fits, body)):
        raise InputError(
            f"the header on line {first.line} has {layout.width} names, but line {body[0].line} has"
            f" {len(body[0].cells)} cells. Give each column a name, or set --delimiter"
        )
    return layout


def _find_start(rows: Sequence[Row], width: int, header: bool | None) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that row is a header.

    `width` is how many cells a usual row fills. Rows above that fill at most half are titles.
    """
    top = rows[:_MAX_TITLE_ROWS]
    start = next((i for i, row in enumerate(top) if 2 * row.filled_width > width), 0)
    full = next((i for i, row in enumerate(top) if row.filled_width >= width), start)
    if header is not False and _names_numbers(rows[full], rows[full + 1 :]):
        return full, True
    if header or (header is None and _is_header(rows[start], rows[start + 1 :])):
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


def _columns_below(first: Row, below: Sequence[Row]) -> Iterator[tuple[str, Counter[str]]]:
    """Yield each filled cell of `first`, with the counts of the cells below it in its column."""
    for column, cell in enumerate(first.cells):
        if cell:
            yield cell, Counter(row.cells[column] for row in below if column < len(row.cells))


def _names_numbers(first: Row, below: Sequence[Row]) -> bool:
    """Tell whether `first` has mostly words above the columns of numbers, as a header would."""
    tops = [cell for cell, cells in _columns_below(first, below) if mostly_numbers(cells)]
    return sum(cell.lower() not in MISSING_WORDS for cell in tops) > 2 * sum(map(is_number, tops))


def _is_header(first: Row, below: Sequence[Row]) -> bool:
    """Tell whether `first` holds column names and not data. Raise InputError if it could be either.

    A wrong guess would lose a record, or learn the names as one.
    """
    if _names_numbers(first, below):
        return True
    columns = list(_columns_below(first, [row for row in below if row.cells != first.cells]))
    numbers = [cell for cell, _ in columns if is_number(cell)]
    if not numbers:
        return 2 * sum(cell in cells for cell, cells in columns) < len(columns)
    # A word that its column never repeats, although it repeats its other values.
    stands_out = any(
        not (is_number(cell) or cell.lower() in MISSING_WORDS or cell in cells)
        and (mostly_numbers(cells) or _REPEATS_OF_A_CATEGORY * len(cells) <= cells.total())
        for cell, cells in columns
    )
    if _counts_up(numbers) or stands_out:
        raise InputError(
            f"line {first.line}, {quote(first.cells)}, could be names or data."
            " Say which with --header or --no-header"
        )
    return False


def _counts_up(numbers: list[str]) -> bool:
    """Tell whether numbers run 0, 1, 2 or 2023, 2024, as the names of columns often do."""
    shortest_run = 2 if re.fullmatch(r"(19|20)\d\d", numbers[0]) else 3
    return len(numbers) >= shortest_run and all(
        re.fullmatch(r"\d{1,8}", cell) and int(cell) == int(numbers[0]) + step
        for step, cell in enumerate(numbers)
    )
