"""Options that several commands share."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from stream_nb.offline.files.options import FileOptions

ConfigFile = Annotated[Path, typer.Option("--config", "-c", help="The service's TOML config.")]
Source = Annotated[str, typer.Argument(help="A file, - for stdin, or kafka:TOPIC[,TOPIC].")]
Label = Annotated[str | None, typer.Option(metavar="FIELD", help="The field to predict.")]
Bootstrap = Annotated[
    str | None,
    typer.Option(
        metavar="HOST:PORT", help="The brokers; by default the config's, or 127.0.0.1:9092."
    ),
]
Registry = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Schema Registry, for topics; by default the config's."),
]
Delimiter = Annotated[str | None, typer.Option(help="CSV: what separates cells.")]
Decimal = Annotated[str | None, typer.Option(help="CSV: the decimal mark, a dot or a comma.")]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="CSV: whether it has column names.")
]
Encoding = Annotated[
    str | None, typer.Option(metavar="NAME", help="A file's text encoding; UTF-8 by default.")
]
TimeFormat = Annotated[
    str | None,
    typer.Option(metavar="FORMAT", help='How times are written, such as "%d/%m/%Y".'),
]


def file_options(
    delimiter: str | None,
    decimal: str | None,
    header: bool | None,
    encoding: str | None,
    time_format: str | None,
) -> "FileOptions":
    """Return the options for reading a file. A tab may be given as a backslash and a t."""
    from stream_nb.offline.files.options import FileOptions

    delimiter = "\t" if delimiter == r"\t" else delimiter
    return FileOptions(delimiter, decimal, header, encoding, time_format)
