"""`stream-nb model`: commands that show or change the model that is stored in Kafka."""

import json
import sys
from contextlib import AbstractContextManager, closing
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_nb.errors import InputError, StreamNBError, quote

from ..runtime.logs import configure_logs
from .options import ConfigFile

if TYPE_CHECKING:
    from ..model_store.snapshots import Manifest
    from ..model_store.stored_model import StoredModel

app = typer.Typer(
    help="Look at or change the served model, while its workers run.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
ModelFile = Annotated[Path, typer.Argument(metavar="FILE", help="A model file.")]


@app.command()
def show(
    config_file: ConfigFile,
    as_json: Annotated[bool, typer.Option("--json", help="Print every statistic as JSON.")] = False,
) -> None:
    """Print the model's state and the snapshots that it can be rolled back to."""
    from stream_nb.model.telling import telling_values

    from ..model_store.learning_log import store_offsets
    from .model_view import print_model, print_snapshots, print_telling_values

    with open_model(config_file) as stored:
        snapshots = list(map(_describe_snapshot, stored.snapshots.kept()))
        try:
            model, ledger = stored.current()
        except StreamNBError:
            print_snapshots(snapshots, sys.stderr)  # rolling back may be the remedy
            raise
    telling = telling_values(model.statistics())
    described = model.describe() | {
        "telling_values": telling,
        "offsets": [
            {"topic": topic, "partition": number, "offset": offset}
            for topic, number, offset in store_offsets(ledger.offsets)
        ],
        "topic_ids": ledger.topic_ids,
        "snapshots": snapshots,
    }
    if as_json:
        print(json.dumps(described, indent=2))
    else:
        print_model(described)
        print_telling_values(telling)
        print_snapshots(snapshots, sys.stdout)


@app.command()
def candidate(
    config_file: ConfigFile,
    name: Annotated[str, typer.Argument(metavar="NAME", help="A name that no service has had.")],
    listen: Annotated[
        str, typer.Option(metavar="HOST:PORT", help="The candidate's http.listen.")
    ] = "127.0.0.1:9564",
    cold: Annotated[
        bool, typer.Option("--cold", help="Start empty, and learn what the inputs still hold.")
    ] = False,
) -> None:
    """Print a copy of the config that runs beside the live service, and starts from its model."""
    from ..model_store.candidate import candidate_config

    print(candidate_config(config_file, name, listen, warm=not cold), end="")


@app.command()
def compare(
    config_file: ConfigFile,
    candidate_file: Annotated[
        Path, typer.Argument(metavar="CANDIDATE", help="The candidate's TOML config.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Say whether the live service or a candidate did better on the records that both served."""
    from ..config.loading import load_config
    from ..kafka.connect import connect
    from ..served.comparing import compare_services, require_comparable
    from .model_view import print_comparison

    configure_logs("warning")
    live = load_config(config_file)
    rival = load_config(candidate_file)
    require_comparable(live, rival)
    with closing(connect(live.kafka)) as cluster:
        comparison = compare_services(cluster, live, rival)
    if as_json:
        print(json.dumps(asdict(comparison), indent=2))
    else:
        print_comparison(comparison)


@app.command()
def export(config_file: ConfigFile, file: ModelFile) -> None:
    """Save the model, with the input offsets that it has learned, to a file."""
    from ..model_store.model_files import save_with_offsets

    with open_model(config_file) as stored:
        model, ledger = stored.current()
    config = stored.config
    save_with_offsets(file, model, ledger)
    print(f"Saved model_version {model.version:,} to {file}.")
    if config.labels:
        print(
            "warning: the file leaves out the events that still wait for a label, up to"
            f" labels.wait ({timedelta(seconds=config.labels.wait)}) of them. They stay with"
            f" {config.name!r}. A service that imports the file learns them only if they wait"
            " there too.",
            file=sys.stderr,
        )


@app.command("import")
def import_(
    config_file: ConfigFile,
    file: ModelFile,
    trust_offsets: Annotated[
        bool,
        typer.Option(
            "--trust-offsets", help="The inputs are exact copies of the topics that the file read."
        ),
    ] = False,
    discard_learned: Annotated[
        bool,
        typer.Option(
            "--discard-learned",
            help="Import the file as it is, whatever labels that loses or repeats.",
        ),
    ] = False,
) -> None:
    """Serve a saved model from now on."""
    from ..model_store.import_warnings import import_warnings, refuse_large_loss
    from ..model_store.model_files import read_with_offsets

    model, learned_to = read_with_offsets(file)
    if trust_offsets:
        learned_to.topic_ids.clear()
    with open_model(config_file, create=True) as stored:
        if discard_learned:
            learned_to.candidate_of = None
        else:
            refuse_large_loss(model, stored.served_version())
        replaced = stored.replace(model, "import", learned_to)
    print(f"Imported model_version {model.version:,} from {file}.")
    if replaced.carried and replaced.carried.labels:
        print(f"It also gets the {replaced.carried.labels:,} labels learned since its export.")
    if before := replaced.former_snapshot:
        print(
            f"`stream-nb model rollback -c CONFIG --to {before.id}`, with the former config, goes"
            " back to the model before."
        )
    for warning in import_warnings(stored.config, learned_to, replaced):
        print(f"warning: {warning}", file=sys.stderr)


@app.command()
def rollback(
    config_file: ConfigFile,
    to: Annotated[
        str | None,
        typer.Option(metavar="ID", help="A snapshot. Default: the newest that has learned less."),
    ] = None,
    undo_renames: Annotated[
        bool, typer.Option("--undo-renames", help="Also undo the renames and merges since then.")
    ] = False,
) -> None:
    """Go back to a kept snapshot. The input is not read again."""
    with open_model(config_file) as stored:
        target = _describe_snapshot(stored.roll_back(to, undo_renames=undo_renames))
    print("Rolled back to {id} of {created}, model_version {model_version:,}.".format_map(target))


@app.command("drop-class")
def drop_class(
    config_file: ConfigFile,
    classes: Annotated[
        list[str] | None, typer.Argument(metavar="CLASS...", help="The classes to forget.")
    ] = None,
    keep: Annotated[
        list[str] | None,
        typer.Option("--except", metavar="A,B", help="Forget all others. May be repeated."),
    ] = None,
) -> None:
    """Forget classes, and keep all else that was learned."""
    if bool(classes) == bool(keep):
        raise InputError("name either the classes to drop, or with --except those to keep")
    with open_model(config_file) as stored:
        dropped, before = stored.drop_classes(classes or keep or [], others=bool(keep))
    count = "1 class" if len(dropped) == 1 else f"{len(dropped):,} classes"
    print(f"Dropped {count}: {quote(dropped)}.")
    print(f"`stream-nb model rollback -c CONFIG --to {before.id}` goes back to the model before.")


def open_model(config_file: Path, *, create: bool = False) -> AbstractContextManager["StoredModel"]:
    """Connect to the service's stored model. `create` makes its topics if they are missing."""
    from ..config.loading import load_config  # only now, so that `--help` is quick
    from ..model_store.stored_model import open_stored_model

    config = load_config(config_file)
    configure_logs("warning")
    return open_stored_model(config, create=create)


def _describe_snapshot(manifest: "Manifest") -> dict[str, Any]:
    """Return what a user needs to choose a snapshot to roll back to, as JSON values."""
    return {
        "id": manifest.chunks.id,
        "created": datetime.fromtimestamp(manifest.created, UTC).isoformat(timespec="seconds"),
        "model_version": manifest.chunks.model_version,
        "origin": manifest.origin,
        "bytes": manifest.chunks.size,
    }
