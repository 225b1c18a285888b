"""`stream-nb read`: a service's output, as JSON Lines."""

import os
import select
import sys
from contextlib import closing
from typing import Annotated, Literal

from typer import Argument, Option

from stream_nb.errors import InputError

from ..runtime.logs import configure_logs, tell
from .options import ConfigFile


def read(
    config_file: ConfigFile,
    output: Annotated[
        Literal["predictions", "dead-letters", "drift"],
        Argument(help="One of predictions (the default; routed ones too), dead-letters or drift."),
    ] = "predictions",
    id: Annotated[
        str | None, Option("--id", metavar="ID", help="Print only what concerns this record.")
    ] = None,
    topic: Annotated[
        str | None, Option(help="Only one route's topic, or the topic of unrouted predictions.")
    ] = None,
    start: Annotated[
        str | None,
        Option(
            "--from", metavar="TIME", help="Start at this time of publishing, or an age such as 7d."
        ),
    ] = None,
    end: Annotated[
        str | None, Option("--to", metavar="TIME", help="Stop before this time or age.")
    ] = None,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Then wait for more, until Ctrl-C.")
    ] = False,
) -> None:
    """Print the service's predictions, dead letters or drift alarms, oldest first."""
    from ..config.loading import load_config
    from ..kafka.connect import connect
    from ..served.reading import json_lines, read_output

    configure_logs("warning")
    if id is not None and output == "drift":
        raise InputError("a drift alarm is about no single record, so leave out --id")
    if id is not None and not id.isprintable():
        raise InputError("--id must be printable text")
    if follow and end:
        raise InputError("give --to or --follow, not both")
    config = load_config(config_file)
    found = False
    with closing(connect(config.kafka)) as cluster:
        batches = read_output(cluster, config, output, start, end, follow=follow, topic=topic)
        with closing(batches):
            for messages in batches:
                lines = json_lines(messages, config, output, id)
                found |= bool(lines)
                if not _print(lines):
                    return
    if not found:
        tell(f"found nothing in {topic or output}" + ("" if id is None else f" for the id {id!r}"))


def _print(lines: list[bytes]) -> bool:
    """Write lines to stdout. Return False once nobody reads it, as after `| head`."""
    try:
        sys.stdout.buffer.write(b"\n".join([*lines, b""]))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # Otherwise Python would complain as it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return False
    # On a quiet topic, no write would find out.
    watch = select.poll()
    watch.register(sys.stdout, select.POLLERR)
    return not any(events & select.POLLERR for _, events in watch.poll(0))
