"""Printing plain tables to a terminal or a file."""

from collections.abc import Iterable, Sequence
from typing import TextIO

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ..runtime.logs import printable

_WIDTH_IN_A_FILE = 160


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], file: TextIO | None = None
) -> None:
    """Print a table. Cells may hold users' text, so no markup or control character takes effect."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        table.add_column(Text(printable(header)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(str(cell))) for cell in row))
    console = Console(file=file)
    if not console.is_terminal:
        console.width = _WIDTH_IN_A_FILE
    console.print()
    console.print(table)
