"""Two services' predictions side by side, by the place of their record, in a scratch file."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager

import msgspec

from stream_nb.errors import StreamNBError
from stream_nb.join.clock import FOREVER
from stream_nb.records.edits import Edits
from stream_nb.records.messages import Messages, Offsets, Partition


class _Source(msgspec.Struct, gc=False):
    topic: str
    partition: int
    offset: int


class Answer(msgspec.Struct, gc=False):
    """What a service published for one record."""

    prediction: str | None
    probabilities: dict[str, float]
    model_version: int
    source: _Source


_read_answer = msgspec.json.Decoder(Answer).decode


class Pairs:
    """The candidate's answers, each with the live service's if that served the record too."""

    def __init__(self, database: sqlite3.Connection, edits: Edits) -> None:
        """Answers are kept with each class under its present name in `edits`."""
        self._edits = edits
        self._database = database
        self._numbers: dict[tuple[str, int], int] = {}
        self.first_time = FOREVER  # at which the candidate published
        self.last_time = 0
        database.execute(
            "CREATE TABLE pairs (input, position, candidate, live, PRIMARY KEY (input, position))"
            " WITHOUT ROWID"
        )

    def number_of(self, partition: tuple[str, int]) -> int:
        """Return the number that stands for an input partition in `find`."""
        return self._numbers.setdefault(partition, len(self._numbers))

    def add_candidates(self, predictions: Messages) -> None:
        self.first_time = min(self.first_time, int(predictions.times.min()))
        self.last_time = max(self.last_time, int(predictions.times.max()))
        statement = "REPLACE INTO pairs (candidate, input, position) VALUES (?, ?, ?)"
        self._database.executemany(statement, self._rows(predictions))

    def add_live(self, predictions: Messages) -> None:
        """Add the live answers to records that the candidate's were added for."""
        statement = "UPDATE pairs SET live = ? WHERE input = ? AND position = ?"
        self._database.executemany(statement, self._rows(predictions))

    def count(self) -> int:
        """Count the records that both served."""
        return int(self._database.execute("SELECT count(live) FROM pairs").fetchone()[0])

    def first_offsets(self) -> Offsets:
        """Return where the candidate's answers begin in each input partition."""
        query = "SELECT min(position) FROM pairs WHERE input = ?"
        firsts = {
            Partition(*partition): self._database.execute(query, [number]).fetchone()[0]
            for partition, number in self._numbers.items()
        }
        return {partition: first for partition, first in firsts.items() if first is not None}

    def find(self, places: Iterable[Sequence[int]]) -> list[tuple[Answer | None, Answer | None]]:
        """Return the candidate's and the live answer at each partition's number and offset."""
        query = "SELECT candidate, live FROM pairs WHERE input = ? AND position = ?"
        rows = (self._database.execute(query, at).fetchone() or (None, None) for at in places)
        return [
            (ours and _read_answer(ours), theirs and _read_answer(theirs)) for ours, theirs in rows
        ]

    def _rows(self, predictions: Messages) -> Iterator[tuple[bytes, int, int]]:
        """Yield each prediction's packed answer, its partition's number and its offset."""
        for value in predictions.values:
            try:
                answer = _read_answer(value or b"")
            except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                continue  # others may write to a route's topic too
            if self._edits.aliases:
                self._rename(answer)
            source = answer.source
            number = self.number_of((source.topic, source.partition))
            yield msgspec.json.encode(answer), number, source.offset

    def _rename(self, answer: Answer) -> None:
        """Give an answer the present names. Merged classes' probabilities add up."""
        current = self._edits.current
        chances: dict[str, float] = {}
        for name, chance in answer.probabilities.items():
            chances[current(name)] = chances.get(current(name), 0) + chance
        answer.probabilities = chances
        answer.prediction = answer.prediction and current(answer.prediction)


@contextmanager
def open_pairs(edits: Edits) -> Iterator[Pairs]:
    """Make an empty table in a temporary file, which has no name and so is never left behind."""
    try:
        with closing(sqlite3.connect("")) as database:
            yield Pairs(database, edits)
    except sqlite3.OperationalError as error:
        raise StreamNBError(
            f"cannot keep the predictions in a temporary file: {error}. Free some space, or set"
            " TMPDIR to another folder."
        ) from None
