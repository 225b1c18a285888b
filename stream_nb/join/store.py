"""What waits for its other half, on disk. Scratch space: a restart never reads it back."""

import os
import sqlite3
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import astuple

from stream_nb.errors import StreamNBError

WAITING, LABELLED, EARLY, JOINED = range(4)  # an event; with its label; a label alone; a memory
STEP_BYTES = 4_000_000  # of slots at once; as Python objects they take ten times that
_SLOT_BYTES = 200  # besides the event
_IDS_A_QUERY = 250
_SLOTS_A_WRITE = 100  # twice as fast as one at a time
_SMALL_EVENT_BYTES = 500


class Slot(msgspec.Struct, array_like=True, gc=False):
    """All that is known of one id."""

    id: str
    state: int
    deadline: int
    time: int  # the label's if there is one, else the event's
    label: str | None  # None also once a tombstone has taken it back
    context: int
    event: Any  # bytes, once the event's prediction is known
    born: int  # the join's progress when the id arrived
    stated: int | None = None  # the time of the latest label or tombstone


_COLUMNS = ", ".join(Slot.__struct_fields__)
_SELECT = f"SELECT {_COLUMNS} FROM slots"
_SCHEMA = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
PRAGMA secure_delete = OFF;
PRAGMA locking_mode = EXCLUSIVE;
CREATE TABLE slots ({columns}, origin);
CREATE UNIQUE INDEX by_id ON slots (id);
CREATE INDEX by_deadline ON slots (deadline);
"""


class SlotStore:
    def __init__(self, folder: Path | None, cache_kb: int = 32_000) -> None:
        self._largest_event = 0
        self._folder = folder or Path(tempfile.gettempdir())
        with self._blaming():
            self._folder.mkdir(parents=True, exist_ok=True)
            handle, path = tempfile.mkstemp(prefix="stream-nb-waiting-", dir=self._folder)
            os.close(handle)
            try:
                self._db = sqlite3.connect(path)
                self._close = weakref.finalize(self, self._db.close)
                self._db.executescript(_SCHEMA.format(columns=_COLUMNS))
                self._db.execute(f"PRAGMA cache_size = {-cache_kb}")
            finally:
                os.unlink(path)  # so that not even kill -9 leaves users' records behind

    def get(self, ids: Iterable[str]) -> dict[str, Slot]:
        return {row[0]: Slot(*row) for row in self._among(_SELECT, ids)}

    def event_bytes(self, ids: Sequence[str]) -> int:
        """At most, and without reading the events."""
        if self._largest_event <= _SMALL_EVENT_BYTES:
            return self._largest_event * len(ids)
        return int(
            sum(row[0] for row in self._among("SELECT total(length(event)) FROM slots", ids))
        )

    def due(self, until: int, born_by: int, room: int) -> tuple[list[Slot], bool]:
        """Soonest deadline first, until they fill `room` bytes; and whether those are all."""
        query = f"{_SELECT} WHERE deadline < ? AND born <= ? ORDER BY deadline"
        slots: list[Slot] = []
        with self._blaming(), closing(self._db.execute(query, (until, born_by))) as rows:
            for slot in starmap(Slot, rows):
                if room <= 0:
                    return slots, False
                slots.append(slot)
                room -= _SLOT_BYTES + len(slot.event or b"")
        return slots, True

    def write(self, puts: Iterable[Slot], deletes: Iterable[str], origin: int = 0) -> None:
        """`origin` says how much of a change log is needed to have these slots again."""
        row, puts = f"({'?, ' * len(Slot.__struct_fields__)}?)", iter(puts)
        # Never committed: pages then go to disk only when the cache is full.
        with self._blaming():
            self._db.executemany("DELETE FROM slots WHERE id = ?", zip(deletes))
            while slots := list(islice(puts, _SLOTS_A_WRITE)):
                sizes = [len(slot.event) for slot in slots if slot.event]
                self._largest_event = max([self._largest_event, *sizes])
                rows = [(*astuple(slot), origin) for slot in slots]
                self._db.execute(
                    f"REPLACE INTO slots VALUES {', '.join([row] * len(slots))}",
                    list(chain.from_iterable(rows)),
                )

    def count(self) -> list[int]:
        """How many slots are in each state."""
        counts = dict(self._all("SELECT state, count(*) FROM slots GROUP BY state", ()))
        return [counts.get(state, 0) for state in range(JOINED + 1)]

    def oldest_origin(self) -> int | None:
        rows = self._all("SELECT origin FROM slots ORDER BY rowid LIMIT 1", ())
        return rows[0][0] if rows else None

    def close(self) -> None:
        self._close()

    def _among(self, select: str, ids: Iterable[str]) -> Iterator[Any]:
        # Padded to one length, so that the statement is compiled once.
        query = f"{select} WHERE id IN ({', '.join('?' * _IDS_A_QUERY)})"
        wanted: list[str | None] = [*sorted(ids)]
        wanted += [None] * (-len(wanted) % _IDS_A_QUERY)
        for start in range(0, len(wanted), _IDS_A_QUERY):
            yield from self._all(query, wanted[start : start + _IDS_A_QUERY])

    def _all(self, query: str, values: Any) -> list[Any]:
        with self._blaming():
            return self._db.execute(query, values).fetchall()

    @contextmanager
    def _blaming(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            raise StreamNBError(
                f"cannot keep waiting events in {self._folder}: {error}. Free some space there, or"
                " set labels.directory."
            ) from None
