"""A step's decoded messages as the items that a joiner takes."""

from collections.abc import Iterable, Sequence
from itertools import repeat
from typing import Any

import numpy as np

from stream_nb.formats.decoder import Decoded, Id
from stream_nb.join.joiner import Event, Label
from stream_nb.records.batch import Indices
from stream_nb.records.values import as_name


class Arrivals:
    """Unlabelled records that have an id will wait; labelled ones are learned at once."""

    def __init__(self, decoded: Decoded) -> None:
        self._decoded = decoded
        unlabelled = np.flatnonzero(~decoded.batch.labelled).tolist()
        rows = [row for row in unlabelled if decoded.ids[row] is not None]
        self.rows = np.array(rows, np.int64)
        self.ids = _canonical([decoded.ids[row] for row in rows])
        self.without_id = len(unlabelled) - len(rows)

    def items(
        self,
        times: Indices,
        since: Indices,
        context: int,
        events: Iterable[Any],
        origins: Iterable[Any],
    ) -> tuple[list[Event | Label], Indices]:
        """In the order of their messages, and those messages' indices.

        `times` and `since` are a record clock's, for every message.
        """
        late, waiting = self._decoded.late, self._decoded.messages[self.rows]
        when = times[late.messages].tolist(), since[late.messages].tolist()
        items: list[Event | Label] = [
            *map(Event, self.ids, since[waiting].tolist(), repeat(context), events),
            *map(Label, _canonical(late.ids), *when, late.labels, origins),
        ]
        messages = np.concatenate([waiting, late.messages])
        order = np.argsort(messages, kind="stable")
        return [items[index] for index in order.tolist()], messages[order]


def _canonical(ids: Sequence[Id]) -> list[str]:
    """17, 17.0 and "17" are one id."""
    texts: Any = ids
    if set(map(type, ids)) == {str} and "".join(texts).isascii():
        return list(map(str.strip, texts))
    return [str(id) if type(id) is int else as_name(id) or "" for id in ids]
