"""`stream-nb init`: a config inferred from a sample."""

import sys

from stream_nb.errors import InputError

from .options import Bootstrap, Decimal, Delimiter, Header, Label, Source, csv_options


def init(
    source: Source,
    label: Label = None,
    bootstrap: Bootstrap = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header: Header = None,
) -> None:
    """Print a commented config, inferred from a source's first records."""
    from stream_nb.autoconfig.config_text import config_text
    from stream_nb.autoconfig.infer import infer

    from ..config import MAX_CONFIG_BYTES, kafka_settings
    from ..replay.source import open_source
    from .logs import configure_logs, tell

    configure_logs("warning")
    kafka = kafka_settings(None, bootstrap)
    with open_source(source, kafka, csv_options(delimiter, decimal, header)) as records:
        found = infer(records.sample(), label, require_labels=False)
    # As bytes, because a config is UTF-8 whatever the terminal's encoding is.
    config = config_text(found, records.name, records.topics, bootstrap, records.notes).encode()
    if len(config) > MAX_CONFIG_BYTES:
        raise InputError(
            f"the config would be over the limit of {MAX_CONFIG_BYTES:,} bytes;"
            " use fewer fields, or shorter names"
        )
    for note in (*records.notes, *found.notes):
        tell(note)
    sys.stdout.buffer.write(config)
