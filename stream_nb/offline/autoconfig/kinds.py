"""What one field's values say about its kind, and whether it is worth learning from."""

import re
from collections import Counter
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.dates import DATE
from stream_nb.offline.autoconfig.sample import SampledField, thin
from stream_nb.records.fields import FieldType
from stream_nb.records.schema import Kind
from stream_nb.records.tokens import tokenize
from stream_nb.records.values import MAX_NAME_LENGTH, MAX_NUMBER, BadValueError, as_bag, as_number

MAX_CODES = 10
# A value that its kind cannot read costs the whole record, so few are tolerated.
MAX_STRAY_SHARE = 0.05
# In fewer rows, any field may happen to be all distinct or in order.
ENOUGH_ROWS = 20

_FLAGS = {"true", "false", "yes", "no", "0", "1", "0.0", "1.0"}
_ID_WORDS = {"id", "uuid", "guid"}
_CODE_WORDS = _ID_WORDS | {"code", "zip", "zipcode", "postcode", "mcc", "sku"}
_TIME_WORDS = {"date", "datetime", "timestamp", "ts", "at", "epoch", "created", "updated"}
_DIGITS = re.compile(r"\d+")
_PADDED_CODE = re.compile(r"0\d+|\+\d{7,}|\d{16,}")
_HEX_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}", re.IGNORECASE)
# What pandas and R call a row index that was saved without a name.
_INDEX_NAME = re.compile(r"unnamed: 0(\.\d+)*|__index_level_0__|\.\.\.1|index|level_0")


@dataclass(frozen=True)
class Assessment:
    kind: Kind  # for a field that is left out, the kind that would suit it best
    seen: str
    objection: str | None = None  # why it is left out
    is_id: bool = False
    is_time: bool = False
    strays: int = 0  # values that the kind cannot read


def assess(field: SampledField, declared: FieldType | None = None) -> Assessment:
    if not field.values:
        return Assessment("categorical", "no values", "always missing in the sample")
    if field.counts.total() * 2 <= len(field.values):
        return _assess_bags(field)
    if _INDEX_NAME.fullmatch(field.name.strip().lower()) and (assessment := as_row_number(field)):
        return assessment
    if declared and field.is_scalar and (assessment := _assess_declared(field, declared)):
        return assessment if assessment.is_time else _unless_constant(field, assessment)
    if len(field.counts) <= len(_FLAGS) and field.is_scalar:
        spellings = {str(value).strip().lower() for value in field.counts}
        if spellings <= _FLAGS and not named_as_id(field):
            return _unless_constant(field, Assessment("bernoulli", f"a flag: {_examples(field)}"))
    if _mostly(_PADDED_CODE, field, share=0.05):
        return _unless_constant(field, _assess_names(field))
    numbers = distinct_numbers(field)
    times = np.fromiter(field.counts.values(), np.int64)
    readable = int(times[~np.isnan(numbers)].sum())
    strays = len(field.values) - readable
    if strays <= max(MAX_STRAY_SHARE * len(field.values), 1) and readable > 2 * strays:
        return _unless_constant(field, _assess_numbers(field, numbers[~np.isnan(numbers)], strays))
    if readable > strays and len(field.counts) > 5 * MAX_CODES:
        seen = f"numbers, but {strays / len(field.values):.0%} are not, such as {_stray(field)}"
        return Assessment("gaussian", seen, f"{seen}, and those records would be rejected")
    return _unless_constant(field, _assess_names(field))


def as_row_number(field: SampledField) -> Assessment | None:
    """For a field that is named like one. Its rows may since have been filtered or joined."""
    numbers, count = distinct_numbers(field), len(field.values)
    if not (field.is_scalar and ((numbers >= 0) & (numbers % 1 == 0)).all()):
        return None
    restarts = len(numbers) > MAX_CODES and (np.diff(numbers) == 1).all()
    if len(numbers) * 2 <= count and not restarts:
        return None
    seen = f"whole numbers from {numbers.min():.0f} to {numbers.max():.0f}"
    return Assessment("gaussian", seen, f"a row number: {seen}", is_id=len(numbers) == count)


def _assess_declared(field: SampledField, declared: FieldType) -> Assessment | None:
    """By the type that its schema gives it. None where only its values can tell."""
    base, examples = declared.base, _examples(field)
    if base == "time":
        objection = f"a timestamp, such as {quote(field.values[0])}"
        return Assessment("categorical", examples, objection, is_time=True)
    if base == "flag" and field.types == {bool}:
        return Assessment("bernoulli", f"a flag: {examples}")
    if base == "choice":
        return Assessment("categorical", f"{len(field.counts):,} categories: {examples}")
    if base == "text" and _mostly(_DIGITS, field, share=1):
        return _assess_names(field)
    # Some databases declare every number as a decimal, ids too.
    if base == "fraction" and field.types <= {int, float} and not named_as_id(field):
        numbers = distinct_numbers(field)
        low, high = numbers.min(), numbers.max()
        if not (np.isnan(low) or _is_time(field, low, high)):
            return Assessment("gaussian", f"numbers from {low:.7g} to {high:.7g}")
    return None


def named_as_id(field: SampledField) -> bool:
    return bool(field.words) and field.words[-1] in _ID_WORDS


def distinct_numbers(field: SampledField) -> NDArray[np.float64]:
    """Each key of `field.counts` as a number; NaN where it is not one."""
    if field.types <= {int, float} and max(map(abs, field.counts)) <= MAX_NUMBER:
        return np.fromiter(field.counts, np.float64)
    if np.isnan([_number(value) for value in thin(field.values)]).all():
        return np.full(len(field.counts), np.nan)
    return np.fromiter(map(_number, field.counts), np.float64)


def _number(value: object) -> float:
    try:
        return as_number(value)
    except BadValueError:
        return np.nan


def _unless_constant(field: SampledField, assessment: Assessment) -> Assessment:
    if len(field.counts) > 1 or len(field.values) == 1:
        return assessment
    # One whole number says too little to rule out the others.
    kind = "gaussian" if field.types <= {int, float} else assessment.kind
    return Assessment(kind, assessment.seen, f"constant: always {_examples(field)} in the sample")


def _assess_numbers(field: SampledField, distinct: NDArray[np.float64], strays: int) -> Assessment:
    """`distinct` is in order of first appearance."""
    count, low, high = len(field.values) - strays, distinct.min(), distinct.max()
    whole = bool((distinct % 1 == 0).all())
    seen = f"{'whole ' * whole}numbers from {low:.7g} to {high:.7g}"
    if _is_time(field, low, high) and not named_as_id(field):
        objection = f"a timestamp, such as {quote(field.values[0])}"
        return Assessment("gaussian", seen, objection, is_time=True)
    if whole:
        if len(distinct) == count and _is_counter(distinct):
            return Assessment("gaussian", seen, f"an id: a counter of {seen}", is_id=True)
        singles = sum(times == 1 for times in field.counts.values())
        few = len(distinct) <= min(MAX_CODES, count / 10) and singles <= 1
        named = bool(field.words) and field.words[-1] in _CODE_WORDS
        if (
            few
            or named
            or low >= 1e15
            or (len(distinct) == count >= ENOUGH_ROWS and _ends_in_id(field))
        ):
            return _assess_names(field)
    if strays:
        seen += f"; {strays:,} not a number, such as {_stray(field)}"
    return Assessment("gaussian", seen, strays=strays)


def _ends_in_id(field: SampledField) -> bool:
    """As `orderId` does. Unlike an amount, an id has about the same length in every record."""
    lengths = {len(str(value)) for value in thin(field.values)}
    name = field.name.strip().casefold()
    return name.endswith("id") and not name.endswith(("paid", "bid")) and len(lengths) <= 2


def _is_time(field: SampledField, low: float, high: float) -> bool:
    named = not _TIME_WORDS.isdisjoint(field.words)
    if named and low >= 1900_01_01 and high <= 2100_12_31:
        return True
    # A spreadsheet's days since 1900: 1990 to 2050.
    if (named or field.words[-1:] == ["on"]) and low >= 32_874 and high <= 54_789:
        return True
    # Seconds since 1970, down to nanoseconds: 2001 to 2039, or wider if the name agrees.
    first, last = (1e8, 4.2e9) if named else (1e9, 2.2e9)
    return any(first * unit <= low and high <= last * unit for unit in (1, 1e3, 1e6, 1e9))


def _is_counter(distinct: NDArray[np.float64]) -> bool:
    steps = np.diff(distinct)
    if len(distinct) < ENOUGH_ROWS:
        return len(distinct) >= 5 and distinct[0] in (0, 1) and bool((steps == 1).all())
    shuffled = np.ptp(distinct) < 1.1 * len(distinct)
    # A table sorted by a measurement rises too, but in steps of every size.
    rising = (steps > 0).all() and np.median(steps) <= 3
    return bool(shuffled or rising)


def _assess_names(field: SampledField) -> Assessment:
    count, distinct = field.counts.total(), len(field.counts)
    texts = [str(value) for value in thin(field.values)]
    examples = _examples(field)
    if _mostly(DATE, field, share=0.9):
        objection = f"a timestamp, such as {quote(texts[0])}"
        return Assessment("categorical", examples, objection, is_time=True)
    words = fmean(map(_count_words, texts))
    varied = distinct > min(count / 2, 1000)
    links = sum("://" in text or text.startswith("/") for text in texts) * 2 > len(texts)
    if not named_as_id(field) and (words >= 4 or (varied and (words >= 1.5 or links))):
        return Assessment("multinomial", f"text, such as {quote(texts[0])}")
    seen = f"{distinct:,} categories: {examples}"
    evident = named_as_id(field) or _mostly(_HEX_ID, field, share=0.9)
    # A late label repeats its record's id.
    twice_at_most = evident and max(field.counts.values()) <= 2
    if max(map(len, texts)) > MAX_NAME_LENGTH:
        return Assessment("multinomial", seen, "not words, and too long to be categories")
    if twice_at_most or (distinct > 0.9 * count and (evident or count >= ENOUGH_ROWS)):
        objection = f"an id: {distinct:,} different values in {count:,}, such as {quote(texts[0])}"
        return Assessment("categorical", seen, objection, is_id=field.is_scalar)
    return Assessment("categorical", seen, strays=len(field.values) - count)


def _count_words(text: str) -> float:
    start = text[:200]
    # Scripts without spaces give about four tokens a word.
    return max(len(start.split()), 0 if start.isascii() else len(tokenize(start)) / 4)


def _assess_bags(field: SampledField) -> Assessment:
    some = thin(field.values)
    if not any(field.values):
        return Assessment("multinomial", "no tokens", "always empty in the sample")
    tokens: Counter[str] = Counter()
    unreadable = 0
    for value in some:
        try:
            tokens.update(as_bag(value).keys())
        except BadValueError:
            unreadable += 1
    common = ", ".join(quote(token) for token, _ in tokens.most_common(3))
    seen = f"{'token counts' if dict in field.types else 'lists of tokens'}: {common}"
    if unreadable > MAX_STRAY_SHARE * len(some):
        return Assessment("multinomial", seen, "holds lists or objects, where tokens are needed")
    items: list[Any] = [item for value in some if isinstance(value, list) for item in value]
    if sum(isinstance(item, float) and item % 1 != 0 for item in items) * 2 > len(items):
        return Assessment(
            "multinomial", seen, "lists of measurements; give each a field of its own"
        )
    if all(value == field.values[0] for value in field.values) and len(field.values) > 1:
        return Assessment("multinomial", seen, "constant in the sample")
    return Assessment("multinomial", seen)


def _mostly(pattern: re.Pattern[str], field: SampledField, share: float) -> bool:
    if str not in field.types:
        return False
    some = thin(field.values)
    matches = sum(isinstance(text, str) and bool(pattern.fullmatch(text.strip())) for text in some)
    return matches >= share * len(some)


def _examples(field: SampledField) -> str:
    common = ", ".join(quote(value) for value, _ in field.counts.most_common(3))
    return common + ", ..." * (len(field.counts) > 3)


def _stray(field: SampledField) -> str:
    return quote(next(value for value in field.values if np.isnan(_number(value))))
