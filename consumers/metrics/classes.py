"""Class names as a capped set of series."""

import numpy as np

from stream_nb.records.batch import Codes
from stream_nb.scoring.class_codes import ClassCodes
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key

FIRST_CLASS_SERIES = 50
MAX_CLASS_SERIES = ClassCodes(FIRST_CLASS_SERIES).other
# The named classes, then the other classes, then no prediction.
SERIES_SLOTS = MAX_CLASS_SERIES + 2


class ClassSeries(ClassCodes):
    def __init__(self) -> None:
        super().__init__(FIRST_CLASS_SERIES)

    def series_names(self) -> list[str]:
        """By series slot."""
        others = [OTHER_CLASSES] * (SERIES_SLOTS - 1 - len(self.names))
        return [*map(class_key, self.names), *others, NO_PREDICTION]


def series_slots(codes: Codes) -> Codes:
    return np.where(codes < 0, SERIES_SLOTS - 1, codes)
