"""Reading a spreadsheet's first sheet. Its cells mean what they would mean in a CSV file."""

from collections.abc import Iterator
from datetime import date, time, timedelta
from io import BytesIO
from typing import IO

from stream_nb.errors import InputError, missing_extra
from stream_nb.offline.files.chunks import TableChunk
from stream_nb.offline.files.layout import LAYOUT_ROWS, Row, find_layout
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.text_table import Block, read_table
from stream_nb.records.values import json_number

_BLOCK_ROWS = 10_000


def read_sheet(
    stream: IO[bytes], options: FileOptions, notes: list[str]
) -> tuple[list[str], Iterator[TableChunk]]:
    """Return the column names and the rows of the first visible sheet that is not empty."""
    try:
        from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum
    except ImportError:
        raise missing_extra("a spreadsheet", "excel") from None
    try:
        book = CalamineWorkbook.from_filelike(BytesIO(stream.read()))
        shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        sheet = next((s for s in map(book.get_sheet_by_name, shown) if s.start), None)
        if sheet is None or sheet.start is None:
            raise InputError("it is empty")
        values = sheet.to_python()
        top = sheet.start[0] + 1  # the number of its first filled row
    except CalamineError as error:
        raise InputError(
            f"it cannot be read as a spreadsheet ({error}). If it is a zip archive, unpack it"
        ) from None
    if len(shown) > 1:
        notes.append(f"of its {len(shown)} sheets, only {sheet.name!r} is read")
    texts = ([_text(value, options.decimal or ".") for value in row] for row in values)
    rows = [Row(number, cells) for number, cells in enumerate(texts, top) if any(cells)]
    layout = find_layout(rows[:LAYOUT_ROWS], options.header, notes)
    rows = [row for row in rows if row.line >= layout.first_line]
    parts = (rows[start : start + _BLOCK_ROWS] for start in range(0, len(rows), _BLOCK_ROWS))
    width = len(layout.names)
    blocks = (
        Block.of([row.line for row in part], [row.cells for row in part], width) for part in parts
    )
    return read_table(blocks, layout, ",", options.decimal, notes)


def _text(value: object, decimal: str) -> str:
    """Return a cell as the text that a CSV file would hold, so that one reader serves both."""
    if isinstance(value, timedelta):
        value = value.total_seconds()
    if isinstance(value, float):
        return str(json_number(value)).replace(".", decimal)
    if isinstance(value, bool):
        return str(value).lower()
    return value.isoformat() if isinstance(value, date | time) else str(value).strip()
