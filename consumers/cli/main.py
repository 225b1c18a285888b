"""The `stream-nb` command."""

import atexit
import ctypes
import gc
import sys
from contextlib import suppress

import typer

from stream_nb.errors import StreamNBError

from . import model
from .arrow import start_arrow
from .broker import broker
from .check import check
from .compile import compile
from .create_topics import create_topics
from .demo import demo
from .init import init
from .model_edits import forget, rename_class
from .read import read
from .replay import replay
from .sample import sample
from .send import send
from .serve import serve

_READS_FILES = (["init"], ["replay"], ["send"])
# Parameters of glibc's `mallopt`, from malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3

app = typer.Typer(
    help="A streaming Naive Bayes classifier service for Kafka.",
    no_args_is_help=True,
    add_completion=False,
    # Typer's tracebacks can print local variables, and so secrets.
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    demo,
    sample,
    broker,
    send,
    check,
    create_topics,
    serve,
    read,
    init,
    replay,
    compile,
):
    app.command()(command)
for edit in (rename_class, forget):
    model.app.command()(edit)
app.add_typer(model.app, name="model")


def main() -> None:
    """Run the command line, and turn a known error into a message and an exit status."""
    # Start-up and each large step make about 100,000 containers, and hardly a cycle. By default
    # the collector would walk them over and over, and once more at exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    _keep_freed_memory()
    if sys.argv[1:2] in _READS_FILES and "--help" not in sys.argv:
        start_arrow()
    try:
        app()
    except StreamNBError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


def _keep_freed_memory() -> None:
    """Tell glibc to keep a step's freed buffers for the next step, and not to give them back.

    Otherwise each step takes a page fault for every 4 kB. Measured on a backlog of 450,000 records,
    a worker without this took 3 to 7 times the page faults, and about a quarter more CPU time.
    """
    with suppress(AttributeError, TypeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, 64 * 2**20)
        mallopt(_M_MMAP_THRESHOLD, 16 * 2**20)
