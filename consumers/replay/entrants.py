"""The models that a replay runs side by side."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import get_args

from stream_nb.evaluation.scorecard import Scorecard
from stream_nb.model.decisions import run_and_decide
from stream_nb.model.delayed import DelayedLabels
from stream_nb.model.model import Model
from stream_nb.model.scores import Scores
from stream_nb.model.settings import Mode
from stream_nb.records.batch import Batch
from stream_nb.records.decoder import Decoder

from ..config import Config, load_config


@dataclass(frozen=True)
class Entrant:
    decoder: Decoder
    run: Callable[[Batch], Scores]
    scorecard: Scorecard
    finish: Callable[[], None] = lambda: None


def model_entrant(
    name: str, config: Config, model: Model, delay: int, *, learning: bool = True
) -> Entrant:
    run = partial(run_and_decide, model, config.decisions)
    entrant = Entrant(Decoder(config.feature_schema, config.record), run, Scorecard(name))
    if not learning:
        return replace(entrant, run=lambda batch: run(batch.unlabelled()))
    if delay:
        delayed = DelayedLabels(model, delay, config.decisions)
        return replace(entrant, run=delayed.run, finish=delayed.finish)
    return entrant


def challenger(other: str, config: Config, main: Entrant, delay: int) -> Entrant:
    """`other` is a mode, a config file, or the name of a river classifier."""
    if other in get_args(Mode):
        model = Model(config.feature_schema, config.model.model_copy(update={"mode": other}))
        return replace(model_entrant(other, config, model, delay), decoder=main.decoder)
    if other.endswith(".toml") or Path(other).is_file():
        rival = load_config(Path(other))
        if "label" not in rival.record.model_fields_set:
            record = rival.record.model_copy(update={"label": config.record.label})
            rival = rival.model_copy(update={"record": record})
        return model_entrant(other, rival, Model(rival.feature_schema, rival.model), delay)
    from stream_nb.evaluation.challengers import RiverChallenger  # river takes seconds to import

    run = RiverChallenger(other, config.feature_schema, delay).run
    return Entrant(main.decoder, run, Scorecard(other))
