import io
import json
import re
import signal
import sys

import pytest
from river.datasets import ImageSegments

from stream_nb.consumers.dev.demo.display import Display, Prediction
from stream_nb.consumers.dev.demo.stream import DemoStream
from stream_nb.consumers.dev.demo.worker import Reading


def test_the_stream_is_the_real_one_until_the_drift_with_its_labels_late():
    stream, real = DemoStream(3000), list(ImageSegments())
    for event, (features, _) in zip(stream.events(range(2000)), real, strict=False):
        assert json.loads(event).keys() - features.keys() == {"id"}
        assert features.items() <= json.loads(event).items()
    changed = []
    for tick in range(3600):
        for late in map(json.loads, stream.labels(range(tick, tick + 1))):
            number = int(late["id"].removeprefix("row-"))
            assert 300 <= tick - number < 600
            changed.append(late["label"] != real[number % len(real)][1])
            assert changed[-1] == (number >= 1000)
    assert len(changed) == stream.labelled == 2400


def test_a_terminal_gets_a_live_panel(monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setattr(screen, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    with Display(total=1000) as display:
        sample = Prediction("row-7", "sky", {"sky": 0.9, "grass": 0.1})
        display.update(250, Reading(250, 20, 0, 230, accuracy=0.75, drift_alarms=0), [sample])
    for text in ("250 of 1,000", "75.0%", "230 events", "row-7: sky (90%)"):
        assert text in screen.getvalue()


def test_the_demo_serves_every_row_sees_the_drift_and_cleans_up(launch):
    # An override meant for the user's own service must not reach the demo's.
    demo = launch("demo", "--seconds", 15, STREAM_NB_TOPICS__INPUTS="elsewhere")
    demo.wait_for("Feeding")
    assert demo.process.wait() == 0, demo.stderr

    assert "Served 4,500 predictions and learned from 3,600 late labels" in demo.stdout
    assert re.search(
        r"[1-9][\d,]* waiting \| accuracy as served \d+\.\d% \| row-\d+: \w+ \(\d+%\)", demo.stderr
    )
    assert "Drift alarm: the error rate" in demo.stderr.partition("the name of the next")[2]
    assert "'hue-mean'" in demo.stderr.partition("not radians")[2]
    assert "\x1b" not in demo.stderr
    assert not demo.survivors()
    assert not list(demo.temporary.iterdir())


@pytest.mark.parametrize(
    ("moment", "how"), [("Starting `stream-nb serve`", "SIGTERM"), ("accuracy as served", "Ctrl-C")]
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
