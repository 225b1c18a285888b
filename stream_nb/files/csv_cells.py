"""What the cells of a CSV column mean. It is settled once, so that no chunk can change it."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.errors import InputError, quote
from stream_nb.files.chunks import json_number
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Column

MISSING_MARKERS = frozenset(
    {"na", "n/a", "#n/a", "<na>", "?", "null", "none", "nan", "-", ".", "\\n"}
)


def _number_pattern(point: str, separators: str) -> re.Pattern[str]:
    grouped = f"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+|"
    digits = f"(?:(?:{grouped}[0-9]+)(?:[{point}][0-9]*)?|[{point}][0-9]+)"
    return re.compile(f"[-+\u2212]?{digits}(?:[eE][-+]?[0-9]+)?")


_GAPS = "'\u2019\u00a0\u202f"  # between thousands, whatever the decimal mark
# By decimal mark; None where the file has not shown it.
_NUMBER = {
    None: _number_pattern(".", _GAPS),
    ".": _number_pattern(".", "," + _GAPS),
    ",": _number_pattern(",", ". " + _GAPS),
}
# Digits that a number would damage: leading zeros, more than a float holds, a phone number.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{16,}|\+[0-9]{7,}")
# Addresses and phone numbers look like 192.168.100.200 or 612 345 678, so these prove nothing.
_GROUPS_ONLY = re.compile(r"[0-9]+(?:(?:\.[0-9]{3}){2,}|(?: [0-9]{3})+)")
_EITHER = r"^[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
# The cells that Arrow converts just as `Cells.value` does.
_PLAIN = r"^-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


@dataclass(frozen=True)
class Cells:
    """How to read one column.

    `codes` are digits that stay text. A column that was `empty` at first may be of any kind,
    so its numbers are read as numbers, but its "NA" stays text.
    """

    kind: Literal["numbers", "codes", "text", "empty"]
    decimal: str | None = None
    in_doubt: bool = False  # nothing says what 1.234 would mean

    def value(self, cell: str) -> float | str | None:
        if not cell or (self.kind in ("numbers", "codes") and is_missing(cell)):
            return None
        if self.kind in ("text", "codes") or _CODE.fullmatch(cell):
            return cell
        if not _NUMBER[self.decimal].fullmatch(cell):
            return cell
        point = self.decimal or "."
        digits = re.sub(f"[^-+0-9eE{point}]", "", cell.replace("\u2212", "-"))
        number = float(digits.replace(point, "."))
        return json_number(number) if math.isfinite(number) else cell

    def column(self, cells: pa.Array) -> Column:
        """`value` of each of these trimmed cells."""
        if self.kind in ("text", "codes"):
            return self._by_value(cells)
        plain = pc.match_substring_regex(cells, _PLAIN % (self.decimal or "."))
        odd = pc.invert(plain)
        others = self._by_value(cells.filter(odd)) if plain.false_count else []
        if any(isinstance(other, str) for other in others):
            return self._by_value(cells)
        if others:
            cells = pc.if_else(plain, cells, None)
        if self.decimal == ",":
            cells = pc.replace_substring(cells, ",", ".")
        numbers: np.ndarray = cells.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        if others:
            numbers[odd.to_numpy(zero_copy_only=False)] = np.array(others, np.float64)
        return numbers

    def require_unambiguous(self, name: str, cells: pa.Array, lines: Indices) -> None:
        if self.in_doubt:
            row = pc.index(pc.match_substring_regex(cells, _EITHER), True).as_py()
            if row >= 0:
                raise _ambiguous(name, _Seen(lines[row], cells[row].as_py()))

    def _by_value(self, cells: pa.Array) -> list[float | str | None]:
        encoded = cells.dictionary_encode()
        distinct = np.array(list(map(self.value, encoded.dictionary.to_pylist())), object)
        return distinct[encoded.indices.to_numpy()].tolist()  # type: ignore[no-any-return]


def is_missing(cell: str) -> bool:
    return not cell or cell.lower() in MISSING_MARKERS


def is_number(cell: str) -> bool:
    return bool(_NUMBER["."].fullmatch(cell) or _NUMBER[","].fullmatch(cell))


def mostly_numbers(cells: Sequence[str]) -> bool:
    given = [cell for cell in cells if not is_missing(cell)]
    numbers = sum(is_number(cell) and not _GROUPS_ONLY.fullmatch(cell) for cell in given)
    return numbers > 0 and 2 * numbers >= len(given)


class _Seen(NamedTuple):
    line: int
    cell: str

    def __str__(self) -> str:
        return f"{quote(self.cell)} on line {self.line}"


def choose_cells(
    sample: Mapping[str, Sequence[str]],
    lines: Sequence[int],
    delimiter: str,
    decimal: str | None,
    notes: list[str],
) -> list[Cells]:
    """How to read each column, from its first cells."""
    marks = {name: _marks(cells, lines) for name, cells in sample.items() if mostly_numbers(cells)}
    proven = {mark for seen in marks.values() for mark in seen if mark != "either"}
    usual = decimal or (proven.pop() if len(proven) == 1 else None)
    chosen = []
    for name, cells in sample.items():
        markers = sorted({cell for cell in cells if cell and is_missing(cell)})
        given = [cell for cell in cells if not is_missing(cell)]
        if given and name not in marks:
            chosen.append(Cells("text"))
            continue
        if not given:
            chosen.append(
                Cells("numbers" if markers else "empty", usual, not usual and delimiter == ";")
            )
        elif not marks[name] and any(map(_CODE.fullmatch, given)):
            chosen.append(Cells("codes", usual))
            notes.append(f"column {name!r} holds codes, whose digits are kept as text")
        else:
            mark = decimal or _decimal_mark(name, marks[name], usual, delimiter)
            chosen.append(Cells("numbers", mark, not mark and delimiter == ";"))
        if markers:
            notes.append(f"in column {name!r}, {' and '.join(markers)} means a missing value")
    if any(cells.decimal == "," for cells in chosen):
        notes.append("numbers have a decimal comma: 1,5 is one and a half")
    return chosen


def _marks(cells: Sequence[str], lines: Sequence[int]) -> dict[str, _Seen]:
    """The first cell that needs a decimal ".", the first that needs ",", and "either"."""
    marks: dict[str, _Seen] = {}
    for line, cell in zip(lines, cells, strict=True):
        if ("." in cell or "," in cell) and not _GROUPS_ONLY.fullmatch(cell):
            fits = [mark for mark in ".," if _NUMBER[mark].fullmatch(cell)]
            if fits:
                marks.setdefault(fits[0] if len(fits) == 1 else "either", _Seen(line, cell))
    return marks


def _decimal_mark(
    name: str, marks: Mapping[str, _Seen], usual: str | None, delimiter: str
) -> str | None:
    if "." in marks and "," in marks:
        raise InputError(
            f"column {name!r} has both {marks['.']} and {marks[',']}. Write its numbers one way,"
            " or name the decimal mark with --decimal"
        )
    if "." in marks or "," in marks:
        return "." if "." in marks else ","
    if not marks:
        return usual
    dotted = "." in marks["either"].cell
    # Between commas, 1.234 is a decimal unless decimal commas in the file say otherwise.
    if usual and not (dotted and usual == delimiter):
        return usual
    if dotted and not usual and delimiter != ";":
        return None
    raise _ambiguous(name, marks["either"])


def _ambiguous(name: str, seen: _Seen) -> InputError:
    return InputError(
        f"column {name!r} has {seen}, whose mark could be for decimals or for"
        " thousands. Name the decimal mark with --decimal . or --decimal ,"
    )
