"""The options with which a user says how a file is to be read."""

import re
from dataclasses import dataclass

from stream_nb.errors import InputError, quote
from stream_nb.records.time_formats import check_time_format


@dataclass(frozen=True)
class FileOptions:
    """Answers for what a file leaves ambiguous. None means: tell it from the file."""

    delimiter: str | None = None
    decimal: str | None = None
    header: bool | None = None
    encoding: str | None = None  # None is UTF-8
    time_format: str | None = None

    def __post_init__(self) -> None:
        """Raise InputError for an option that no file could be read with."""
        if self.decimal not in (None, ".", ","):
            raise InputError(f"--decimal must be . or , and not {quote(self.decimal)}")
        if self.delimiter is not None and not re.fullmatch(r"[\t !#-~]", self.delimiter):
            raise InputError(f"--delimiter must be one character, not {quote(self.delimiter)}")
        if self.time_format is not None:
            check_time_format(self.time_format)
        try:
            "a".encode(self.encoding or "utf-8")
        except (LookupError, ValueError):
            raise InputError(
                f"--encoding {quote(self.encoding)} is not a text encoding, such as cp1252,"
                " latin-1 or utf-16"
            ) from None
