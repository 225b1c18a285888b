"""What the demo sends: a real stream that river bundles, with late labels and two drifts."""

import itertools
import math
import random

import msgspec
from river.datasets import ImageSegments

ROWS_PER_SECOND = 300
_UNLABELLED_EVERY = 5
_RESCALED_FEATURE = "hue-mean"


class DemoStream:
    """UCI's image segments in a loop. The labels change a third of the way in, a feature at two.

    It is timed in ticks: row n goes out at tick n, and its label one to two seconds later.
    """

    def __init__(self, total: int) -> None:
        self.total = total
        self.labelled = total - total // _UNLABELLED_EVERY
        self._relabel_at = total // 3
        self._rescale_at = 2 * total // 3
        self.drifts = {
            self._relabel_at: "each class takes the name of the next",
            self._rescale_at: f"{_RESCALED_FEATURE} comes in degrees, not radians",
        }
        self._rows = list(ImageSegments())  # type: ignore[no-untyped-call]
        names = sorted({label for _, label in self._rows})
        self._renamed = dict(itertools.pairwise([*names, names[0]]))
        self._delays = random.Random(0).choices(
            range(ROWS_PER_SECOND, 2 * ROWS_PER_SECOND), k=len(self._rows)
        )
        self.features: list[str] = list(self._rows[0][0])
        self.description = (
            f"UCI's Image Segmentation data: {len(self._rows):,} real rows in 7 classes, sent in a "
            f"loop. Labels follow 1 to 2 s later on a second topic; 1 in {_UNLABELLED_EVERY} never "
            "comes"
        )

    def events(self, ticks: range) -> list[bytes]:
        """Return the JSON of the unlabelled rows that go out during these ticks."""
        return [self._event(number) for number in ticks if number < self.total]

    def labels(self, ticks: range) -> list[bytes]:
        """Return the JSON of the labels whose delay ends during these ticks. Some never come."""
        recent = range(max(ticks.start - 2 * ROWS_PER_SECOND, 0), min(ticks.stop, self.total))
        return [
            self._label(number)
            for number in recent
            if (number + 1) % _UNLABELLED_EVERY
            and number + self._delays[number % len(self._rows)] in ticks
        ]

    def _event(self, number: int) -> bytes:
        """Encode a row's features, with one of them in other units once the feature drift is on."""
        features, _ = self._rows[number % len(self._rows)]
        record = {"id": f"row-{number}", **features}
        if number >= self._rescale_at:
            record[_RESCALED_FEATURE] = math.degrees(features[_RESCALED_FEATURE])
        return msgspec.json.encode(record)

    def _label(self, number: int) -> bytes:
        """Encode a row's label, under the next class's name once the concept drift is on."""
        _, label = self._rows[number % len(self._rows)]
        if number >= self._relabel_at:
            label = self._renamed[label]
        return msgspec.json.encode({"id": f"row-{number}", "label": label})
