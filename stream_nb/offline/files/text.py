"""UTF-8 bytes to blocks of whole lines."""

import io
import re
from collections.abc import Iterator
from typing import IO

from stream_nb.errors import InputError
from stream_nb.offline.files.chunks import MAX_LINE_BYTES, NAME_THE_ENCODING, line_too_long


def text_blocks(stream: IO[bytes], size: int) -> Iterator[str]:
    """Of at least `size` characters. Any style of line end becomes a line feed."""
    # Bad bytes are carried along until their line is known.
    file, line = io.TextIOWrapper(stream, "utf-8-sig", "surrogateescape"), 1
    while text := file.read(size):
        rest = file.readline(MAX_LINE_BYTES + 1)
        if len(text.rpartition("\n")[2]) + len(rest.rstrip("\n")) > MAX_LINE_BYTES:
            raise line_too_long(line + text.count("\n"))
        text += rest
        if ("\0" in text or not text.isascii()) and (bad := re.search("[\0\udc80-\udcff]", text)):
            line += text.count("\n", 0, bad.start())
            fault = "has a NUL byte" if bad[0] == "\0" else "is not UTF-8 text"
            raise InputError(f"line {line} {fault}. {NAME_THE_ENCODING}")
        line += text.count("\n")
        yield text if text.endswith("\n") else text + "\n"
