"""Evidence as it stood when predictions were served, kept until their labels arrive."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stream_nb.model.adaptive.state import UNKNOWN_CLASS, Levels
from stream_nb.records.batch import Indices, Mask


class Served:
    """A table with one slot for each kept prediction. It takes `views` bytes a class and slot."""

    def __init__(self, levels: Levels, classes: Sequence[str]) -> None:
        self.levels = levels  # (slots, classes and spare room, views)
        self.classes = list(classes)

    @classmethod
    def blank(cls, slots: int, views: int) -> "Served":
        return cls(np.empty((slots, 0, views), np.uint8), [])

    def align(self, classes: list[str], room: int) -> None:
        """Put the classes in a model's order, which differs from one worker to the next."""
        if self.levels.shape[1] != room or classes[: len(self.classes)] != self.classes:
            slots, _, views = self.levels.shape
            levels = np.full((slots, room, views), UNKNOWN_CLASS, np.uint8)
            columns = {name: column for column, name in enumerate(self.classes)}
            for column, name in enumerate(classes):
                if name in columns:
                    levels[:, column] = self.levels[:, columns[name]]
            self.levels = levels
        self.classes = classes


class Lateness(NamedTuple):
    """How the rows of a batch pair predictions with later labels.

    A late row is learned and not predicted; the weights learn from the evidence in its slot.
    Any other row with a slot leaves its evidence there. A slot of -1 is none.
    """

    late: Mask
    slots: Indices
    served: Served

    def take(self, rows: Indices) -> "Lateness":
        return Lateness(self.late[rows], self.slots[rows], self.served)
