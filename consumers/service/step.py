"""One step's work on polled messages, and how it is written out."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise, repeat

import numpy as np

from stream_nb.join.arrivals import Arrivals
from stream_nb.join.events import keeping_evidence
from stream_nb.model.decisions import run_and_decide
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.model.served import Lateness
from stream_nb.records.columns import Rejection
from stream_nb.records.decoder import Decoded, Decoder
from stream_nb.records.encoder import Source, encode_predictions

from ..config import Config
from ..kafka.port import Run, Writer
from .topics import Outputs

# Room for a dead letter's headers and Kafka's framing.
_DEAD_LETTER_OVERHEAD = 4096
_MAX_ERROR_BYTES = 2048


@dataclass(frozen=True)
class Outcome:
    runs: Sequence[Run]
    decoded: Decoded
    scores: Scores
    predictions: list[bytes]  # one for each row of the batch
    arrivals: Arrivals | None  # with [labels]
    kept: Lateness | None

    @property
    def size(self) -> int:
        """The messages' bytes, estimated from a sample."""
        samples = ((len(run.values), run.values[:: len(run.values) // 50 + 1]) for run in self.runs)
        return sum(count * sum(len(v or b"") for v in some) // len(some) for count, some in samples)


Origin = tuple[str, int, int, bytes | None, bytes | None]  # topic, partition, offset, key, value


def process(runs: Sequence[Run], decoder: Decoder, model: Model, config: Config) -> Outcome:
    """Predict and learn. Unless the outcome is then committed, the model must be dropped."""
    shapes = config.label_shapes
    decoded = decoder.decode(
        list(chain.from_iterable(run.values for run in runs)),
        list(chain.from_iterable(run.keys for run in runs)),
        [shapes.get(run.partition.topic) for run in runs for _ in run.offsets] if shapes else None,
    )
    arrivals = kept = None
    if config.labels:
        arrivals = Arrivals(decoded)
        kept = keeping_evidence(
            model.views, len(decoded.batch), arrivals.rows, arrivals.ids, len(model.classes)
        )
    scores = run_and_decide(model, config.decisions, decoded.batch, kept)
    sources = chain.from_iterable(
        map(Source, repeat(run.partition.topic), repeat(run.partition.number), offsets)
        for run, _, offsets, _ in _accepted(runs, decoded)
    )
    predictions = encode_predictions(decoded.batch, scores, decoded.ids, sources)
    return Outcome(runs, decoded, scores, predictions, arrivals, kept)


def publish(outcome: Outcome, writer: Writer, config: Config, outputs: Outputs) -> None:
    for run, rows, _, keys in _accepted(outcome.runs, outcome.decoded):
        writer.send_many(
            config.predictions_topic,
            keys,
            outcome.predictions[rows],
            # Keeps keyless records in the order of their input partition.
            keyless_partition=run.partition.number % outputs.prediction_partitions,
        )
    rejections = outcome.decoded.rejections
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
