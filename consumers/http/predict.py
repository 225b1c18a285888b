"""POST /predict, which remembers nothing and is answered from a copy of the committed model."""

import time

from stream_nb.records.columns import Rejection

from ..config.service import Config
from ..metrics.monitor import Monitor
from ..worker.committed_copy import CommittedCopy
from .answers import Answer, answer, failure
from .posting import PostRoute

_NO_MODEL = failure(503, Rejection("no_model", "the worker has not loaded its model yet"))


class PredictRoute(PostRoute):
    """Answers POST /predict from a copy of the committed model."""

    unready = "the model is not loaded yet"

    def __init__(self, config: Config, committed: CommittedCopy, monitor: Monitor) -> None:
        super().__init__(config, monitor.count_requests())
        self._committed = committed

    @property
    def ready(self) -> bool:
        return self._committed.pipeline is not None

    async def _answer_body(self, body: bytes) -> Answer:
        return await self._work_on(len(body), lambda: self._predict(body))

    def _predict(self, body: bytes) -> Answer:
        """Return the predictions for a whole body, or 503 while there is no model."""
        pipeline = self._committed.pipeline
        if pipeline is None:
            return _NO_MODEL
        return answer(pipeline, body, time.time_ns() // 10**6)
