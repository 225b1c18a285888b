"""The formats that a time may be written in, going by how it looks."""

import re
from datetime import UTC, datetime

from stream_nb.errors import InputError, quote

SPREADSHEET = "spreadsheet"
_DAY_MS = 86_400_000
# For each format that counts: its unit, and the time of its 0, in milliseconds.
COUNTS = {"seconds": (1000, 0), "milliseconds": (1, 0), SPREADSHEET: (_DAY_MS, -25_569 * _DAY_MS)}
DIGITS = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}  # by their number
_SPREADSHEET_DAYS = (32_874, 54_789)  # 1990 to 2050

_WRITTEN = re.compile(
    r"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
    r"(?P<date>.{6,20}?)"
    r"(?:(?P<gap>[T:_-]|,? +| at )\d\d?:\d\d(?P<seconds>:\d\d)?(?P<fraction>[.,]\d{1,6})?"
    r"(?P<half> ?[ap]m)?(?P<offset> ?(?:Z|[+-]\d\d:?\d\d))?(?P<utc> ?\(?(?:UTC|GMT)\)?)?"
    r"(?P<year> \d{4})?)?",
    re.IGNORECASE,
)
_PARTS = re.compile(r"(\d+|[a-z]+)", re.IGNORECASE)
# What a date's parts may mean, by their shape: Y has four digits, n one or two, and b is a word.
_ORDERS = {
    "Ynn": ["Ymd"],
    "Ybn": ["Ybd"],
    "nbY": ["dbY"],
    "nbn": ["dby"],
    "bnY": ["bdY"],
    "bnn": ["bdy"],
    "bn": ["bd"],  # with the year after the clock
    "nnY": ["dmY", "mdY"],
    "nnn": ["dmy", "mdy", "ymd"],
}
_SHORT_NAME = len("Mar")


def check_time_format(time_format: str) -> str:
    """Return a format that can give a date, or raise InputError."""
    if time_format in COUNTS:
        return time_format
    example = datetime(2001, 2, 3, tzinfo=UTC)
    try:
        if datetime.strptime(example.strftime(time_format), time_format).date() == example.date():
            return time_format
    except (ValueError, TypeError, re.error):
        pass
    raise InputError(
        f"{quote(time_format)} is no format of a whole date. Give strptime's, such as"
        f' "%d/%m/%Y %H:%M", or one of: {", ".join(COUNTS)}'
    )


def number_format(number: float) -> str | None:
    """Return the format in which a number looks like a date, if there is one.

    >>> [number_format(number) for number in (2024030415, 45355.625, 1709564400, 60)]
    ['%Y%m%d%H', 'spreadsheet', None, None]
    """
    if _SPREADSHEET_DAYS[0] <= number <= _SPREADSHEET_DAYS[1]:
        return SPREADSHEET
    digits = f"{number:.0f}"
    time_format = digits_format(digits)
    if number % 1 or not time_format:
        return None
    try:
        datetime.strptime(digits, time_format)
    except ValueError:
        return None
    return time_format


def digits_format(digits: str) -> str | None:
    """Return the format of so many digits, if they begin as a year does."""
    return DIGITS.get(len(digits)) if digits.startswith(("19", "20")) else None


def text_formats(text: str) -> list[str]:
    """Return the strptime formats that have a text's shape: several if its order is in doubt.

    >>> text_formats("04/Mar/2024:15:00:00 +0000"), text_formats("4/3/2024 3:00 PM")
    (['%d/%b/%Y:%H:%M:%S %z'], ['%d/%m/%Y %I:%M %p', '%m/%d/%Y %I:%M %p'])
    """
    written = _WRITTEN.fullmatch(text)
    if not written:
        return []
    weekday = _PARTS.sub(lambda name: _directive("a", name[0]), written["weekday"] or "")
    clock = _clock_format(written) if written["gap"] else ""
    formats = [weekday + date + clock for date in _date_formats(written["date"])]
    return [each for each in formats if each.lower().count("%y") == 1]


def date_order(time_format: str) -> str:
    """Return the order of a format's day, month and year, such as "dmy"."""
    return "".join(re.findall("%([dmyY])", time_format)).lower()


def _date_formats(date: str) -> list[str]:
    """Return the formats that have the shape of a date without its clock."""
    pieces = _PARTS.split(date.replace("%", "%%"))
    parts = pieces[1::2]
    shape = "".join("b" if part.isalpha() else "Y" if len(part) > 2 else "n" for part in parts)
    orders = _ORDERS.get(shape, [])
    if shape.startswith("nn") and pieces[2].startswith("."):
        orders = orders[:1]  # where dates have dots, the day comes first
    formats = []
    for order in orders:
        pieces[1::2] = map(_directive, order, parts)
        formats.append("".join(pieces))
    return formats


def _directive(letter: str, part: str) -> str:
    """Return strptime's directive for a part, which is a capital for a name in full."""
    return f"%{letter.upper() if part.isalpha() and len(part) > _SHORT_NAME else letter}"


def _clock_format(written: re.Match[str]) -> str:
    """Return the format of all that follows the date."""

    def spaced(group: str, directive: str) -> str:
        text = written[group]
        return " " * text.startswith(" ") + directive if text else ""

    hours = "%I" if written["half"] else "%H"
    seconds = ":%S" if written["seconds"] else ""
    fraction = f"{written['fraction'][0]}%f" if written["fraction"] else ""
    clock = f"{written['gap']}{hours}:%M{seconds}{fraction}{spaced('half', '%p')}"
    return clock + spaced("offset", "%z") + (written["utc"] or "") + spaced("year", "%Y")
