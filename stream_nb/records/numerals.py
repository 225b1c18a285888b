"""Numbers as people write them: in groups of thousands, with either decimal mark, as money."""

import re

_GAPS = "'\u2019\u00a0\u202f"  # between thousands, whatever the decimal mark


def _numeral(point: str, separators: str) -> re.Pattern[str]:
    """Return the pattern of a number with this decimal mark and these thousands separators."""
    grouped = f"[1-9][0-9]{{0,2}}(?:[{separators}][0-9]{{3}})+|"
    digits = f"(?:(?:{grouped}[0-9]+)(?:[{point}][0-9]*)?|[{point}][0-9]+)"
    # Accounts write (2.50) or 2.50- for -2.50. Without a mark, (2) and 2- may be anything.
    owed = rf"(?=.*[.,])(?:\({digits}\)|{digits}-)"
    return re.compile(f"[-+\u2212]?{digits}(?:[eE][-+]?[0-9]+)?|{owed}")


# By decimal mark; None where nothing has shown it.
NUMERALS = {
    None: _numeral(".", _GAPS),
    ".": _numeral(".", "," + _GAPS),
    ",": _numeral(",", ". " + _GAPS),
}

# The currencies, and per cent.
_UNIT = re.compile(
    r"%|(?:US|AU|CA|HK|MX|NZ|[ACRS])?\$|[£¥\u20a0-\u20c0\u0e3f\uffe5円元]|zł|Kč|kr\.?"
    "|AUD|BRL|CAD|CHF|CNY|CZK|DKK|EUR|GBP|HKD|INR|JPY|KRW|MXN|NOK|NZD|PLN|SEK|SGD|USD|ZAR"
)
# An amount without its currency: a sign or an opening bracket, the digits, a closing bracket.
_SIGNED = re.compile(r"([-+\u2212(]?)\s*([0-9.,](?:.*[0-9])?)\s*(\)?)")
# India's grouping, as in 12,34,567.
_LAKHS = re.compile(r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}(?:\.[0-9]+)?")
# Those who put these signs first write a lone comma only between thousands.
_COMMA_GROUPS = re.compile(r"[-+\u2212( ]*(?:US\$|[$£¥\uffe5₹₩])[^.]*,[^.]*")
_MAX_AMOUNT_LENGTH = 64
_CLOCK = re.compile(r"([0-9]{1,6}):([0-5][0-9])(?::([0-5][0-9](?:\.[0-9]{1,9})?))?")


def read_numeral(text: str, mark: str | None) -> float | None:
    """Return the number that a text means under this decimal mark, or None if it is no number."""
    if not NUMERALS[mark].fullmatch(text):
        return None
    digits = re.sub(f"[^-+0-9eE{mark or '.'}]", "", text.replace("\u2212", "-"))
    number = float(digits.rstrip("-").replace(",", "."))
    is_owed = text[-1] in "-)"
    return -number if is_owed else number


def amount_by_mark(text: str) -> dict[str, float]:
    """Return what an amount of money means under each decimal mark that fits it.

    "1,234 €" has two readings, between which the caller must choose. Text without exactly one
    currency sign or code has none. A percentage counts as an amount.
    """
    text = text.strip()
    if len(text) > _MAX_AMOUNT_LENGTH:
        return {}
    bare, units = _UNIT.subn("  ", text)  # no numeral holds two spaces
    if units != 1:
        return {}
    if bare.strip() == "-":  # zero, in a spreadsheet's accounting format
        return dict.fromkeys(".,", 0.0)
    parts = _SIGNED.fullmatch(bare.strip())
    if not parts:
        return {}
    prefix, digits, suffix = parts.groups()
    if (prefix == "(") != (suffix == ")") or "e" in digits.lower():
        return {}
    sign = 1 if prefix in ("", "+") else -1
    digits = digits.replace(" ", "\u00a0")
    if _LAKHS.fullmatch(digits):
        digits = digits.replace(",", "")
    readings = {mark: read_numeral(digits, mark) for mark in ".,"}
    return {mark: sign * number for mark, number in readings.items() if number is not None}


def read_amount(text: str) -> float | None:
    """Return an amount of money, or None unless the text alone leaves no doubt of its size.

    >>> [read_amount(text) for text in ("$1,234", "(1.234,50 €)", "1,234 €", "$1,23")]
    [1234.0, -1234.5, None, None]
    """
    amounts = amount_by_mark(text)
    if amounts and _COMMA_GROUPS.fullmatch(text.strip()):
        return amounts.get(".")
    return amounts.popitem()[1] if len(set(amounts.values())) == 1 else None


def read_clock(text: str) -> float | None:
    """Return a time of day or a duration in seconds, or None if the text is neither.

    >>> [read_clock(text) for text in ("06:17", "66:05:01.5", "3:1")]
    [22620.0, 237901.5, None]
    """
    match = _CLOCK.fullmatch(text.strip())
    if not match:
        return None
    hours, minutes, seconds = map(float, match.groups("0"))
    return 3600 * hours + 60 * minutes + seconds
