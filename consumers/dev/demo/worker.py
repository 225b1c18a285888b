"""The demo's worker: the real `stream-nb serve` in a child process, watched over HTTP."""

import http.client
import json
import math
import os
import sys
import time
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import NamedTuple

import tomlkit
from prometheus_client.parser import text_string_to_metric_families

from stream_nb.errors import StreamNBError

from ..child_process import ChildProcess
from ..ports import LOOPBACK, free_port

INPUT_TOPIC = "segments"
LABELS_TOPIC = "segment-labels"
PREDICTIONS_TOPIC = "demo.predictions"

_START_SECONDS = 180


class Reading(NamedTuple):
    """The figures that the demo shows, from one scrape of the worker's metrics."""

    events: int
    joined: int
    orphans: int
    waiting: int
    accuracy: float | None
    drift_alarms: int


class DemoWorker:
    """A `stream-nb serve` in a child process, with a config of its own in `folder`."""

    def __init__(self, bootstrap: str, features: Sequence[str], folder: Path) -> None:
        self._port = free_port()
        self.address = f"{LOOPBACK}:{self._port}"
        config = folder / "demo.toml"
        settings = {
            "name": "demo",
            "kafka": {"bootstrap_servers": bootstrap},
            "topics": {"inputs": [INPUT_TOPIC], "predictions": PREDICTIONS_TOPIC},
            "labels": {"wait": "20s", "sources": [{"topic": LABELS_TOPIC}]},
            "http": {"listen": self.address},
            "features": dict.fromkeys(features, "gaussian"),
        }
        config.write_text(tomlkit.dumps(settings))
        # The user's overrides could point this worker at a real cluster.
        env = {k: v for k, v in os.environ.items() if not k.upper().startswith("STREAM_NB_")}
        self._process = ChildProcess(
            [sys.executable, "-m", "stream_nb.consumers", "serve", "-c", str(config)],
            folder / "worker.log",
            env,
        )

    def wait_ready(self) -> None:
        """Wait until the worker's /readyz answers, which takes long if it compiles its kernels."""
        deadline = time.monotonic() + _START_SECONDS
        while self._get("/readyz") is None:
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.1)

    def read_metrics(self) -> Reading:
        """Scrape the worker's /metrics, and pick out the figures that the demo shows."""
        page = self._get("/metrics")
        if page is None:
            raise self._failure("stopped answering")
        families = text_string_to_metric_families(page)
        samples = [sample for family in families for sample in family.samples]

        def find(name: str, label: str, value: str) -> float | None:
            """Return the value of the metric's series with this label, or None if it has none."""
            series = (s for s in samples if s.name == name and s.labels.get(label) == value)
            return next((s.value for s in series if not math.isnan(s.value)), None)

        return Reading(
            events=int(find("streamnb_records_total", "kind", "unlabelled") or 0),
            joined=int(find("streamnb_late_labels_total", "outcome", "joined") or 0),
            orphans=int(find("streamnb_late_labels_total", "outcome", "orphan") or 0),
            waiting=int(find("streamnb_waiting_records", "kind", "event") or 0),
            accuracy=find("streamnb_accuracy_ratio", "basis", "as_served"),
            drift_alarms=int(
                sum(s.value for s in samples if s.name == "streamnb_drift_events_total")
            ),
        )

    def alarm_messages(self) -> list[str]:
        """Fetch the texts of the worker's latest drift alarms, oldest first."""
        page = self._get("/live.json")
        if page is None:
            raise self._failure("stopped answering")
        return [alarm["message"] for alarm in json.loads(page)["alarms"]]

    def close(self) -> None:
        """Kill the worker. Its topics are about to be discarded, so there is nothing to save."""
        self._process.kill()

    def _get(self, path: str) -> str | None:
        """Fetch a page, or return None unless the answer is 200. Raise if the worker has ended."""
        # Not urllib, which would send the request to any proxy that the environment names.
        connection = http.client.HTTPConnection(LOOPBACK, self._port, timeout=30)
        with closing(connection), suppress(OSError, http.client.HTTPException):
            connection.request("GET", path)
            response = connection.getresponse()
            if response.status == 200:
                return response.read().decode()
        status = self._process.exit_status()
        if status is not None:
            raise self._failure(f"ended with status {status}")
        return None

    def _failure(self, what: str) -> StreamNBError:
        """Build an error that says what became of the worker, with the last lines of its log."""
        last_lines = self._process.output().splitlines()[-5:]
        return StreamNBError("\n".join([f"the demo's worker {what}", *last_lines]))
