import io
import itertools
import json
import re
import signal
import sys

import pytest
from river.datasets import ImageSegments

from stream_nb.consumers.demo.display import Display, Prediction
from stream_nb.consumers.demo.stream import DemoStream
from stream_nb.consumers.demo.worker import Reading


def test_the_stream_is_the_real_one_until_the_drift():
    records = [json.loads(row) for row in itertools.islice(DemoStream(drift_at=1000), 2000)]
    changed = []
    for number, (record, (features, label)) in enumerate(
        zip(records, ImageSegments(), strict=False)
    ):
        assert features.items() <= record.items()
        if record.get("label", label) != label:
            changed.append(number)
    assert 1000 <= changed[0] < 1010
    assert sum("label" not in record for record in records) == 400


def test_a_terminal_gets_a_live_panel(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with Display(total=1000) as display:
        wrong = Prediction("row-7", "sky", {"sky": 0.9, "grass": 0.1}, label="grass")
        display.update(250, Reading(200, 50, accuracy=0.75, drift_alarms=0), [wrong])
    for text in ("250 of 1,000", "75.0%", "row-7: sky (90%), wrong, it is grass"):
        assert text in screen.getvalue()


def test_the_demo_serves_every_row_sees_the_drift_and_cleans_up(launch):
    # An override meant for the user's own service must not reach the demo's.
    demo = launch("demo", "--seconds", 8, STREAM_NB_TOPICS__INPUTS="elsewhere")
    demo.wait_for("Feeding")
    assert demo.process.wait() == 0, demo.stderr

    assert "Served 2,400 predictions and learned from 1,920 labelled rows" in demo.stdout
    assert re.search(r"recent accuracy \d+\.\d% \| row-\d+: \w+ \(\d+%\)", demo.stderr)
    assert "Drift alarm" in demo.stderr.partition("Injected drift")[2]
    assert "\x1b" not in demo.stderr
    assert not demo.survivors()
    assert not list(demo.temporary.iterdir())


@pytest.mark.parametrize(
    ("moment", "how"), [("Starting `stream-nb serve`", "SIGTERM"), ("recent accuracy", "Ctrl-C")]
)
def test_an_interrupted_demo_cleans_up(launch, moment, how):
    demo = launch("demo", "--seconds", 600)
    demo.wait_for(moment)
    if how == "Ctrl-C":
        demo.press_ctrl_c()
    else:
        demo.process.send_signal(signal.SIGTERM)
    assert demo.process.wait() == 0
    assert demo.stderr.endswith("Stopped.\n")
    assert not demo.survivors()
    assert not list(demo.temporary.iterdir())


def test_kafka_and_the_worker_die_with_a_killed_demo(launch):
    demo = launch("demo", "--seconds", 600)
    demo.wait_for("Feeding")
    assert "java" in [process.name() for process in demo.descendants]
    demo.process.kill()
    demo.process.wait()
    assert not demo.survivors(after_seconds=5)
