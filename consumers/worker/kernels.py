"""Loading the compiled kernels ahead of the first record, by running them on made-up records."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from typing import NamedTuple

import numpy as np

from stream_nb.drift.watch import DriftWatch
from stream_nb.drift.windows import BLOCK
from stream_nb.formats.decoder import Decoded, Decoder, RecordFields
from stream_nb.formats.encoder import encode_predictions
from stream_nb.formats.ids import read_ids
from stream_nb.join.joiner import load_join_kernels
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.model.settings import Mode, ModelSettings
from stream_nb.records.batch import Batch
from stream_nb.records.blobs import Blobs
from stream_nb.records.columns import build_batch
from stream_nb.records.messages import Messages, Partition
from stream_nb.records.schema import Schema
from stream_nb.records.text_bags import bag_of_texts
from stream_nb.scoring.baselines import Baselines
from stream_nb.scoring.outcomes import mark_predictions

from ..config.service import Config
from ..runtime.compiling import compiling_ahead

_SCHEMA = Schema.parse({"x": "gaussian"})


class Group(NamedTuple):
    """Kernels that are needed together. Only a model's own group waits for the model's kernel."""

    title: str
    load: Callable[[], object]


def load_kernels(model: Model, config: Config, on_progress: Callable[[], None]) -> None:
    """Compile or load the kernels that this model needs, so that no transaction waits for that.

    Compiling takes a while, so `on_progress` is called each second to show that the worker lives.
    """
    names = groups_for(config, model.mode, history=model.history is not None)
    groups = {name: GROUPS[name].load for name in names}
    if config.labels:
        groups["join"] = partial(load_join_kernels, config.labels.directory)
    with compiling_ahead(names[:0:-1]), ThreadPoolExecutor(1) as thread:
        for load in groups.values():
            loading = thread.submit(load)
            while not wait([loading], timeout=1).done:
                on_progress()
            loading.result()


def groups_for(config: Config, mode: Mode, *, history: bool = False) -> list[str]:
    """List the groups that a worker with this config needs, the model's first."""
    schema = config.feature_schema
    needed = {
        mode: True,
        "json": True,
        "drift": True,
        "history": history or schema.of_history,
        "text": schema.text,
        "join": config.labels,
        "registry": config.registry,
        "framing": config.kafka.client == "kafka-python",
    }
    return [name for name, is_needed in needed.items() if is_needed]


def _batch() -> Batch:
    """Return enough labelled rows for one test of drift."""
    return build_batch(_SCHEMA, BLOCK, {"x": [0] * BLOCK}, ["a"] * BLOCK)[0]


def _decoded(schema: Schema) -> Decoded:
    """Return the same rows, decoded from JSON."""
    zeros = [0] * BLOCK
    values = [b'{"x": 0, "id": 0, "label": "a"}'] * BLOCK
    messages = Messages.of(Partition("", 0), zeros, zeros, values, values)
    return Decoder(schema, RecordFields()).decode(messages)


def _scores() -> Scores:
    """Return predictions for `_batch`, without running a model."""
    chances = np.ones((BLOCK, 1))
    return Scores(["a"], chances > 0, chances, np.zeros(BLOCK, np.int32), np.zeros(BLOCK, np.int64))


def _load_model(mode: Mode) -> None:
    Model(_SCHEMA, ModelSettings(mode=mode)).run(_batch())


def _load_json() -> None:
    encode_predictions(_decoded(_SCHEMA), _scores())
    read_ids([None], Blobs.of([b"key"]), "")


def _load_drift() -> None:
    batch = _batch()
    scores = _scores()
    outcomes = mark_predictions(batch, scores.classes, scores.predicted)
    DriftWatch(_SCHEMA).update("on_arrival", batch, scores, outcomes)
    Baselines().guess(batch.labels)


def _load_history() -> None:
    schema = Schema.parse({"x": "gaussian", "n": {"derive": "count", "by": "x", "half_life": "1d"}})
    model = Model(schema, ModelSettings())
    assert model.history is not None
    model.history.derive(_decoded(schema).batch, 0)
    model.statistics()  # a snapshot lists the history's keys


def _load_registry() -> None:
    from stream_nb.formats.registered.schemas import load_format_kernels

    load_format_kernels()


def _load_framing() -> None:
    from ..kafka.python.framing import load_framing_kernels  # imports the client

    load_framing_kernels()


GROUPS = {
    "adaptive": Group("the adaptive model", partial(_load_model, "adaptive")),
    "classic": Group("the classic model", partial(_load_model, "classic")),
    "json": Group("JSON", _load_json),
    "drift": Group("the drift detectors and baselines", _load_drift),
    "history": Group("derived features", _load_history),
    "text": Group("text", partial(bag_of_texts, [""])),
    "join": Group("the late-label join", partial(load_join_kernels, None)),
    "registry": Group("Avro and Protobuf", _load_registry),
    "framing": Group("Kafka's record batches", _load_framing),
}
