"""A copy of the committed model, for answering requests. The worker's own may be in mid-step."""

import time

from stream_nb.model.classifier import DecidingModel
from stream_nb.pipeline import Pipeline

from ..config.service import Config
from ..model_store.replica import Replica
from ..runtime.clock import Clock

_EVERY_S = 0.25
_MOST_OF_THE_TIME = 0.05  # so a large model is copied less often


class CommittedCopy:
    """A pipeline on a recent copy of the model, for POST /predict.

    It outlives the worker's restarts. Only one thread at a time may use its `pipeline`.
    """

    def __init__(self, config: Config, clock: Clock = time) -> None:
        self.pipeline: Pipeline | None = None
        self._config = config
        self._decoder = config.decoder()
        self._clock = clock
        self._copied: tuple[object, ...] = ()
        self._due = 0.0

    def refresh(self, replica: Replica, config: Config) -> None:
        """Copy the model if it has changed and a copy is due. Call it only between steps.

        `config` is the session's, which has any renamed classes under their present names.
        """
        model = replica.model
        started = self._clock.monotonic()
        # A history changes with every step, and each step moves the log's position.
        state = (
            replica.own_key,
            replica.edits.last_erasure,
            model.version,
            len(model.classes),
            model.history and replica.position,
            model.threshold and model.threshold.value,
        )
        if started < self._due or state == self._copied:
            return
        if config is not self._config:
            self._config = config
            self._decoder = config.decoder()
        classifier = DecidingModel(model.copy(), self._config.decisions)
        self.pipeline = Pipeline(self._decoder, classifier, output=self._config.output)
        self._copied = state
        took = self._clock.monotonic() - started
        self._due = started + max(_EVERY_S, took / _MOST_OF_THE_TIME)
