"""Class names as lasting codes, in bounded memory however many different labels come."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from stream_nb.records.batch import MISSING, Codes
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key

TRACKED_CLASSES = 1_000
RARE = 2  # labels; a class with no more than these may be a stray value
_PROOF = 20  # labels that show a late class to be real
_CANDIDATES = 2_000


class ClassCodes:
    """The first `room` names get a code each, and all others share the code `other`.

    Stray labels must not shut real classes out. So for each of those first names that has stayed
    rare, a later one gets a code once it proves common. A model's own codes would not do: it
    retires classes, and a recovery can reorder them.
    """

    def __init__(self, room: int = TRACKED_CLASSES, reserved: Sequence[str] = ()) -> None:
        """The `reserved` names get the first codes, however late they come."""
        self.names: list[str] = []  # by code
        self._keys: list[str] = []
        self.other = 2 * room
        self.capped = False  # whether `other` was ever given
        self._room = room
        self._codes: dict[str, int] = {}
        self._labels = np.zeros(self.other + 1, np.int64)  # by code
        self._candidates = Counter[int]()  # by hash, since a name may be long
        for name in reserved[:room]:
            self._admit(name)

    def keys(self) -> list[str]:
        """Return the `class_key` of each code. The last is that of MISSING, so -1 finds it."""
        unused = [OTHER_CLASSES] * (self.other + 1 - len(self.names))
        return [*self._keys, *unused, NO_PREDICTION]

    def encode(self, indices: Codes, names: Sequence[str]) -> Codes:
        """Turn indices into `names` into lasting codes. MISSING stays MISSING.

        A name that no row uses takes no room.
        """
        used = np.bincount(indices + 1)[1:].nonzero()[0].tolist()
        if len(self.names) < self._room and any(names[i] not in self._codes for i in used):
            # In the order of the rows, so that it does not matter where a batch ends.
            for index in dict.fromkeys(indices[indices >= 0].tolist()):
                if names[index] not in self._codes and len(self.names) < self._room:
                    self._admit(names[index])
        table = np.full(len(names) + 1, MISSING, np.int32)
        table[used] = [self._codes.get(names[index], self.other) for index in used]
        self.capped |= self.other in table
        return table.take(indices)

    def encode_labels(self, indices: Codes, names: Sequence[str]) -> Codes:
        """Encode labels, and count each one towards proving that its class is no stray."""
        codes = self.encode(indices, names)
        self._labels += np.bincount(codes[codes >= 0], minlength=len(self._labels))
        strays = int((self._labels[: self._room] <= RARE).sum()) if self.capped else 0
        if strays:
            for row in np.flatnonzero(codes == self.other).tolist():
                name = names[indices[row]]
                has_room = len(self.names) < self._room + strays
                if name not in self._codes and has_room and self._proves_common(name):
                    self._admit(name)
                codes[row] = self._codes.get(name, self.other)
        return codes

    def rename(self, rename: Callable[[str], str]) -> None:
        """Give each code its class's new name. No two may get the same."""
        self.names = list(map(rename, self.names))
        self._keys = list(map(class_key, self.names))
        self._codes = {name: code for code, name in enumerate(self.names)}

    def retire(self, code: int) -> None:
        """Forget a code's name. The code is never given again."""
        self._codes.pop(self.names[code], None)
        self.names[code] = self._keys[code] = OTHER_CLASSES

    def _admit(self, name: str) -> None:
        self._codes[name] = len(self.names)
        self.names.append(name)
        self._keys.append(class_key(name))

    def _proves_common(self, name: str) -> bool:
        """Count a label of a class without a code, and return True once it has had enough."""
        if len(self._candidates) >= _CANDIDATES:
            self._candidates.clear()
        self._candidates[hash(name)] += 1
        return self._candidates[hash(name)] >= _PROOF
