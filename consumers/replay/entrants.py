"""The models that a replay runs side by side."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from stream_nb.evaluation.baselines import Baselines
from stream_nb.evaluation.label_delay import DelayedLabels
from stream_nb.evaluation.scorecard import Scorecard
from stream_nb.formats.decoder import Decoded
from stream_nb.join.events import Joined
from stream_nb.model.decisions import run_and_decide
from stream_nb.model.model import Model
from stream_nb.model.saved_evidence import Lateness
from stream_nb.model.scores import Scores
from stream_nb.model.settings import Mode
from stream_nb.records.batch import Batch, Codes, Indices

from ..config import Config, load_config
from .late_labels import Learner, ReplayJoin
from .pieces import Piece

Run = Callable[..., Scores]  # takes a batch and, with [labels], its lateness


class Scored(NamedTuple):
    """Predictions beside their labels, where they have any."""

    records: Indices  # when each row was scored
    batch: Batch
    scores: Scores
    guesses: Codes  # the baselines', (rows, 2)


class Entrant:
    def __init__(
        self,
        name: str,
        config: Config,
        run: Run,
        views: int,
        classes: Callable[[], list[str]],
        delay: int,
    ) -> None:
        self.config = config
        self.scorecard = Scorecard(name)
        self.baselines = Baselines(delay)
        self._run = run
        self.join: ReplayJoin | None = None
        self.on_finish: Callable[[], None] = lambda: None
        if config.labels:
            self.join = ReplayJoin(
                config.labels, Learner(config.feature_schema, views, classes, self._run_noting)
            )
        self._decoder = config.decoder()
        self.on_late: Callable[[Scored], None] = lambda scored: None  # events that met their labels
        run(self._decoder.decode([]).batch)  # loads the kernel, outside the timing

    def decode(self, piece: Piece) -> Decoded:
        return piece.decode(self._decoder, self.config.label_shapes)

    def feed(self, decoded: Decoded, stamps: Callable[[], Indices], first: int) -> Scored:
        batch, records = decoded.batch, first + decoded.messages
        if self.join:
            scores, notes = self.join.feed(decoded, stamps(), first, self._score_late)
            guesses = _as_guesses(notes)
        else:
            scores, guesses = self._run(batch), self._guess(batch)
        self.scorecard.add(records, batch, scores)
        return Scored(records, batch, scores, guesses)

    def finish(self, records: int) -> None:
        self.on_finish()
        if self.join:
            self.join.finish(records, self._score_late)

    def _score_late(self, records: Indices, joined: Joined) -> None:
        self.scorecard.add(records, joined.batch, joined.served)
        self.on_late(Scored(records, joined.batch, joined.served, _as_guesses(joined.notes)))

    def _guess(self, batch: Batch) -> Codes:
        return np.column_stack(self.baselines.guess(batch.labels, batch.classes))

    def _run_noting(self, batch: Batch, lateness: Lateness) -> tuple[Scores, list[Any]]:
        return self._run(batch, lateness), self._guess(batch).tolist()


def _as_guesses(notes: list[Any]) -> Codes:
    return np.array(notes, np.int32).reshape(-1, 2)


def model_entrant(
    name: str, config: Config, model: Model, delay: int, *, learning: bool = True
) -> Entrant:
    decide = partial(run_and_decide, model, config.decisions)
    delayed = DelayedLabels(model, delay, config.decisions)

    def frozen(batch: Batch, lateness: Lateness | None = None) -> Scores:
        return decide(batch.unlabelled(), lateness)

    run: Run = frozen if not learning else delayed.run if delay else decide
    entrant = Entrant(name, config, run, model.views, lambda: model.classes, delay)
    entrant.on_finish = delayed.finish
    return entrant


def challenger(other: str, config: Config, delay: int) -> Entrant:
    """`other` is a mode, a config file, or the name of a river classifier."""
    if other in get_args(Mode):
        model = Model(config.feature_schema, config.model.model_copy(update={"mode": other}))
        return model_entrant(other, config, model, delay)
    if other.endswith(".toml") or Path(other).is_file():
        rival = load_config(Path(other))
        # It is judged on the same labels, unless it names its own.
        own = {key: getattr(rival.record, key) for key in rival.record.model_fields_set}
        record = config.record.model_copy(update={"weight": None} | own)
        rival = rival.model_copy(
            update={"record": record, "labels": config.labels and (rival.labels or config.labels)}
        )
        return model_entrant(other, rival, Model(rival.feature_schema, rival.model), delay)
    from stream_nb.evaluation.challengers import RiverChallenger  # river takes seconds to import

    peer = RiverChallenger(other, config.feature_schema, delay)
    return Entrant(other, config, peer.run, 0, lambda: peer.classes, delay)
