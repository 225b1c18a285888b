"""Class names as codes that last as long as the process, and as a capped set of series."""

from collections.abc import Sequence

import numpy as np

from stream_nb.evaluation.results import NO_PREDICTION, OTHER_CLASSES
from stream_nb.records.batch import MISSING, Codes

MAX_CLASS_SERIES = 50
# More than get series, because the baselines must still tell them apart.
UNTRACKED = 1_000
# The named classes, then the other classes, then no prediction.
SERIES_SLOTS = MAX_CLASS_SERIES + 2


class ClassCodes:
    """Codes go by first use. A model's own would not do: a recovery can reorder them."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._codes: dict[str, int] = {}

    @property
    def capped(self) -> bool:
        return len(self.names) > MAX_CLASS_SERIES

    def encode(self, indices: Codes, names: Sequence[str]) -> Codes:
        """MISSING stays MISSING. A name that no row uses takes no room."""
        table = np.full(len(names) + 1, MISSING, np.int32)
        for index in np.bincount(indices + 1)[1:].nonzero()[0].tolist():
            table[index] = self._code(names[index])
        return table.take(indices)

    def series_names(self) -> list[str]:
        """By series slot."""
        named = self.names[:MAX_CLASS_SERIES]
        return [*named, *[OTHER_CLASSES] * (SERIES_SLOTS - 1 - len(named)), NO_PREDICTION]

    def _code(self, name: str) -> int:
        if name not in self._codes and len(self.names) < UNTRACKED:
            self._codes[name] = len(self.names)
            self.names.append(name)
        return self._codes.get(name, UNTRACKED)


def series_slots(codes: Codes) -> Codes:
    return np.where(codes < 0, SERIES_SLOTS - 1, np.minimum(codes, MAX_CLASS_SERIES))
