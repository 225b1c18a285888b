"""Choosing a field's kind of feature from its values, or a reason to leave it out."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import compress
from statistics import fmean
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.dates import holds_times
from stream_nb.offline.autoconfig.sample import SampledField, thin
from stream_nb.records.fields import FieldType
from stream_nb.records.schema import Kind
from stream_nb.records.tokens import tokenize
from stream_nb.records.values import MAX_NAME_LENGTH, MAX_NUMBER, BadValueError, as_bag, as_number

MAX_CODES = 10  # so few different whole numbers are categories, and not measurements
# A value that its kind cannot read costs the whole record, so few are tolerated.
MAX_STRAY_SHARE = 0.05
# In fewer rows, any field may happen to be all distinct or in order.
ENOUGH_ROWS = 20
NEARLY_ALL = 0.9
_MIN_PADDED_SHARE = 0.05  # of values such as "007", which make a field of digits one of codes
_MIN_LONG_CODE = 1e15  # whole numbers of 16 digits or more are codes, such as card numbers
_MIN_MIXED_CODES = 3  # different ones; fewer may be slips of the hand
_MIN_HASH_RANGE = 2**30
_MIN_COUNTER_ROWS = 5
_EXAMPLES = 3
# Text has this many words on average; fewer will do if its values seldom repeat.
_WORDS_OF_TEXT = 4
_WORDS_OF_VARIED_TEXT = 1.5
_MAX_USUAL_CATEGORIES = 1000

_FLAGS = {"true", "false", "yes", "no", "0", "1", "0.0", "1.0"}
_TRUE = ({"true"}, {"yes"}, {"1"}, {"1.0"})
_ID_WORDS = {"id", "uuid", "guid"}
_CODE_WORDS = _ID_WORDS | {"code", "zip", "zipcode", "postcode", "mcc", "sku"}
_DIGITS = re.compile(r"\d+")
_PADDED_CODE = re.compile(r"0\d+|\+\d{7,}|\d{16,}")
_MIXED_CODE = re.compile(r"(?=.*\d)(?=.*[A-Z])[A-Z\d_-]+")
_HEX_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12,}", re.IGNORECASE)
# What pandas and R call a row index that was saved without a name.
_INDEX_NAME = re.compile(r"unnamed: 0(\.\d+)*|__index_level_0__|\.\.\.1|index|level_0")


@dataclass(frozen=True)
class Assessment:
    """What a field's sampled values show: its kind, and any reason not to learn from it."""

    kind: Kind  # for a field that is left out, the kind that would suit it best
    seen: str  # its values in a few words, for a comment in the config
    objection: str | None = None  # why it is left out
    is_id: bool = False
    is_time: bool = False
    is_suspect: bool = False  # of being a leak, so nothing is derived from it
    strays: int = 0  # values that the kind cannot read


def assess(field: SampledField, declared: FieldType | None = None) -> Assessment:
    """Choose a field's kind from its values and its declared type, or object to it as a feature.

    The first that fits decides: lists or token counts, a row number, the declared type, a flag,
    padded or mixed codes, numbers, and lastly categories or text.
    """
    if not field.values:
        return Assessment("categorical", "no values", "always missing in the sample")
    if field.counts.total() * 2 <= len(field.values):
        return _assess_bags(field)
    assessment = as_row_number(field) if _INDEX_NAME.fullmatch(field.name.strip().lower()) else None
    if assessment:
        return assessment
    assessment = _assess_declared(field, declared) if declared and field.is_scalar else None
    if assessment:
        return assessment if assessment.is_time else _unless_constant(field, assessment)
    if len(field.counts) <= len(_FLAGS) and field.is_scalar:
        spellings = {str(value).strip().lower() for value in field.counts}
        if (spellings <= _FLAGS or spellings == {"t", "f"}) and not named_as_id(field):
            return _unless_constant(field, Assessment("bernoulli", f"a flag: {_examples(field)}"))
    if _share_matches(_PADDED_CODE, field, share=_MIN_PADDED_SHARE):
        return _unless_constant(field, _assess_names(field))
    numbers = distinct_numbers(field)
    occurrences = np.fromiter(field.counts.values(), np.int64)
    readable = int(occurrences[~np.isnan(numbers)].sum())
    strays = len(field.values) - readable
    if strays and _are_mixed_codes(field, numbers):
        return _assess_names(field)
    if strays <= max(MAX_STRAY_SHARE * len(field.values), 1) and readable > 2 * strays:
        return _unless_constant(field, _assess_numbers(field, numbers[~np.isnan(numbers)], strays))
    if readable > strays and len(field.counts) > 5 * MAX_CODES:
        seen = f"numbers, but {strays / len(field.values):.0%} are not, such as {_stray(field)}"
        return Assessment("gaussian", seen, f"{seen}, and those records would be rejected")
    return _unless_constant(field, _assess_names(field))


def as_row_number(field: SampledField) -> Assessment | None:
    """Leave out a field that is named like a saved row index, if its values could be one.

    They need not be consecutive, since the rows may since have been filtered or joined.
    """
    numbers = distinct_numbers(field)
    count = len(field.values)
    if not (field.is_scalar and ((numbers >= 0) & (numbers % 1 == 0)).all()):
        return None
    restarts = len(numbers) > MAX_CODES and (np.diff(numbers) == 1).all()
    if len(numbers) * 2 <= count and not restarts:
        return None
    seen = f"whole numbers from {numbers.min():.0f} to {numbers.max():.0f}"
    return Assessment("gaussian", seen, f"a row number: {seen}", is_id=len(numbers) == count)


def _assess_declared(field: SampledField, declared: FieldType) -> Assessment | None:
    """Assess a field by the type that its schema declares, or return None if that does not tell."""
    base = declared.base
    examples = _examples(field)
    if base == "time":
        objection = f"a timestamp, such as {quote(field.values[0])}"
        return Assessment("categorical", examples, objection, is_time=True)
    if base == "flag" and field.types == {bool}:
        return Assessment("bernoulli", f"a flag: {examples}")
    if base == "choice":
        return Assessment("categorical", f"{len(field.counts):,} categories: {examples}")
    if base == "text" and _share_matches(_DIGITS, field, share=1):
        return _assess_names(field)
    # Some databases declare every number as a decimal, ids too.
    if base == "fraction" and field.types <= {int, float} and not named_as_id(field):
        numbers = distinct_numbers(field)
        low = numbers.min()
        high = numbers.max()
        if not (np.isnan(low) or _is_time(field)):
            return Assessment("gaussian", f"numbers from {low:.7g} to {high:.7g}")
    return None


def named_as_id(field: SampledField) -> bool:
    """Tell whether the last word of the field's name is "id" or the like."""
    return bool(field.words) and field.words[-1] in _ID_WORDS


def is_only_true(field: SampledField) -> bool:
    """Tell whether a field is true wherever it is present, as Protobuf's JSON writes a flag."""
    return field.is_scalar and {str(value).strip().lower() for value in field.counts} in _TRUE


def distinct_numbers(field: SampledField) -> NDArray[np.float64]:
    """Return each distinct value as a number or else NaN, in the order of `field.counts`."""
    if field.types <= {int, float} and max(map(abs, field.counts)) <= MAX_NUMBER:
        return np.fromiter(field.counts, np.float64)
    if np.isnan([_number(value) for value in thin(field.values)]).all():
        return np.full(len(field.counts), np.nan)
    return np.fromiter(map(_number, field.counts), np.float64)


def _number(value: object) -> float:
    """Return a value as a gaussian feature would read it, or NaN where that would reject it."""
    try:
        return as_number(value)
    except BadValueError:
        return np.nan


def _unless_constant(field: SampledField, assessment: Assessment) -> Assessment:
    """Return the assessment, with an objection if the field never varies and so tells nothing."""
    if len(field.counts) > 1 or len(field.values) == 1:
        return assessment
    # One whole number says too little to rule out the others.
    kind = "gaussian" if field.types <= {int, float} else assessment.kind
    return Assessment(kind, assessment.seen, f"constant: always {_examples(field)} in the sample")


def _assess_numbers(field: SampledField, distinct: NDArray[np.float64], strays: int) -> Assessment:
    """Assess a numeric field as a timestamp, a counter, codes, or else a gaussian measurement.

    `distinct` has its numbers in order of first appearance, and `strays` counts its other values.
    """
    count = len(field.values) - strays
    low = distinct.min()
    high = distinct.max()
    whole = bool((distinct % 1 == 0).all())
    seen = f"{'whole numbers' if whole else 'numbers'} from {low:.7g} to {high:.7g}"
    if _is_time(field) and not named_as_id(field):
        objection = f"a timestamp, such as {quote(field.values[0])}"
        return Assessment("gaussian", seen, objection, is_time=True)
    if whole:
        if len(distinct) == count and _is_counter(distinct):
            return Assessment("gaussian", seen, f"an id: a counter of {seen}", is_id=True)
        singles = sum(times == 1 for times in field.counts.values())
        few = len(distinct) <= min(MAX_CODES, count / 10) and singles <= 1
        named = bool(field.words) and field.words[-1] in _CODE_WORDS
        all_differ = len(distinct) == count >= ENOUGH_ROWS
        long = low >= _MIN_LONG_CODE or _are_hashes(distinct)
        if few or named or long or (all_differ and _ends_in_id(field)):
            return _assess_names(field)
    if strays:
        seen += f"; {strays:,} not a number, such as {_stray(field)}"
    return Assessment("gaussian", seen, strays=strays)


def _ends_in_id(field: SampledField) -> bool:
    """Tell whether a numeric field is an id with a name such as `orderId`.

    Unlike an amount such as `paid`, an id has about the same length in every record.
    """
    lengths = {len(str(value)) for value in thin(field.values)}
    name = field.name.strip().casefold()
    return name.endswith("id") and not name.endswith(("paid", "bid")) and len(lengths) <= 2


def _is_time(field: SampledField) -> bool:
    """Tell whether a field holds dates or timestamps, going by its name too."""
    return holds_times(field.words, thin(field.values))


def _are_mixed_codes(field: SampledField, numbers: NDArray[np.float64]) -> bool:
    """Tell whether codes such as 4711B stand among whole numbers, which are then codes too."""
    unread = compress(field.counts, np.isnan(numbers))
    codes = sum(bool(_MIXED_CODE.fullmatch(str(value).strip().upper())) for value in unread)
    return codes >= _MIN_MIXED_CODES and not (numbers % 1 > 0).any()


def _are_hashes(distinct: NDArray[np.float64]) -> bool:
    """Tell whether whole numbers lie evenly over a range of 31 bits or more, as no amount does."""
    span = np.ptp(distinct)
    if span < _MIN_HASH_RANGE or len(distinct) < ENOUGH_ROWS:
        return False
    places = (np.sort(distinct) - distinct.min()) / span
    # Kolmogorov and Smirnov's test, at one in a thousand.
    return bool(np.abs(places - np.linspace(0, 1, len(places))).max() < 2 / len(places) ** 0.5)


def _is_counter(distinct: NDArray[np.float64]) -> bool:
    """Tell whether distinct whole numbers count the records, in order or shuffled."""
    steps = np.diff(distinct)
    if len(distinct) < ENOUGH_ROWS:
        from_the_start = distinct[0] in (0, 1) and bool((steps == 1).all())
        return from_the_start and len(distinct) >= _MIN_COUNTER_ROWS
    shuffled = np.ptp(distinct) < 1.1 * len(distinct)  # they nearly fill their range
    # A table sorted by a measurement rises too, but in steps of every size.
    rising = (steps > 0).all() and np.median(steps) <= 3
    return bool(shuffled or rising)


def _assess_names(field: SampledField) -> Assessment:
    """Assess a field that is no measurement as a date, free text, an id, or else categories."""
    count = field.counts.total()
    distinct = len(field.counts)
    texts = [str(value) for value in thin(field.values)]
    examples = _examples(field)
    if str in field.types and _is_time(field) and not named_as_id(field):
        objection = f"a timestamp, such as {quote(texts[0])}"
        return Assessment("categorical", examples, objection, is_time=True)
    words = fmean(map(_count_words, texts))
    varied = distinct > min(count / 2, _MAX_USUAL_CATEGORIES)
    links = sum("://" in text or text.startswith("/") for text in texts) * 2 > len(texts)
    is_text = words >= _WORDS_OF_TEXT or (varied and (words >= _WORDS_OF_VARIED_TEXT or links))
    if is_text and not named_as_id(field):
        return Assessment("multinomial", f"text, such as {quote(texts[0])}")
    seen = f"{distinct:,} categories: {examples}"
    evident = named_as_id(field) or _share_matches(_HEX_ID, field, share=NEARLY_ALL)
    # A late label repeats its record's id.
    twice_at_most = evident and max(field.counts.values()) <= 2
    if max(map(len, texts)) > MAX_NAME_LENGTH:
        return Assessment("multinomial", seen, "not words, and too long to be categories")
    if twice_at_most or (distinct > NEARLY_ALL * count and (evident or count >= ENOUGH_ROWS)):
        objection = f"an id: {distinct:,} different values in {count:,}, such as {quote(texts[0])}"
        return Assessment("categorical", seen, objection, is_id=field.is_scalar)
    return Assessment("categorical", seen, strays=len(field.values) - count)


def _count_words(text: str) -> float:
    """Estimate the words at the start of a text, which tell free text from a category."""
    start = text[:200]
    # Scripts without spaces give about four tokens a word.
    return max(len(start.split()), 0 if start.isascii() else len(tokenize(start)) / 4)


def _assess_bags(field: SampledField) -> Assessment:
    """Assess a field of lists or objects as a bag of tokens, unless it holds something else."""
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
    common = ", ".join(quote(token) for token, _ in tokens.most_common(_EXAMPLES))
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


def _share_matches(pattern: re.Pattern[str], field: SampledField, share: float) -> bool:
    """Tell whether at least `share` of the field's values are text that matches the pattern."""
    if str not in field.types:
        return False
    some = thin(field.values)
    matches = sum(isinstance(text, str) and bool(pattern.fullmatch(text.strip())) for text in some)
    return matches >= share * len(some)


def _examples(field: SampledField) -> str:
    """Return the commonest values, quoted, to show in the config."""
    common = ", ".join(quote(value) for value, _ in field.counts.most_common(_EXAMPLES))
    return f"{common}, ..." if len(field.counts) > _EXAMPLES else common


def _stray(field: SampledField) -> str:
    """Return the first value that is not a number, quoted, to show in a message."""
    return quote(next(value for value in field.values if np.isnan(_number(value))))
