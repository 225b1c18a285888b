"""The usual ids, which can stay bytes from the input to the output and the join."""

from collections.abc import Sequence
from typing import Any

from stream_nb.kernels.buffers import Spans
from stream_nb.kernels.jit import entry_point
from stream_nb.records.blobs import Blobs
from stream_nb.records.values import MAX_NAME_LENGTH

_SPACE, _QUOTE, _BACKSLASH, _DELETE = b' "\\\x7f'


class Words(Blobs):
    """Short, visible ASCII that JSON need not escape. They read as strings."""

    @classmethod
    def if_all(cls, texts: Sequence[Any]) -> "Words | None":
        if isinstance(texts, Blobs) and len(texts) and _are_words(texts.spans, MAX_NAME_LENGTH):
            return cls(texts.data, texts.starts, texts.sizes)
        return None

    @classmethod
    def if_all_quoted(cls, json_values: Blobs) -> "Words | None":
        data, starts, sizes = json_values.spans
        if not (sizes.all() and (data.take(starts) == _QUOTE).all()):
            return None
        return cls.if_all(Blobs(json_values.data, starts + 1, sizes - 2))

    def _read(self, pieces: list[bytes]) -> list[Any]:
        return list(map(bytes.decode, pieces))


@entry_point
def _are_words(spans: Spans, longest: int) -> bool:
    for index in range(len(spans.sizes)):
        start, size = spans.starts[index], spans.sizes[index]
        if not 0 < size <= longest:
            return False
        for at in range(start, start + size):
            if not _SPACE < spans.data[at] < _DELETE or spans.data[at] in (_QUOTE, _BACKSLASH):
                return False
    return True
