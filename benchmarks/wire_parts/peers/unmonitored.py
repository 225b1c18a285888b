"""stream-nb with its drift detection and its metrics of each step taken out."""

from unittest.mock import patch

from stream_nb.consumers.cli.main import main
from stream_nb.consumers.metrics.monitor import Monitor
from stream_nb.drift.watch import DriftWatch

with (
    patch.object(DriftWatch, "update", lambda *_: []),
    patch.object(Monitor, "committed", lambda *_: None),
):
    main()
