"""Reading a column's text cells as numbers, codes or text.

The choice is made once, from a sample, so that where a chunk ends cannot change it.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stream_nb.errors import InputError, quote
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Coded, Column
from stream_nb.records.numerals import NUMERALS, amount_by_mark, read_amount, read_numeral
from stream_nb.records.values import MISSING_WORDS, json_number

_SAMPLED_CELLS = 1000  # of each column
# Digits that a number would damage: leading zeros, more than a float holds, a phone number.
_CODE = re.compile(r"0[0-9]+|-?[0-9]{16,}|\+[0-9]{7,}")
_FIRST_LONG_CODE = 1e15
# Addresses and phone numbers look like 192.168.100.200 or 612 345 678, so these prove nothing.
_GROUPS_ONLY = re.compile(r"[0-9]+(?:(?:\.[0-9]{3}){2,}|(?: [0-9]{3})+)")
# A number such as 1.234, whose mark could be for decimals or for thousands.
_EITHER = "^[-+\u2212(]?[1-9][0-9]{0,2}[.,][0-9]{3}[-)]?$"
# The cells that Arrow converts just as `CellReader.value` does.
_PLAIN = r"^-?(?:0|[1-9][0-9]{0,14})(?:[%s][0-9]+)?(?:[eE][-+]?[0-9]{1,2})?$"


@dataclass
class CellReader:
    """Converts one column's text cells to values.

    `codes` are digits that stay text. A column of `any` kind has shown no value, so its numbers
    are read as numbers, but its "NA" stays text.
    """

    kind: Literal["numbers", "codes", "text", "any"]
    decimal: str | None = None
    in_doubt: bool = False  # nothing says what 1.234 would mean
    money_mark: str | None = None  # the decimal mark of its amounts
    markers: dict[str, None] = field(default_factory=dict)  # the words read as missing so far

    def value(self, cell: str) -> float | str | None:
        """Return a trimmed cell as a number where it is one, None where it is missing, or text."""
        if not cell:
            return None
        if self.kind in ("numbers", "codes") and cell.lower() in MISSING_WORDS:
            self.markers[cell] = None
            return None
        if self.kind in ("text", "codes") or _CODE.fullmatch(cell):
            return cell
        number = read_numeral(cell, self.decimal)
        if number is None and self.money_mark:
            # An amount stays text, unless only its column tells its size.
            number = amount_by_mark(cell).get(self.money_mark)
            number = None if number == read_amount(cell) else number
        return json_number(number) if number is not None and math.isfinite(number) else cell

    def column(self, cells: pa.Array) -> Column:
        """Return `value` of each trimmed cell, as a float array if none of them is text.

        Arrow converts the plain numerals at once, so that only odd cells go through Python.
        """
        if self.kind in ("text", "codes"):
            return self._by_value(cells)
        values = _plain_numbers(cells, self.decimal or ".")
        odd = np.isnan(values)
        if odd.any():
            others = self._by_value(cells.filter(odd))
            if str in map(type, others.values):
                values = np.array(list(map(json_number, values.tolist())), object)
            values[odd] = np.array(others.values, values.dtype)[others.codes]
        return values.tolist() if values.dtype == object else values

    def require_unambiguous(self, name: str, cells: pa.Array, lines: Indices) -> None:
        """Raise InputError at a number such as 1.234 if the decimal mark is unknown.

        A guess could be wrong by a factor of a thousand.
        """
        if self.in_doubt:
            row = pc.index(pc.match_substring_regex(cells, _EITHER), True).as_py()
            if row >= 0:
                raise InputError(
                    f"column {name!r} has {quote(cells[row].as_py())} on line {lines[row]}, whose"
                    " mark could be for decimals or for thousands. Name the decimal mark with"
                    " --decimal . or --decimal ,"
                )

    def _by_value(self, cells: pa.Array) -> Coded:
        """Return `value` of each cell, converting each distinct cell only once."""
        encoded = cells.dictionary_encode()
        distinct = encoded.dictionary.to_numpy(zero_copy_only=False, writable=True)
        read = distinct == "" if self.kind == "text" else slice(None)  # other text stays as it is
        distinct[read] = list(map(self.value, distinct[read]))
        return Coded(encoded.indices.to_numpy(), distinct.tolist())


def _plain_numbers(cells: pa.Array, decimal: str) -> np.ndarray:
    """Convert the cells that Arrow reads just as `CellReader.value` does. The others give NaN."""
    if decimal == ".":
        # Most columns are all numerals, and converting those takes a third of the time of a match.
        with suppress(pa.ArrowInvalid):
            filled = pc.if_else(pc.equal(cells, ""), None, cells)
            numbers = np.array(filled.cast(pa.float64()))
            # Codes such as 007 or +15551234567 sort before "1", unlike other whole numbers but 0.
            whole = np.flatnonzero(numbers == np.floor(numbers))
            digits = cells.take(whole)
            may_be_code = np.asarray(pc.less(digits, "1")) & (numbers[whole] > 0)
            may_be_code |= np.asarray(pc.starts_with(digits, "00"))
            numbers[whole[may_be_code]] = np.nan
            numbers[np.abs(numbers) >= _FIRST_LONG_CODE] = np.nan
            return numbers
    digits = pc.if_else(pc.match_substring_regex(cells, _PLAIN % decimal), cells, None)
    digits = pc.replace_substring(digits, ",", ".") if decimal == "," else digits
    return np.array(digits.cast(pa.float64()))


def is_number(cell: str) -> bool:
    """Tell whether a cell is a numeral with either decimal mark, or an amount of money."""
    return bool(
        NUMERALS["."].fullmatch(cell) or NUMERALS[","].fullmatch(cell) or amount_by_mark(cell)
    )


def mostly_numbers(counts: Counter[str]) -> bool:
    """Tell whether at least half of the counted cells are numbers, leaving missing ones aside."""
    given = {cell: n for cell, n in counts.items() if cell.lower() not in MISSING_WORDS}
    numbers = sum(n for c, n in given.items() if is_number(c) and not _GROUPS_ONLY.fullmatch(c))
    return numbers > 0 and 2 * numbers >= sum(given.values())


def without_missing(cells: pa.Array) -> pa.Array:
    """Return the cells that could not stand for a missing value, as "" and "NA" could."""
    return cells.filter(pc.invert(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_WORDS))))


def choose_readers(
    sample: dict[str, pa.Array], lines: Indices, delimiter: str, decimal: str | None
) -> Iterator[CellReader]:
    """Yield a reader for each sampled column, with its kind and its decimal mark.

    The user's `decimal` comes first, then the mark that the column's own cells prove, and then
    the one that all other columns agree on.
    """
    given = {name: without_missing(cells) for name, cells in sample.items()}
    # From all over the sample, since it may be sorted.
    order = np.random.default_rng(0).permutation(len(lines))
    counts = {
        name: Counter(cells.take(order[order < len(cells)][:_SAMPLED_CELLS]).tolist())
        for name, cells in given.items()
    }
    examples = {name: _mark_examples(given[name]) for name in given if mostly_numbers(counts[name])}
    proven = {mark for own in examples.values() for mark in own if mark != "either"}
    file_mark = decimal or (proven.pop() if len(proven) == 1 else None)
    for name, seen in counts.items():
        own = examples.get(name)
        if not seen:
            yield CellReader("any", file_mark, in_doubt=not file_mark and delimiter == ";")
        elif own is None:
            yield CellReader("text")
        elif not own and pc.match_substring_regex(given[name], f"^({_CODE.pattern})$").true_count:
            yield CellReader("codes")
        elif "." in own and "," in own and not decimal:
            raise _mixed_marks(name, own, sample[name], lines)
        else:
            mark = decimal or next((mark for mark in ".," if mark in own), file_mark)
            in_doubt = not decimal and _is_mark_in_doubt(mark, own, delimiter)
            yield CellReader("numbers", mark, in_doubt, decimal or _money_mark(seen))


def _is_mark_in_doubt(mark: str | None, examples: dict[str, str], delimiter: str) -> bool:
    """Tell whether a column's 1.234 or 1,234 could be misread, given its likeliest decimal mark."""
    if mark is None:
        # Semicolons suggest a country that writes decimal commas.
        return delimiter == ";" or "," in examples.get("either", "")
    # Between commas, 1.234 may be a decimal whatever the other columns say.
    return mark == delimiter and list(examples) == ["either"] and "." in examples["either"]


def _mixed_marks(
    name: str, examples: dict[str, str], cells: pa.Array, lines: Indices
) -> InputError:
    """Return the error for a column with both decimal marks, which shows a cell of each."""

    def shown(cell: str) -> str:
        return f"{quote(cell)} on line {lines[cells.index(cell).as_py()]}"

    return InputError(
        f"column {name!r} has both {shown(examples['.'])} and {shown(examples[','])}."
        " Write its numbers one way, or name the decimal mark with --decimal"
    )


def _mark_examples(cells: pa.Array) -> dict[str, str]:
    """Return the first cell that needs a decimal ".", that needs ",", and that fits "either"."""
    examples: dict[str, str] = {}
    marked = cells.filter(pc.match_substring_regex(cells, "[.,]"))
    for cell in marked.unique()[:_SAMPLED_CELLS].tolist():
        fits = [mark for mark in ".," if NUMERALS[mark].fullmatch(cell)]
        if fits and not _GROUPS_ONLY.fullmatch(cell):
            examples.setdefault(fits[0] if len(fits) == 1 else "either", cell)
    return examples


def _money_mark(cells: Iterable[str]) -> str | None:
    """Return the decimal mark that a column's amounts of money prove, if they agree on one."""
    fits = {"".join(amount_by_mark(cell)) for cell in cells if read_amount(cell)} - {".,"}
    return fits.pop() if len(fits) == 1 else None
