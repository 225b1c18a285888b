"""How a CSV file's lines split into cells."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from stream_nb.errors import InputError

# A tie goes to the earlier one: commas also stand in numbers and in prose.
DELIMITERS = {"\t": "tabs", ";": "semicolons", "|": "pipes", ",": "commas"}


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
        except csv.Error:
            raise _QuoteError(line) from None


class _QuoteError(InputError):
    def __init__(self, line: int) -> None:
        super().__init__(
            f"the row on line {line} has a quote that does not close at the end of its cell."
            ' Close it there, and write a quote inside a quoted cell as ""'
        )
        self.line = line


class Sample(NamedTuple):
    """A file's first lines."""

    lines: Sequence[str]
    is_whole_file: bool


class _Reading(NamedTuple):
    rows: list[Row]  # without the blank ones
    faults: list[InputError]


def choose_dialect(sample: Sample, skip: int, delimiter: str | None) -> tuple[Dialect, list[Row]]:
    """The dialect under which most rows have the same number of cells, and those rows."""
    readings = {d: _read(d, sample, skip) for d in map(Dialect, delimiter or DELIMITERS)}
    tabs, bare_tabs = Dialect("\t"), Dialect("\t", quoted=False)
    if tabs in readings and readings[tabs].faults:  # many programs write TSV with no quoting
        readings[bare_tabs] = _read(bare_tabs, sample, skip)

    def agreement(dialect: Dialect) -> int:
        length, count = usual_length(readings[dialect].rows)
        return count if length > 1 else 0

    best = max(readings, key=agreement)
    if not agreement(best):
        best = Dialect(delimiter or ",")
    rows, faults = readings[best]
    if faults:
        raise faults[0]
    if not rows:
        raise InputError("it is empty" if sample.is_whole_file else "its first lines hold no row")
    return best, rows


def usual_length(rows: Sequence[Row]) -> tuple[int, int]:
    """The commonest number of cells, and how many rows have it."""
    counts = Counter(len(row.cells) for row in rows)
    return max(counts.items(), key=lambda item: (item[1], item[0] > 1), default=(0, 0))


def _read(dialect: Dialect, sample: Sample, skip: int) -> _Reading:
    """Carries on after a bad quote, which must not hand the vote to a wrong delimiter."""
    reading = _Reading([], [])
    while skip < len(sample.lines):
        lines = iter(sample.lines[skip:])
        try:
            for row in dialect.rows(lines, skip + 1):
                if any(row.cells):
                    reading.rows.append(row)
            break
        except _QuoteError as fault:
            if not sample.is_whole_file and next(lines, None) is None:
                break  # the sample ends inside a quoted cell
            reading.faults.append(fault)
            skip = fault.line
    return reading
