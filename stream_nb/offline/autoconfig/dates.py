"""A pattern that tells dates from other text.

It does not read them, so whether 01-02-03 is in January need not be settled.
"""

import re

_DAY = r"(?:0?[1-9]|[12]\d|3[01])"
_MONTH = r"(?:0?[1-9]|1[0-2])"
_YEAR = r"[12]\d{3}"
_NAME = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_NTH = rf"{_DAY}(?:st|nd|rd|th|\.)?"
_DAYS = (
    rf"{_YEAR}[-/.]{_MONTH}[-/.]{_DAY}",  # 2024-01-31
    rf"{_DAY}[-/.]{_DAY}[-/.]{_YEAR}",  # 31.01.2024 or 1/31/2024
    rf"{_DAY}[-/]{_DAY}[-/]\d\d|\d\d[-/]{_MONTH}[-/]{_DAY}",  # 1/31/24 or 24-01-31
    rf"(?=.{{8}}){_DAY}\.{_MONTH}\.\d\d",  # in full, unlike a version such as 3.1.12
    rf"{_NTH}[-/ ]?{_NAME}[-/, ]*(?:{_YEAR}|\d\d)",  # 31st Jan 2024
    rf"{_NTH}[-/ ](?:de )?[^\W\d_]{{3,10}}\.?[-/ ](?:de )?(?:19|20)\d\d",  # in any language
    rf"{_NAME}[-/ ]+{_NTH}(?:[-/, ]+(?:{_YEAR}|\d\d)|(?= \d\d:))",  # January 31, 2024
    rf"{_YEAR}[-/ ]{_NAME}[-/ ]{_DAY}|{_YEAR}年{_MONTH}月{_DAY}日",
)
_MONTHS = rf"(?:19|20)\d\d[-/]{_MONTH}|{_MONTH}/(?:19|20)\d\d|{_NAME}[- ](?:{_YEAR}|\d\d)"
_WEEKDAY = r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? "
_CLOCK = r"(?:[T :]|, | at )\d\d?:\d\d[\d:.,]*[\w\s:+-]{0,16}"

DATE = re.compile(rf"(?:{_WEEKDAY})?(?:{'|'.join(_DAYS)})(?:{_CLOCK}|Z)?|{_MONTHS}", re.IGNORECASE)
