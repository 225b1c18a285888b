"""What one value means as a number, a name, a flag or a bag of tokens."""

import math
import unicodedata
from collections import Counter
from collections.abc import Mapping
from decimal import Decimal
from numbers import Real

import numpy as np

from stream_nb.errors import quote
from stream_nb.records.numerals import amount_by_mark, read_amount, read_clock
from stream_nb.records.tokens import tokenize

EXACT_INTEGERS = 2**53  # a float holds every integer below this exactly
# Squares of such numbers, weighted and summed over any stream, stay far inside a float's range.
MAX_NUMBER = 1e100
MAX_COUNT = 1e12
MAX_NAME_LENGTH = 1024
MAX_TOKENS = 50_000

# In lower case: what programs write in place of a number, a flag or a time. A name may be any.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "#n/a", "<na>", "?", "null", "none", "nan", "-", ".", "\\n"}
)
_FLAGS = dict.fromkeys(("true", "t", "yes", "y"), True)
_FLAGS |= dict.fromkeys(("false", "f", "no", "n"), False)
# pandas writes the first of each pair; Excel and R write the second.
BOOLEAN_SPELLINGS = {"true": ("True", "TRUE"), "false": ("False", "FALSE")}
RESPELLED = {other: name for name, others in BOOLEAN_SPELLINGS.items() for other in others}


class BadValueError(ValueError):
    """A value that its field cannot have, which makes its record a dead letter.

    `reason` is a fixed code, and the message continues a sentence that starts with the field's
    name.
    """

    def __init__(self, reason: str, value: object, problem: str) -> None:
        super().__init__(f"is {quote(value)}, which {problem}")
        self.reason = reason


def is_missing_word(value: object) -> bool:
    """Tell whether a value is text such as "", "-" or "NA", which stands for no number."""
    return isinstance(value, str) and value.strip().lower() in MISSING_WORDS


def as_number(value: object) -> float:
    """Read a number, or a text such as "$5", "5%" or "5:00", as a float; NaN if it is missing.

    Anything else raises BadValueError, as does a number so large that statistics would overflow.
    """
    if value is None or is_missing_word(value):
        return math.nan
    # float() reads "1_0" as 10, which no data source means.
    readable = isinstance(value, str) and "_" not in value
    try:
        if not (readable or isinstance(value, Real | Decimal | np.bool_)):
            raise ValueError
        number = float(value)  # type: ignore[arg-type]
    except OverflowError:
        number = math.inf
    except ValueError:
        number = _as_amount(value)
    if abs(number) > MAX_NUMBER:
        raise BadValueError("out_of_range", value, f"is beyond the limit of {MAX_NUMBER:g}")
    return number


def _as_amount(value: object) -> float:
    """Read a value that is no plain number as an amount or a clock's time, or raise BadValueError.

    An amount such as "1,234 €" is refused, since a guess could be wrong by a factor of 1,000.
    """
    text = value if isinstance(value, str) else ""
    amount = read_clock(text) if ":" in text else read_amount(text)
    if amount is not None:
        return amount
    problem = "is not a number"
    if amount_by_mark(text):
        problem = (
            "is an amount whose mark could be for decimals or for thousands. Write a plain number,"
            " or for a CSV file give --decimal"
        )
    raise BadValueError("bad_value", value, problem) from None


def as_count(value: object) -> float:
    """Read a weight or a token's count, which must not be negative or huge. NaN is missing."""
    count = value if type(value) is float else as_number(value)
    if count < 0 or count > MAX_COUNT:
        raise BadValueError("out_of_range", value, f"is not between 0 and {MAX_COUNT:g}")
    return count


def as_name(value: object) -> str | None:
    """Read a class, category or token as a trimmed string, or None if it is missing.

    Equal numbers and a boolean's spellings each give one name, whichever program wrote them.

    >>> [as_name(value) for value in (1, 1.0, " 1 ", True, "True", "Yes", "")]
    ['1', '1', '1', 'true', 'true', 'Yes', None]
    """
    text = as_text(value)
    return text and respelled(text)


def respelled(name: str) -> str:
    """Return the name with a boolean spelled as in JSON."""
    return RESPELLED.get(name, name)


def as_text(value: object) -> str | None:
    """Read a string, number or boolean as trimmed, normalised text, or None if it is missing.

    Unlike `as_name` it keeps the case of "True", so it suits ids.
    """
    if isinstance(value, str):
        name = unicodedata.normalize("NFC", value.strip())
        if len(name) > MAX_NAME_LENGTH:
            raise BadValueError("too_large", value, f"is over {MAX_NAME_LENGTH} characters long")
        try:
            name.encode()
        except UnicodeEncodeError:
            raise BadValueError("bad_value", value, "is not valid Unicode") from None
        return name or None
    if value is None:
        return None
    if type(value) is int and abs(value) < EXACT_INTEGERS:  # as below, but faster
        return str(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if not isinstance(value, Real | Decimal):
        raise BadValueError("bad_value", value, "is not a string, a number or a boolean")
    number = as_number(value)
    if math.isnan(number):
        return None
    return str(int(value)) if number.is_integer() else repr(number)  # type: ignore[arg-type]


def as_flag(value: object, threshold: float) -> bool | None:
    """Read a bernoulli feature's value as a boolean, or None if it is missing.

    Booleans and words such as "yes" count as they are. A number is true above the threshold.
    """
    if isinstance(value, bool | np.bool_):
        return bool(value)
    word = value.strip().lower() if isinstance(value, str) else ""
    if word in _FLAGS:
        return _FLAGS[word]
    number = as_number(value)
    return None if math.isnan(number) else number > threshold


def as_bag(value: object) -> Mapping[str, float]:
    """Read a text, a list of tokens or `{token: count}` as each token's count, if above 0."""
    if isinstance(value, Mapping):
        _limit_tokens(value, len(value))
        bag: dict[str, float] = {}
        for token, given in value.items():
            name = as_name(token)
            count = as_count(given)
            if name is not None and count > 0:
                bag[name] = bag.get(name, 0.0) + count
        return bag
    return Counter(as_tokens(value))


def as_tokens(value: object) -> list[str]:
    """Read a text or a list of tokens as its tokens, in order and with their repeats."""
    if isinstance(value, list | tuple | np.ndarray):
        _limit_tokens(value, len(value))
        return list(filter(None, map(as_name, value)))
    # A text column of a spreadsheet can hold a bare number.
    tokens = tokenize(value if isinstance(value, str) else as_name(value) or "")
    _limit_tokens(value, len(tokens))
    return tokens


def _limit_tokens(value: object, count: int) -> None:
    """Reject a value with too many tokens, so that one record cannot stall the others."""
    if count > MAX_TOKENS:
        raise BadValueError("too_large", value, f"has more than {MAX_TOKENS:,} tokens")


def json_number(number: float) -> int | float | str | None:
    """Return a float as JSON would hold it: whole numbers as integers, and NaN as None.

    JSON has no infinity either. It becomes text, which validation still rejects for what it is.

    >>> [json_number(number) for number in (3.0, 0.5, math.nan, math.inf)]
    [3, 0.5, None, 'inf']
    """
    if math.isfinite(number):
        return int(number) if number.is_integer() and abs(number) < EXACT_INTEGERS else number
    return None if math.isnan(number) else str(number)
