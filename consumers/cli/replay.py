"""`stream-nb replay`"""

import json
from enum import StrEnum, auto
from pathlib import Path
from typing import Annotated

from typer import Option

from stream_nb.errors import InputError

from ..runtime.compiling import compiling_ahead, showing_progress
from ..runtime.logs import configure_logs, tell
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


class Mode(StrEnum):
    ADAPTIVE = auto()
    CLASSIC = auto()


def replay(
    source: Source,
    config: Annotated[
        Path | None,
        Option("--config", "-c", help="A TOML config. Without one, features are inferred."),
    ] = None,
    label: Label = None,
    mode: Annotated[Mode | None, Option(help="The model's mode; by default the config's.")] = None,
    label_delay: Annotated[
        str,
        Option(
            metavar="X", help='Learn each label this late: a number of records, or such as "7d".'
        ),
    ] = "0",
    score_from: Annotated[
        str | None,
        Option(
            metavar="X", help="Learn from the start, but score from this record number or time."
        ),
    ] = None,
    start: Annotated[
        str | None,
        Option(
            "--from",
            metavar="X",
            help='Start at an offset or a record number, a time, or an age such as "7d".',
        ),
    ] = None,
    end: Annotated[
        str | None, Option("--to", metavar="X", help="Stop before this; written as for --from.")
    ] = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="OTHER",
            help="Also run a config, a mode or a river classifier. May be repeated.",
        ),
    ] = None,
    model: Annotated[Path | None, Option(metavar="F", help="Start from this saved model.")] = None,
    learn: Annotated[bool, Option(help="With --no-learn, only score the model of --model.")] = True,
    shuffle: Annotated[
        bool,
        Option(
            "--shuffle", help="Replay a file in random order; up to 1,000,000 rows and 256 MiB."
        ),
    ] = False,
    seed: Annotated[
        int | None, Option(min=0, metavar="N", help="The seed for --shuffle; by default 0.")
    ] = None,
    sort: Annotated[
        bool, Option("--sort", help="Replay a file in order of time, within --shuffle's limits.")
    ] = False,
    keep_order: Annotated[
        bool,
        Option("--keep-order", help="Accept rows that are grouped by class, or out of time order."),
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    predictions: Annotated[
        Path | None, Option(metavar="F.jsonl", help="Write every prediction.")
    ] = None,
    report: Annotated[
        Path | None, Option(metavar="F.html", help="Write a report with charts.")
    ] = None,
    save: Annotated[
        Path | None, Option(metavar="F", help="Save the model, for `model import`.")
    ] = None,
    time: Annotated[
        str | None, Option(metavar="FIELD", help="The field with the time; by default record.time.")
    ] = None,
    bootstrap: Bootstrap = None,
    registry: Registry = None,
    delimiter: Delimiter = None,
    decimal: Decimal = None,
    header: Header = None,
    encoding: Encoding = None,
    time_format: TimeFormat = None,
) -> None:
    """Evaluate on a file or on topics' history: predict each record, then learn it."""
    from ..replay.replaying import Request, run_replay
    from ..replay.timing import ScoreFrom, parse_delay
    from .replay_view import as_document, print_summary, print_warnings, progress_bar

    if source.startswith("kafka:"):  # nothing logs for a file, and the logger is slow to import
        configure_logs("warning")
    if seed is not None and not shuffle:
        raise InputError("--seed is for --shuffle")
    request = Request(
        source=source,
        config=config,
        label=label,
        mode=mode and mode.value,
        label_delay=parse_delay(label_delay),
        score_from=None if score_from is None else ScoreFrom.parse(score_from),
        start=start,
        end=end,
        compare=compare or [],
        model=model,
        learning=learn,
        seed=(seed or 0) if shuffle else None,
        sort=sort,
        keep_order=keep_order,
        predictions=predictions,
        report=report,
        with_thresholds=bool(report or as_json),
        save=save,
        time_field=time,
        bootstrap=bootstrap,
        registry=registry,
        csv=file_options(delimiter, decimal, header, encoding, time_format),
    )
    with progress_bar() as on_progress, showing_progress(tell), compiling_ahead(["drift"]):
        results = run_replay(request, tell, on_progress)
    print_warnings(results)
    if (
        results.records
        and not results.model.metrics.labelled
        and not (predictions or results.late_labels)
    ):
        scored = "records after --score-from" if score_from else f"{results.records:,} records"
        raise InputError(
            f"none of the {scored} has a label."
            " Name its field with --label, or ask for --predictions."
        )
    if as_json:
        print(json.dumps(as_document(results), indent=2))
    else:
        print_summary(results)
