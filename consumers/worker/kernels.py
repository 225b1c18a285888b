"""Loading the compiled kernels ahead of the first record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import get_args

import structlog

from stream_nb.drift.watch import DriftWatch
from stream_nb.drift.windows import BLOCK
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode, ModelSettings
from stream_nb.records.columns import build_batch
from stream_nb.records.schema import Schema

log = structlog.get_logger()


def load_kernels(mode: Mode, on_progress: Callable[[], None]) -> None:
    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(_exercise, mode)
        if not wait([loading], 3).done:
            log.info("compiling the kernels; later starts take them from a cache")
        while not wait([loading], 1).done:
            on_progress()
        loading.result()


def _exercise(mode: Mode) -> None:
    schema = Schema.parse({"x": "gaussian"})
    batch, _ = build_batch(schema, BLOCK, {"x": [0.0] * BLOCK})
    DriftWatch(schema).update(batch, Model(schema, ModelSettings(mode=mode)).run(batch))


def compile_kernels() -> None:
    for mode in get_args(Mode):
        _exercise(mode)
