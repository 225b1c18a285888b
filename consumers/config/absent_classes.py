"""Warnings of classes that the config names and no label does, such as `Billing` for `billing`."""

from collections.abc import Collection
from difflib import get_close_matches

from stream_nb.errors import quote

from .renaming import named_classes
from .service import Config

_PATIENCE = 1000  # labels; until then a class may only be rare


class AbsentClasses:
    """A watch for classes that the config names but no label has, which are likely misspelt."""

    def __init__(self, config: Config) -> None:
        self._allowed = config.model.classes
        self._constants = [label for _, label in config.constant_labels]  # seen before any record
        unknown = config.labels.unknown if config.labels else ()
        self._given = [pair for pair in config.constant_labels if pair[1] not in unknown]
        self._unseen = list(named_classes(config))

    def take_warnings(
        self, classes: Collection[str], labels: int = 0, *, ended: bool = False
    ) -> list[str]:
        """Return new warnings of configured classes that are not among the `classes` seen so far.

        Each is given once. A name that differs only in case, or is outside `model.classes`, is
        warned of at once. Any other may only be rare, so it waits for many `labels`, or until the
        input has `ended`.
        """
        return self._named(classes, labels, ended) + (self._given_labels(classes) if ended else [])

    def _given_labels(self, classes: Collection[str]) -> list[str]:
        """Warn of a label that [labels] gives, if the records call their classes otherwise."""
        others = sorted(set(classes).difference(self._constants))
        if len(classes) < 2 or not others:
            return []
        return [
            f"{key} is {quote(name)}, but no label was. In service that would be a class of its"
            f" own, beside {quote(others)}"
            for key, name in self._given
            if name not in classes
        ]

    def _named(self, classes: Collection[str], labels: int, ended: bool) -> list[str]:
        """Warn of the classes that the config singles out, such as that of a goal."""
        if not self._unseen:
            return []
        seen = [*classes, *self._constants]
        allowed = self._allowed
        by_folded = {name.casefold(): name for name in allowed or seen}
        overdue = bool(classes) and (ended or labels >= _PATIENCE)
        warnings = []
        unseen = self._unseen
        self._unseen = []
        for key, name in unseen:
            if name in seen:
                continue
            if allowed and name in allowed:  # spelt right, however rare
                continue
            if allowed or overdue or name.casefold() in by_folded:
                (nearest,) = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0)
                why = "is not in model.classes" if allowed else "no label has had so far"
                warnings.append(
                    f"{key} names the class {quote(name)}, which {why}."
                    f" The nearest is {quote(by_folded[nearest])}"
                )
            else:
                self._unseen.append((key, name))
        return warnings
