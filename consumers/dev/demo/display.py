"""The demo's progress, on stderr: a live panel on a terminal, else a line at a time."""

import random
from collections import deque
from typing import Self

import msgspec
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from .worker import Reading

_BAR_WIDTH = 30


class Prediction(msgspec.Struct):
    """The fields of a served prediction that the demo shows."""

    id: str
    prediction: str | None
    probabilities: dict[str, float]

    def __str__(self) -> str:
        if self.prediction is None:
            return f"{self.id}: nothing learned yet"
        return f"{self.id}: {self.prediction} ({self.probabilities[self.prediction]:.0%})"


def describe_accuracy(reading: Reading) -> str:
    """Word the accuracy as a percentage, or say that it is not known yet."""
    return "not known yet" if reading.accuracy is None else f"{reading.accuracy:.1%}"


class Display:
    """The demo's progress on stderr: a live panel on a terminal, and otherwise plain lines."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._console = Console(stderr=True, highlight=False, markup=False)
        self._live = Live(console=self._console, auto_refresh=False, redirect_stdout=False)
        self._samples: deque[Prediction] = deque(maxlen=5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    @property
    def seconds_between_updates(self) -> float:
        return 0.25 if self._console.is_interactive else 1.0

    def say(self, message: str, style: str | None = None) -> None:
        self._console.print(message, style=style, soft_wrap=True)

    def update(self, predicted: int, reading: Reading, latest: list[Prediction]) -> None:
        """Show the progress, with a random one of the `latest` predictions as an example."""
        if latest:
            self._samples.append(random.choice(latest))
        if self._console.is_interactive:
            self._live.update(self._panel(predicted, reading), refresh=True)
            self._live.start(refresh=True)
        elif latest:
            self.say(
                f"{predicted:,}/{self._total:,} predicted | {reading.waiting:,} waiting | "
                f"accuracy as served {describe_accuracy(reading)} | {self._samples[-1]}"
            )

    def _panel(self, predicted: int, reading: Reading) -> Group:
        """Lay out the terminal's panel: progress bars, counts, and the last few examples."""
        figures = Table.grid(padding=(0, 2))
        figures.add_row(
            "Predicted",
            ProgressBar(self._total, predicted, width=_BAR_WIDTH),
            f"{predicted:,} of {self._total:,}",
        )
        figures.add_row(
            "Accuracy as served",
            ProgressBar(1, reading.accuracy or 0, width=_BAR_WIDTH, complete_style="green"),
            describe_accuracy(reading),
        )
        figures.add_row("Learned from", f"{reading.joined:,} late labels")
        figures.add_row("Waiting for a label", f"{reading.waiting:,} events")
        figures.add_row("Drift alarms", str(reading.drift_alarms))
        samples = (f"  {sample}" for sample in self._samples)
        return Group("", figures, "", "Samples from the predictions topic:", *samples)
