"""Ids that can stay bytes from the input to the output and the join."""

from collections.abc import Sequence
from typing import Any

from stream_nb.kernels.buffers import Spans
from stream_nb.kernels.jit import entry_point
from stream_nb.records.blobs import Blobs
from stream_nb.records.values import MAX_NAME_LENGTH

_SPACE, _QUOTE, _BACKSLASH, _DELETE = b' "\\\x7f'


class AsciiIds(Blobs):
    """Ids kept as bytes, since they are short, visible ASCII that JSON need not escape.

    Most ids are like this, and it spares making a string of each. Indexing still gives strings.
    """

    @classmethod
    def if_all(cls, texts: Sequence[Any]) -> "AsciiIds | None":
        """Return the texts as ids without copying, or None unless all are such bytes."""
        if isinstance(texts, Blobs) and len(texts) and _are_ascii_ids(texts.spans, MAX_NAME_LENGTH):
            return cls(texts.data, texts.starts, texts.sizes)
        return None

    @classmethod
    def if_all_quoted(cls, json_values: Blobs) -> "AsciiIds | None":
        """Return JSON values without their quotes, or None unless all are strings of this kind."""
        data, starts, sizes = json_values.spans
        if not (sizes.all() and (data.take(starts) == _QUOTE).all()):
            return None
        return cls.if_all(Blobs(json_values.data, starts + 1, sizes - 2))

    def _read(self, pieces: list[bytes]) -> list[Any]:
        """Decode the ids, so that they read as strings."""
        return list(map(bytes.decode, pieces))


@entry_point
def _are_ascii_ids(spans: Spans, longest: int) -> bool:
    """Tell whether each span is 1 to `longest` visible ASCII bytes, with no quote or backslash."""
    for index in range(len(spans.sizes)):
        start = spans.starts[index]
        size = spans.sizes[index]
        if not 0 < size <= longest:
            return False
        for at in range(start, start + size):
            if not _SPACE < spans.data[at] < _DELETE or spans.data[at] in (_QUOTE, _BACKSLASH):
                return False
    return True
