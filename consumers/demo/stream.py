"""What the demo sends: a real stream that river bundles, with a drift injected."""

import itertools
from collections.abc import Iterator

import msgspec
from river.datasets import ImageSegments

UNLABELLED_EVERY = 5
TRADED_LABELS = {"sky": "grass", "grass": "sky", "path": "cement", "cement": "path"}
DRIFT_DESCRIPTION = "the labels sky and grass trade places, as do path and cement"


class DemoStream:
    """UCI's image segments in a loop. From row `drift_at` on, some labels change their meaning."""

    def __init__(self, drift_at: int) -> None:
        self.drift_at = drift_at
        self._rows = list(ImageSegments())  # type: ignore[no-untyped-call]
        self.features: list[str] = list(self._rows[0][0])
        self.description = (
            f"UCI's Image Segmentation data: {len(self._rows):,} real rows in 7 classes, sent in a "
            f"loop, 1 in {UNLABELLED_EVERY} without its label"
        )

    def __iter__(self) -> Iterator[bytes]:
        for number, (features, label) in enumerate(itertools.cycle(self._rows)):
            record = {"id": f"row-{number}", **features}
            if (number + 1) % UNLABELLED_EVERY:
                drifted = number >= self.drift_at
                record["label"] = TRADED_LABELS.get(label, label) if drifted else label
            yield msgspec.json.encode(record)
