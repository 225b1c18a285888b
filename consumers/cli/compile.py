"""`stream-nb compile`: the kernels' machine code, made ahead of the first start."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from ..runtime.logs import tell

_Jobs = dict[str, Callable[[], None]]


def compile(
    config: Annotated[
        Path | None, typer.Option("--config", "-c", help="Compile only what this config needs.")
    ] = None,
) -> None:
    """Compile the kernels into their cache, so that the first start is quick."""
    jobs = _jobs(config)
    for number, (name, job) in enumerate(jobs.items(), 1):
        tell(f"{number} of {len(jobs)}: {name}")
        started = time.monotonic()
        job()
        tell(f"  ready after {time.monotonic() - started:.0f} s")


def _jobs(path: Path | None) -> _Jobs:
    """List the groups of kernels that a config needs, or all of them."""
    from stream_nb.formats.registered.schemas import load_format_kernels
    from stream_nb.join.joiner import load_join_kernels

    from ..config.loading import load_config
    from ..kafka.python.framing import load_framing_kernels
    from ..worker.kernels import run_kernels

    config = load_config(path) if path else None
    history = not config or bool(config.feature_schema.of_history)
    jobs: _Jobs = {}
    for mode in [config.model.mode or "adaptive"] if config else ("adaptive", "classic"):
        jobs[f"the {mode} model"] = partial(run_kernels, mode, history=history)
    if not config or config.labels:
        jobs["the late-label join"] = partial(load_join_kernels, None)
    if not config or config.registry:
        jobs["Avro and Protobuf"] = load_format_kernels
    jobs["Kafka's record batches"] = load_framing_kernels
    return jobs
