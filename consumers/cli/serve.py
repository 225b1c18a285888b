"""`stream-nb serve`: one worker, with its HTTP server."""

import signal
import threading
from contextlib import nullcontext
from enum import StrEnum, auto
from typing import Annotated

import typer

from stream_nb.errors import InputError

from .options import ConfigFile

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


class LogLevel(StrEnum):
    """The choices of `--log-level`."""

    DEBUG = auto()
    INFO = auto()
    WARNING = auto()
    ERROR = auto()


def serve(
    config_file: ConfigFile,
    log_level: Annotated[
        LogLevel,
        typer.Option(case_sensitive=False, help="The least severe line to log; by default info."),
    ] = LogLevel.INFO,
    log_json: Annotated[bool, typer.Option("--log-json", help="Log JSON lines.")] = False,
    replace_config: Annotated[
        bool,
        typer.Option(
            "--replace-config",
            help="Take over a name whose stored config shares no input and no feature with this.",
        ),
    ] = False,
) -> None:
    """Run one worker. Start more copies to scale out."""
    stop = _stop_on_signal()
    import structlog

    from ..config.loading import load_config
    from ..runtime.compiling import showing_progress
    from ..runtime.logs import configure_logs

    configure_logs(log_level, log_json)
    config = load_config(config_file)
    if not config.topics.inputs:
        raise InputError(f'{config_file}: topics.inputs is needed to serve: inputs = ["events"]')

    from ..http.events import EventsRoute
    from ..http.predict import PredictRoute
    from ..http.relay import Relay, relaying
    from ..http.server import http_server
    from ..live_page.exchange import exchanging_reports
    from ..live_page.live import LiveView
    from ..metrics.health import start_watchdog
    from ..metrics.monitor import Monitor
    from ..worker.committed_copy import CommittedCopy
    from ..worker.recovery import run_worker

    log = structlog.get_logger()
    monitor = Monitor(config)
    committed = CommittedCopy(config) if config.http.predict else None
    predict = PredictRoute(config, committed, monitor) if committed else None
    relay = Relay()
    events = EventsRoute(config, relay, monitor) if config.http.events else None
    live = LiveView(monitor)
    with (
        http_server(*config.http.address, monitor, predict, live, events) as url,
        exchanging_reports(config, live, monitor.health),
        relaying(config, relay, monitor.health) if events else nullcontext(),
        showing_progress(log.info),
    ):
        log.info("starting", model=config.name, kafka=config.kafka.bootstrap_servers, http=url)
        start_watchdog(monitor.health)
        run_worker(config, monitor, stop, committed, replace_config=replace_config)
    log.info("stopped")


def _stop_on_signal() -> threading.Event:
    """Return an event that SIGTERM or Ctrl-C sets, so that the worker can finish its step.

    A second signal ends the process at once, which is safe too.
    """
    stop = threading.Event()

    def handle(number: int, frame: object) -> None:
        for each in _STOP_SIGNALS:
            signal.signal(each, signal.SIG_DFL)
        # Setting it here could deadlock with a wait that this handler interrupted.
        threading.Thread(target=stop.set).start()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
    return stop
