"""One step's work on polled messages, and how it is written out."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, repeat
from typing import NamedTuple

import numpy as np

from stream_nb.formats.decoder import Decoded, Decoder
from stream_nb.formats.encoder import Source, encode_predictions
from stream_nb.join.arrivals import Arrivals
from stream_nb.join.events import keeping_evidence
from stream_nb.model.decisions import run_and_decide
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import Lateness
from stream_nb.model.scores import Scores
from stream_nb.records.columns import Rejection

from ..config import Config
from ..kafka.port import Partition, Writer
from .topics import Outputs

# Room for a dead letter's headers and Kafka's framing.
_DEAD_LETTER_OVERHEAD = 4096
_MAX_ERROR_BYTES = 2048
_PART_RECORDS = 4000


class Run(NamedTuple):
    partition: Partition
    offsets: Sequence[int]
    timestamps: Sequence[int]
    keys: Sequence[bytes | None]
    values: Sequence[bytes | None]


@dataclass(frozen=True)
class Outcome:
    runs: Sequence[Run]
    decoded: Decoded
    scores: Scores
    arrivals: Arrivals | None  # with [labels]
    kept: Lateness | None

    @property
    def size(self) -> int:
        """The messages' bytes, estimated from a sample."""
        samples = ((len(run.values), run.values[:: len(run.values) // 50 + 1]) for run in self.runs)
        return sum(count * sum(len(v or b"") for v in some) // len(some) for count, some in samples)


Origin = tuple[str, int, int, bytes | None, bytes | None]  # topic, partition, offset, key, value


def process(
    runs: Sequence[Run],
    decoder: Decoder,
    model: Model,
    config: Config,
    emit: Callable[[Outcome], None],
) -> None:
    """Predict and learn. Unless what is emitted is then committed, the model must be dropped.

    A large step goes in parts: the kernel runs on one while its neighbours are decoded and emitted.
    """
    # The join reads the model when it is handed an outcome, so it takes its steps whole.
    parts = [runs] if config.labels else _in_parts(runs)
    waiting, done = deque(parts), deque[Outcome]()
    ready: deque[tuple[Sequence[Run], Decoded]] = deque()

    def work_on_neighbours() -> None:
        if done:
            emit(done.pop())
        if waiting:
            ready.append((waiting[0], _decode(waiting.popleft(), decoder, config)))

    work_on_neighbours()
    while ready:
        part, decoded = ready.pop()
        arrivals = kept = None
        if config.labels:
            arrivals, rows = Arrivals(decoded), len(decoded.batch)
            kept = keeping_evidence(
                model.views, rows, arrivals.rows, arrivals.ids, len(model.classes)
            )
        meanwhile = work_on_neighbours if len(parts) > 1 else None
        scores = run_and_decide(model, config.decisions, decoded.batch, kept, meanwhile)
        done.append(Outcome(part, decoded, scores, arrivals, kept))
    work_on_neighbours()


def _in_parts(runs: Sequence[Run]) -> list[Sequence[Run]]:
    parts: list[list[Run]] = [[]]
    size = 0
    for run in runs:
        for start in range(0, len(run.offsets), _PART_RECORDS):
            if size >= _PART_RECORDS:
                parts.append([])
                size = 0
            rows = slice(start, start + _PART_RECORDS)
            parts[-1].append(
                Run(
                    run.partition,
                    run.offsets[rows],
                    run.timestamps[rows],
                    run.keys[rows],
                    run.values[rows],
                )
            )
            size += len(parts[-1][-1].offsets)
    return list(parts)


def _decode(runs: Sequence[Run], decoder: Decoder, config: Config) -> Decoded:
    shapes = config.label_shapes
    return decoder.decode(
        list(chain.from_iterable(run.values for run in runs)),
        list(chain.from_iterable(run.keys for run in runs)),
        [shapes.get(run.partition.topic) for run in runs for _ in run.offsets] if shapes else None,
    )


def publish(outcome: Outcome, writer: Writer, config: Config, outputs: Outputs) -> None:
    decoded = outcome.decoded
    accepted = list(_accepted(outcome.runs, decoded))
    sources = chain.from_iterable(
        map(Source, repeat(run.partition.topic), repeat(run.partition.number), offsets)
        for run, _, offsets, _ in accepted
    )
    predictions = encode_predictions(decoded.batch, outcome.scores, decoded.ids, sources)
    for run, rows, _, keys in accepted:
        writer.send_many(
            config.predictions_topic,
            keys,
            predictions[rows],
            # Keeps keyless records in the order of their input partition.
            keyless_partition=run.partition.number % outputs.prediction_partitions,
        )
    rejections = decoded.rejections
    for origin, rejection in zip(
        origins(outcome.runs, rejections), rejections.values(), strict=True
    ):
        dead_letter(writer, config, outputs, origin, rejection)


def origins(runs: Sequence[Run], messages: Iterable[int]) -> Iterator[Origin]:
    starts = _starts(runs)
    for message in messages:
        at = bisect_right(starts, message) - 1
        run, index = runs[at], message - starts[at]
        yield *run.partition, run.offsets[index], run.keys[index], run.values[index]


def _starts(runs: Sequence[Run]) -> list[int]:
    return [0, *accumulate(len(run.offsets) for run in runs)]


def _accepted(
    runs: Sequence[Run], decoded: Decoded
) -> Iterator[tuple[Run, slice, Sequence[int], Sequence[bytes | None]]]:
    """Each run with its rows of the batch, and those rows' offsets and keys."""
    starts = _starts(runs)
    bounds = np.searchsorted(decoded.messages, starts).tolist()
    for run, start, (low, high) in zip(runs, starts[:-1], pairwise(bounds), strict=True):
        offsets, keys = run.offsets, run.keys
        if high - low < len(offsets):
            kept = (decoded.messages[low:high] - start).tolist()
            offsets, keys = [offsets[i] for i in kept], [keys[i] for i in kept]
        yield run, slice(low, high), offsets, keys


def dead_letter(
    writer: Writer, config: Config, outputs: Outputs, origin: Origin, rejection: Rejection
) -> None:
    topic, partition, offset, key, value = origin
    value = value or b""
    error = rejection.error.encode(errors="backslashreplace")[:_MAX_ERROR_BYTES]
    headers = [
        ("reason", rejection.reason.encode()),
        ("error", error.decode(errors="ignore").encode()),
        ("topic", topic.encode()),
        ("partition", b"%d" % partition),
        ("offset", b"%d" % offset),
    ]
    room = max(0, outputs.dead_letter_bytes - _DEAD_LETTER_OVERHEAD)
    if (size := len(key or b"") + len(value)) > room:
        headers.append(("truncated_from", b"%d" % size))
        key = key and key[: room // 2]
        value = value[: room - len(key or b"")]
    writer.send(config.dead_letters_topic, key, value, headers=headers)
