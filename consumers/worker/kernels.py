"""Loading the compiled kernels ahead of the first record."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import numpy as np
import structlog

from stream_nb.drift.watch import DriftWatch
from stream_nb.drift.windows import BLOCK
from stream_nb.formats.decoder import Decoder, RecordFields
from stream_nb.formats.ids import read_ids
from stream_nb.join.joiner import load_join_kernels
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import Mode, ModelSettings
from stream_nb.pipeline import Pipeline
from stream_nb.records.blobs import Blobs
from stream_nb.records.messages import Messages, Partition
from stream_nb.records.schema import Schema
from stream_nb.records.text_bags import bag_of_texts
from stream_nb.scoring.baselines import Baselines

from ..config.service import Config

log = structlog.get_logger()


def load_kernels(model: Model, config: Config, on_progress: Callable[[], None]) -> None:
    """Compile or load the kernels that this model needs, so that no transaction waits for that.

    Compiling can take minutes, so `on_progress` is called each second to show that the worker
    lives.
    """

    def load() -> None:
        run_kernels(model.mode, history=model.history is not None)
        if config.labels:
            load_join_kernels(config.labels.directory)

    with ThreadPoolExecutor(1) as thread:
        loading = thread.submit(load)
        if not wait([loading], timeout=3).done:
            log.info("compiling the kernels; later starts take them from a cache")
        while not wait([loading], timeout=1).done:
            on_progress()
        loading.result()


def run_kernels(mode: Mode, *, history: bool = False) -> None:
    """Push made-up records through a throwaway pipeline, which makes numba load its kernels."""
    derived = {"n": {"derive": "count", "by": "x", "half_life": "1d"}} if history else {}
    schema = Schema.parse({"x": "gaussian", **derived})
    classifier = DecidingModel(Model(schema, ModelSettings(mode=mode)))
    zeros = [0] * BLOCK
    values = [b'{"x": 0, "id": 0, "label": "a"}'] * BLOCK
    pipeline = Pipeline(Decoder(schema, RecordFields()), classifier, watch=DriftWatch(schema))
    pipeline.process(Messages.of(Partition("", 0), zeros, zeros, values, values), 0)
    bag_of_texts([""])
    Baselines().guess(np.zeros(1, np.int32))
    read_ids([None], Blobs.of([b"key"]), "")
    classifier.model.statistics()  # a snapshot lists the history's keys
