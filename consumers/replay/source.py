"""Opening what `replay` and `init` read: a file, standard input, or Kafka topics."""

import re
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from stream_nb.errors import InputError, StreamNBError, quote
from stream_nb.formats.envelopes import Change, Envelope
from stream_nb.formats.parser import Schemas
from stream_nb.join.clock import MAX_SLACK
from stream_nb.offline.autoconfig.source_sample import SourceSample, find_envelope
from stream_nb.offline.files.options import FileOptions
from stream_nb.offline.files.reader import RecordFile, open_records
from stream_nb.records.batch import Indices
from stream_nb.records.columns import Column, Rejection
from stream_nb.records.fields import FieldTypes
from stream_nb.records.messages import Messages

from ..config.kafka import KafkaSettings
from ..config.registry import RegistrySettings
from ..config.sections import check_topic_name
from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.port import Offsets
from ..model_store.ledger import Ledger, look_up_ids
from .pieces import Piece

if TYPE_CHECKING:
    from ..registry.schemas import FetchedSchemas
    from .merged_topics import RecordTimes

SAMPLE_RECORDS = 50_000
SAMPLE_BYTES = 32 * 2**20
# The reasons for rejecting a message that is sound, but whose schema is not to hand.
UNREAD_FRAMES = ("no_registry", "foreign_framing", "unknown_schema", "bad_schema")
_MAX_NAME_LENGTH = 60


@dataclass
class Source:
    """An open file or set of topics, to be read once, in pieces. Sampling it takes nothing away."""

    name: str  # fit for a config
    pieces: Iterator[Piece]
    progress: Callable[[], float | None]
    notes: list[str] = field(default_factory=list)
    columns: list[str] | None = None  # of a table
    unit: str = "offset"  # what places a record in it
    topics: list[str] = field(default_factory=list)
    end: Offsets = field(default_factory=dict)
    topic_ids: dict[str, str] = field(default_factory=dict)
    schemas: Schemas | None = None  # with a registry; it grows as pieces are read
    envelope: Envelope | None = None  # which its pieces will take off
    types: FieldTypes = field(default_factory=dict)  # those that a file declares
    _sampled: deque[Piece] = field(default_factory=deque)

    def sample(self) -> SourceSample:
        """Return the first records that are JSON objects, to infer a config from.

        Raises InputError if a file has none, or if most records need a schema that is missing.
        """
        parsed = [piece.parsed() for piece in self.first_pieces()]
        rows = [row for each in parsed for row in each.objects() if row][:SAMPLE_RECORDS]
        faults = Counter(why for each in parsed for why in each.rejections.values())
        framed = {why: n for why, n in faults.items() if why.reason in UNREAD_FRAMES}
        if sum(framed.values()) > len(rows):  # the others would mislead
            why = max(framed, key=framed.__getitem__)
            hint = "; or give --registry URL" if why.reason == "no_registry" else ""
            raise InputError(f"most sampled records cannot be read: {why.error}{hint}")
        if not rows and self.unit != "offset":
            raise InputError(
                f"there are no records to infer a config from: {self._why_none(faults)}"
            )
        envelope = None if self.columns else find_envelope(parsed)
        if envelope:
            return self._sample_changes(envelope)
        sample = SourceSample(rows=rows)
        sample.add_types([self.types, *(types for each in parsed for types in each.types)])
        return sample

    def first_pieces(self) -> list[Piece]:
        """Return a sample's worth of pieces, which will be read again."""
        records = sum(map(len, self._sampled))
        size = sum(piece.size for piece in self._sampled)
        while records < SAMPLE_RECORDS and size < SAMPLE_BYTES:
            piece = next(self.pieces, None)
            if piece is None:
                break
            self._sampled.append(piece)
            records += len(piece)
            size += piece.size
        return list(self._sampled)

    def preview(self, field: str) -> Iterator[Column]:
        """Yield a field's values in each piece from the first on. Those read are held in memory."""
        for piece in self._sampled:
            yield replace(piece, envelope=self.envelope).column(field)
        for piece in self.pieces:
            self._sampled.append(piece)
            yield replace(piece, envelope=self.envelope).column(field)

    def _sample_changes(self, envelope: Envelope) -> SourceSample:
        """Return the sample of a table's change events, taken out of their envelope."""
        sample = SourceSample(envelope)
        for piece in self._sampled:
            changes = piece.changes(envelope)
            sample.add_types(change.types for change in changes if isinstance(change, Change))
            for change, key in zip(changes, piece.messages.keys, strict=True):
                if isinstance(change, Change) and len(sample.rows) < SAMPLE_RECORDS:
                    sample.add(change, key)
        return sample

    def _why_none(self, faults: Counter[Rejection]) -> str:
        """Say why a file gave no record: it has no rows, or else their commonest fault."""
        if self.columns and not self._sampled:
            return f"the file has a header, {quote(self.columns)}, but no rows"
        faults.update(row.rejection for piece in self._sampled for row in piece.refused)
        return faults.most_common(1)[0][0].error if faults else "the file holds none"

    def __iter__(self) -> Iterator[Piece]:
        """Yield all pieces from the first on, including those that were sampled."""
        while self._sampled:
            yield replace(self._sampled.popleft(), envelope=self.envelope)
        yield from (replace(piece, envelope=self.envelope) for piece in self.pieces)


@contextmanager
def open_source(
    spec: str,
    kafka: KafkaSettings,
    csv: FileOptions,
    start: str | Ledger | None = None,
    end: str | None = None,
    slack: int = MAX_SLACK,
    registry: RegistrySettings | None = None,
    config: Config | None = None,
) -> Iterator[Source]:
    """Open a path, "-" for standard input, or "kafka:TOPIC[,TOPIC]", from `start` up to `end`.

    A file's bounds are record numbers. A topic's are offsets, times or ages, or a saved model's
    ledger; its partitions are merged in time order, give or take `slack` milliseconds.
    """
    if spec.startswith("kafka:"):
        # Their logger is slow to import, and a file needs none.
        from ..registry.schemas import FetchedSchemas
        from .merged_topics import MergedTopics

        topics = [check_topic_name(t.strip()) for t in spec.removeprefix("kafka:").split(",")]
        with closing(connect(kafka)) as cluster:
            ids = look_up_ids(cluster, topics)
            fetched = FetchedSchemas(registry) if registry else None
            times = _record_times(config, fetched) if config else None
            merged = MergedTopics(cluster, topics, _topic_start(start, ids), end, slack, times)
            with closing(merged.pieces()) as in_order:
                yield Source(
                    _config_name(topics[0]),
                    _with_schemas(in_order, fetched) if fetched else in_order,
                    merged.progress,
                    topics=topics,
                    end=merged.end,
                    topic_ids=ids,
                    schemas=fetched.readers if fetched else None,
                )
            if look_up_ids(cluster, topics) != ids:
                raise StreamNBError(f"a topic of {spec} was deleted while it was being read")
    else:
        first = _record_number(start, "--from", 0)
        last = _record_number(end, "--to", sys.maxsize)
        if first > last:
            raise InputError("--from is after --to")
        with open_records(spec, csv) as file, ExitStack() as stack:
            name = _config_name(Path(spec).name.partition(".")[0])
            pieces = _file_pieces(spec, file, first, last)
            # A pipe could keep the reading thread waiting for ever.
            ahead = stack.enter_context(ThreadPoolExecutor(1)) if Path(spec).is_file() else None
            yield Source(
                name,
                _read_ahead(pieces, ahead) if ahead else pieces,
                file.progress,
                file.notes,
                file.names,
                file.unit,
                types=file.types,
            )


def _record_times(config: Config, fetched: "FetchedSchemas | None") -> "RecordTimes | None":
    """Return what reads `record.time`; or None if partitions are merged by Kafka timestamps."""
    if not config.record.time or config.labels:  # the join goes by those
        return None
    decoder = config.decoder(fetched.readers if fetched else None)

    def read(messages: Messages) -> Indices:
        if fetched:
            fetched.wait_for(messages)
        return decoder.earliest_times(messages)

    return read


def _with_schemas(pieces: Iterator[Piece], fetched: "FetchedSchemas") -> Iterator[Piece]:
    """Yield each piece once the registry has given the schemas that its messages need."""
    for piece in pieces:
        fetched.wait_for(piece.messages)
        yield Piece(piece.messages, schemas=fetched.readers)


def _topic_start(start: str | Ledger | None, ids: dict[str, str]) -> str | Offsets | None:
    """Return where to start reading topics: the user's bound, or a saved model's offsets.

    Those offsets are refused if a topic is not the one that the model read, since they would point
    at other records.
    """
    if not isinstance(start, Ledger):
        return start
    if recreated := start.recreated(ids):
        raise InputError(
            f"the model's offsets are those of another topic named {recreated[0]!r}, which was"
            " deleted or is in another cluster. Say where to start: --from 0 reads everything."
        )
    return start.offsets


def _read_ahead(pieces: Iterator[Piece], thread: ThreadPoolExecutor) -> Iterator[Piece]:
    """Yield the pieces, while a thread reads the next one. The model's kernel releases the GIL."""
    coming = thread.submit(next, pieces, None)
    while (piece := coming.result()) is not None:
        coming = thread.submit(next, pieces, None)
        yield piece


def _config_name(text: str) -> str:
    """Return a file's or a topic's name in a form that a config accepts as the service's name."""
    return re.sub(r"[^A-Za-z0-9_]+", "-", text).strip("-")[:_MAX_NAME_LENGTH] or "stream"


def _record_number(bound: str | Ledger | None, option: str, default: int) -> int:
    """Return a file's `--from` or `--to` as a record's number, or `default` if none is given."""
    if not isinstance(bound, str):
        return default
    if not bound.isdecimal():
        raise InputError(f"a file has no record times; give {option} a record's number, from 0")
    return int(bound)


def _file_pieces(name: str, file: RecordFile, first: int, last: int) -> Iterator[Piece]:
    """Yield a file's records from number `first` up to `last`, and read no further."""
    read = 0
    for chunk in file.chunks:
        piece = Piece.of_file(name, chunk)
        start = read
        read += len(piece)
        if first <= start and read <= last:
            yield piece
        elif read > first:
            yield piece.between(first - start, last - start)
        if read >= last:
            return
