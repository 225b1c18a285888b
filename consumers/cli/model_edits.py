"""`stream-nb model rename-class` and `stream-nb model forget`."""

from typing import Annotated

import typer

from stream_nb.errors import quote

from .model import open_model
from .options import ConfigFile


def rename_class(
    config_file: ConfigFile,
    old: Annotated[str, typer.Argument(metavar="OLD", help="A class of the model.")],
    new: Annotated[str, typer.Argument(metavar="NEW", help="Its new name, or a class to join.")],
) -> None:
    """Rename a class, or merge it into another. Labels may go on using the old name."""
    with open_model(config_file) as stored:
        done = stored.rename_class(old, new)
    verb = "Merged {} into {}" if done.merged else "Renamed {} to {}"
    print(f"{verb.format(quote(old), quote(new))}. Labels with the old name count as the new one.")
    for note in done.notes:
        print(f"{note}.")
    print(
        f"`stream-nb model rollback -c CONFIG --to {done.before.id} --undo-renames` goes back to"
        " the model before, and loses what was learned since."
    )


def forget(
    config_file: ConfigFile,
    values: Annotated[
        list[str],
        typer.Argument(metavar="FIELD=VALUE...", help="Keys or categories, such as card=123."),
    ],
) -> None:
    """Erase a key's histories and a category, so that no rollback brings them back."""
    from ..worker.drift_keeper import erase_from_references

    with open_model(config_file) as stored:
        erased, report = stored.forget(values)
        erase_from_references(stored.cluster, stored.config, erased)
    for field, lines in report.items():
        print(f"{field}:", *lines, sep="\n  ")
    print(
        "Events that wait for a label, or lie unread in the inputs, are learned without these"
        " values.\nOlder snapshots and the topics keep their copies for a time: see"
        " docs/personal-data.md."
    )
