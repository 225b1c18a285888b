"""An input's newest records, through the decoder that `serve` would use."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing

from stream_nb.formats.decoder import Decoded
from stream_nb.records.messages import Messages, concatenate_messages

from ..config.absent_fields import AbsentFields
from ..config.service import Config
from ..kafka.port import (
    CALL_TIMEOUT_S,
    MAX_POLL_BYTES,
    Cluster,
    KafkaTroubleError,
    partitions_of,
)
from ..registry.schemas import FetchedSchemas
from .findings import Result

_RECORDS = 1_000
_MIN_A_PARTITION = 10  # offsets: transaction markers take some


def check_sample(
    cluster: Cluster, config: Config, topic: str, classes: set[str]
) -> Iterator[Result]:
    """Decode the topic's newest records as `serve` would, and report what would go wrong.

    Their labels are added to `classes`, for a check across all inputs.
    """
    messages = _newest(cluster, topic)
    if not messages:
        yield "not checked", "it has no recent committed record. Send some, and check again"
        return
    schemas = config.registry and FetchedSchemas(config.registry)
    if schemas:
        schemas.wait_for(messages)
    decoder = AbsentFields(config, schemas.readers if schemas else None)
    decoded = decoder.decode(messages)
    classes.update(decoded.batch.classes, filter(None, decoded.late.labels))
    yield _summarize(decoded)
    for warning in dict.fromkeys([*decoded.warnings, *decoder.take_warnings(ended=True)]):
        yield "warning", warning
    if len(decoded.batch) and not (config.labels or decoded.batch.labelled.any()):
        label = config.record.label
        yield "warning", f"no record has the label {label!r}. Check record.label, or [labels]"


def _summarize(decoded: Decoded) -> Result:
    """Count what became of the sample, with an example of the commonest kind of dead letter.

    The check fails if more records are rejected than are usable.
    """
    rows = len(decoded.batch)
    late = len(decoded.late.positions)
    rejections = decoded.rejections
    counts = Counter(rejection.reason for rejection in rejections.values())
    summary = (
        f"of {len(decoded.messages):,} records, {rows:,} decode"
        f" ({decoded.batch.labelled.sum():,} with a label), {late:,} are late labels"
        f" and {decoded.skipped.total():,} are skipped"
    )
    if not rejections:
        return "ok", summary
    reason, _ = counts.most_common(1)[0]
    index = next(index for index, each in rejections.items() if each.reason == reason)
    message = decoded.messages[index]
    return (
        "failed" if len(rejections) > rows + late else "warning",
        f"{summary}; {len(rejections):,} would be dead letters, most often {reason}, as at"
        f" partition {message.partition}, offset {message.offset}:"
        f" {rejections[index].error.rstrip('.')}. Fit the config to the records, or fix their"
        " producer",
    )


def _newest(cluster: Cluster, topic: str) -> Messages:
    """Read the last committed records of each partition, within limits of count, size and time."""
    partitions = partitions_of(cluster, [topic])
    first = cluster.offsets(partitions, "earliest")
    ends = cluster.offsets(partitions, "stable")
    filled = [partition for partition in partitions if first[partition] < ends[partition]]
    if not filled:
        return concatenate_messages([])
    share = max(_RECORDS // len(filled), _MIN_A_PARTITION)
    size = 0
    parts: list[Messages] = []
    deadline = time.monotonic() + CALL_TIMEOUT_S
    with closing(cluster.reader()) as reader:
        reader.seek({p: max(first[p], ends[p] - share) for p in filled})
        while size < MAX_POLL_BYTES:
            unread = [p for p in filled if reader.position(p) < ends[p]]
            if not unread:
                break
            if time.monotonic() > deadline:
                if not parts:
                    raise KafkaTroubleError(f"Kafka gave no record within {CALL_TIMEOUT_S} s")
                break
            reader.focus(unread)
            polled = reader.poll(0.1, _RECORDS)
            if polled:
                parts.append(polled)
                size += polled.size
    return concatenate_messages(parts)
