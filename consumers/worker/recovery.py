"""The worker's one recovery path: close everything, drop the model, start up again."""

import time
from contextlib import ExitStack, closing
from threading import Event

import structlog

from ..config.service import Config
from ..kafka.connect import connect
from ..kafka.port import KafkaTroubleError
from ..metrics.monitor import Monitor
from ..model_store.replica import StateReplacedError
from .claim import Claim
from .committed_copy import CommittedCopy
from .pacing import Pacing
from .session import Session

log = structlog.get_logger()

_FIRST_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 5.0
_SETTLED_S = 60


def run_worker(
    config: Config,
    monitor: Monitor,
    stop: Event,
    committed: CommittedCopy | None = None,
    *,
    replace_config: bool = False,
) -> None:
    """Serve until `stop` is set, with a new session after each failure of Kafka.

    A first connection that fails is raised, since the config may be wrong. Once Kafka has answered,
    any outage is waited out, with a growing pause between tries.
    """
    connected = False
    pacing = Pacing()
    claim = Claim(config, replace=replace_config)
    backoff = _FIRST_BACKOFF_S
    while not stop.is_set():
        monitor.health.beat()
        started = time.monotonic()
        with ExitStack() as cleanup:
            try:
                monitor.health.connecting(config.kafka.bootstrap_servers)
                cluster = cleanup.enter_context(closing(connect(config.kafka)))
                monitor.health.connected()
                connected = True
                session = Session(
                    cluster, config, monitor, pacing, claim, cleanup, committed=committed
                )
                while not stop.is_set():
                    session.turn()
                session.finish()
                return
            except StateReplacedError as news:
                log.info("reloading the model", cause=str(news))
                backoff = _FIRST_BACKOFF_S
            except KafkaTroubleError as trouble:
                if not connected:
                    raise
                log.warning("starting again from the last commit", cause=str(trouble))
                monitor.recovering(str(trouble))
            finally:
                monitor.health.ready = False
                monitor.health.beat()
                monitor.lag({})
                monitor.blocked({})
        if time.monotonic() - started > _SETTLED_S:
            backoff = _FIRST_BACKOFF_S
        stop.wait(backoff)
        backoff = min(2 * backoff, _MAX_BACKOFF_S)
