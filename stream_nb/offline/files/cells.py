"""What the text cells of a column mean. It is settled once, so that no chunk can change it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.errors import InputError, quote
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Column
from stream_nb.records.numerals import NUMERALS, amount_by_mark, read_amount, read_numeral
from stream_nb.records.values import json_number

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "?", "null", "none", "nan", "-", ".", "\\n"})
_JUDGED = 1000
# Digits that a number would damage: leading zeros, more than a float holds, a phone number.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{16,}|\+[0-9]{7,}")
# Addresses and phone numbers look like 192.168.100.200 or 612 345 678, so these prove nothing.
_GROUPS_ONLY = re.compile(r"[0-9]+(?:(?:\.[0-9]{3}){2,}|(?: [0-9]{3})+)")
_EITHER = "^[-+\u2212(]?[1-9][0-9]{0,2}[.,][0-9]{3}[-)]?$"
# The cells that Arrow converts just as `Cells.value` does.
_PLAIN = r"^-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


@dataclass
class Cells:
    """How to read one column.

    `codes` are digits that stay text. A column of `any` kind has shown no value, so its numbers
    are read as numbers, but its "NA" stays text.
    """

    kind: Literal["numbers", "codes", "text", "any"]
    decimal: str | None = None
    in_doubt: bool = False  # nothing says what 1.234 would mean
    money_mark: str | None = None  # the decimal mark of its amounts
    markers: dict[str, None] = field(default_factory=dict)  # the words read as missing so far

    def value(self, cell: str) -> float | str | None:
        if not cell:
            return None
        if self.kind in ("numbers", "codes") and cell.lower() in MISSING:
            return self.markers.setdefault(cell)
        if self.kind in ("text", "codes") or _CODE.fullmatch(cell):
            return cell
        number = read_numeral(cell, self.decimal)
        if number is None and self.money_mark:
            # An amount stays text, unless only its column tells its size.
            number = amount_by_mark(cell).get(self.money_mark)
            number = None if number == read_amount(cell) else number
        return json_number(number) if number is not None and math.isfinite(number) else cell

    def column(self, cells: pa.Array) -> Column:
        """`value` of each of these trimmed cells."""
        if self.kind in ("text", "codes"):
            return self._by_value(cells).tolist()  # type: ignore[no-any-return]
        plain = pc.match_substring_regex(cells, _PLAIN % (self.decimal or "."))
        digits = pc.if_else(plain, cells, None) if plain.false_count else cells
        digits = pc.replace_substring(digits, ",", ".") if self.decimal == "," else digits
        values: np.ndarray = digits.cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        if plain.false_count:
            odd = np.isnan(values)
            others = self._by_value(cells.filter(odd))
            if str in map(type, others):
                values = np.array(list(map(json_number, values.tolist())), object)
            values[odd] = others
        return values.tolist() if values.dtype == object else values

    def require_unambiguous(self, name: str, cells: pa.Array, lines: Indices) -> None:
        if self.in_doubt:
            row = pc.index(pc.match_substring_regex(cells, _EITHER), True).as_py()
            if row >= 0:
                raise InputError(
                    f"column {name!r} has {quote(cells[row].as_py())} on line {lines[row]}, whose"
                    " mark could be for decimals or for thousands. Name the decimal mark with"
                    " --decimal . or --decimal ,"
                )

    def _by_value(self, cells: pa.Array) -> np.ndarray:
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False, writable=True)
        read = distinct == "" if self.kind == "text" else slice(None)  # other text stays as it is
        distinct[read] = list(map(self.value, distinct[read]))
        return distinct[encoded.indices.to_numpy()]  # type: ignore[no-any-return]


def is_number(cell: str) -> bool:
    return bool(
        NUMERALS["."].fullmatch(cell) or NUMERALS[","].fullmatch(cell) or amount_by_mark(cell)
    )


def mostly_numbers(counts: Counter[str]) -> bool:
    given = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING}
    numbers = sum(n for c, n in given.items() if is_number(c) and not _GROUPS_ONLY.fullmatch(c))
    return numbers > 0 and 2 * numbers >= sum(given.values())


def values_of(cells: pa.Array) -> pa.Array:
    """The cells that could not stand for a missing value."""
    return cells.filter(pc.invert(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING))))


def choose_cells(
    sample: dict[str, pa.Array], lines: Indices, delimiter: str, decimal: str | None
) -> Iterator[Cells]:
    """How to read each column, from cells all over the sample, since it may be sorted."""
    given = {name: values_of(cells) for name, cells in sample.items()}
    order = np.random.default_rng(0).permutation(len(lines))
    judged = {
        n: Counter(v.take(order[order < len(v)][:_JUDGED]).tolist()) for n, v in given.items()
    }
    marks = {name: _marks(given[name]) for name, seen in judged.items() if mostly_numbers(seen)}
    proven = {mark for seen in marks.values() for mark in seen if mark != "either"}
    usual = decimal or (proven.pop() if len(proven) == 1 else None)
    for name, seen in judged.items():
        if (own := marks.get(name)) is None:
            yield Cells("text") if seen else Cells("any", usual, not usual and delimiter == ";")
        elif not own and pc.match_substring_regex(given[name], f"^({_CODE.pattern})$").true_count:
            yield Cells("codes")
        elif "." in own and "," in own and not decimal:
            a, b = (
                f"{quote(own[m])} on line {lines[sample[name].index(own[m]).as_py()]}" for m in ".,"
            )
            raise InputError(
                f"column {name!r} has both {a} and {b}. Write its numbers one way,"
                " or name the decimal mark with --decimal"
            )
        else:
            mark = decimal or next((mark for mark in ".," if mark in own), usual)
            doubt = not mark and (delimiter == ";" or "," in own.get("either", ""))
            # Between commas, 1.234 may be a decimal whatever the other columns say.
            doubt |= list(own) == ["either"] and "." in own["either"] and mark == delimiter
            yield Cells("numbers", mark, doubt and not decimal, decimal or _money_mark(seen))


def _marks(cells: pa.Array) -> dict[str, str]:
    """The first cell that needs a decimal ".", the first that needs ",", and "either"."""
    marks: dict[str, str] = {}
    for cell in cells.filter(pc.match_substring_regex(cells, "[.,]")).unique()[:_JUDGED].tolist():
        fits = [mark for mark in ".," if NUMERALS[mark].fullmatch(cell)]
        if fits and not _GROUPS_ONLY.fullmatch(cell):
            marks.setdefault(fits[0] if len(fits) == 1 else "either", cell)
    return marks


def _money_mark(cells: Iterable[str]) -> str | None:
    fits = {"".join(amount_by_mark(cell)) for cell in cells if read_amount(cell)} - {".,"}
    return fits.pop() if len(fits) == 1 else None
