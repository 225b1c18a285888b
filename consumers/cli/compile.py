"""`stream-nb compile`: the kernels' machine code, made ahead of the first start."""

import time
from pathlib import Path
from typing import Annotated

import typer

from ..runtime.compiling import compiling_ahead, showing_progress
from ..runtime.logs import tell


def compile(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Compile only what this config needs.")
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(hidden=True, help="Compile this group, for a command that is starting."),
    ] = None,
) -> None:
    """Compile the kernels into their cache, so that the first start is quick."""
    from ..config.loading import load_config
    from ..worker.kernels import GROUPS, groups_for

    names = only or list(GROUPS)
    if config:
        loaded = load_config(config)
        names = groups_for(loaded, loaded.model.mode or "adaptive")
    with showing_progress(tell), compiling_ahead([] if only else names[:0:-1]):
        for number, name in enumerate(names, 1):
            tell(f"{number} of {len(names)}: {GROUPS[name].title}")
            started = time.monotonic()
            GROUPS[name].load()
            tell(f"  ready after {time.monotonic() - started:.0f} s")
