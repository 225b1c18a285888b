"""What the demo sends: a real stream that river bundles, with two drifts injected."""

import itertools
import math
from collections.abc import Iterator

import msgspec
from river.datasets import ImageSegments

UNLABELLED_EVERY = 5
_RESCALED_FEATURE = "hue-mean"


class DemoStream:
    """UCI's image segments in a loop. The labels change at `drift_at`, a feature at twice that."""

    def __init__(self, drift_at: int) -> None:
        self._relabel_at, self._rescale_at = drift_at, 2 * drift_at
        self.drifts = {
            self._relabel_at: "each class takes the name of the next",
            self._rescale_at: f"{_RESCALED_FEATURE} comes in degrees, not radians",
        }
        self._rows = list(ImageSegments())  # type: ignore[no-untyped-call]
        self.features: list[str] = list(self._rows[0][0])
        self.description = (
            f"UCI's Image Segmentation data: {len(self._rows):,} real rows in 7 classes, sent in a "
            f"loop, 1 in {UNLABELLED_EVERY} without its label"
        )

    def __iter__(self) -> Iterator[bytes]:
        names = sorted({label for _, label in self._rows})
        renamed = dict(itertools.pairwise([*names, names[0]]))
        for number, (features, label) in enumerate(itertools.cycle(self._rows)):
            record = {"id": f"row-{number}", **features}
            if number >= self._rescale_at:
                record[_RESCALED_FEATURE] = math.degrees(features[_RESCALED_FEATURE])
            if (number + 1) % UNLABELLED_EVERY:
                record["label"] = renamed[label] if number >= self._relabel_at else label
            yield msgspec.json.encode(record)
