"""`stream-nb init`: a config inferred from a sample."""

import sys
from collections.abc import Iterable, Iterator
from time import time_ns
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from stream_nb.errors import InputError

from ..runtime.logs import configure_logs, printable, tell
from .options import (
    Bootstrap,
    Decimal,
    Delimiter,
    Encoding,
    Header,
    Label,
    Registry,
    Source,
    TimeFormat,
    file_options,
)

if TYPE_CHECKING:
    from ..replay.pieces import Piece

MAX_TRIAL_BYTES = 128 * 2**20


def init(
    source: Source,
    label: Label = None,
    time: Annotated[
        str | None, Option(metavar="FIELD", help="The records' time, if it is not found.")
    ] = None,
    label_delay: Annotated[
        str,
        Option(
            metavar="X",
            help='Judge derived features with labels this late: records, or such as "7d".',
        ),
    ] = "0",
    bootstrap: Bootstrap = None,
    registry: Registry = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
) -> None:
    """Print a commented config, inferred from a source's first records."""
    from stream_nb.offline.autoconfig.config_text import config_text
    from stream_nb.offline.autoconfig.dates import file_time_format
    from stream_nb.offline.autoconfig.propose import propose
    from stream_nb.offline.autoconfig.source_sample import infer_source
    from stream_nb.offline.autoconfig.times import with_times

    from ..config.loading import MAX_CONFIG_BYTES, kafka_settings, registry_settings
    from ..replay.source import open_source
    from ..replay.timing import parse_delay
    from ..runtime.compiling import showing_progress

    configure_logs("warning")
    kafka = kafka_settings(None, bootstrap, registry)
    delay = parse_delay(label_delay)
    options = file_options(delimiter, decimal, header, encoding, time_format)
    schemas = registry_settings(None, registry)
    with open_source(source, kafka, options, registry=schemas) as records, showing_progress(tell):
        found, labelled = infer_source(records.sample(), label, require_labels=False)
        records.envelope = found.envelope
        stream = [labelled] if labelled else _objects(records)

        def format_of(field: str) -> str | None:
            return time_format or file_time_format(field, records.preview(field))

        found = with_times(found, time, format_of)
        now = time_ns() // 10**6
        found = propose(found, stream, delay, now, _show_step, may_sort=not records.topics)
    # As bytes, because a config is UTF-8 whatever the terminal's encoding is.
    config = config_text(
        found,
        records.name,
        records.topics,
        bootstrap,
        records.notes,
        schemas.url if schemas and records.topics else None,
    ).encode()
    if len(config) > MAX_CONFIG_BYTES:
        raise InputError(
            f"the config would be over the limit of {MAX_CONFIG_BYTES:,} bytes;"
            " use fewer fields, or shorter names"
        )
    for note in (*records.notes, *found.notes):
        tell(note)
    sys.stdout.buffer.write(config)


def _show_step(step: str) -> None:
    """Say on stderr what is being done, since a trial takes several seconds."""
    print(f"{printable(step)}...", file=sys.stderr)


def _objects(pieces: Iterable["Piece"]) -> Iterator[list[dict[str, Any]]]:
    """Yield each piece's records as JSON objects, until a trial's limit on memory is reached."""
    size = 0
    for piece in pieces:
        yield piece.objects()
        size += piece.size
        if size >= MAX_TRIAL_BYTES:
            return
