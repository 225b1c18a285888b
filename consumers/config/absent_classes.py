"""Warnings of classes that the config names and no label does, such as `Billing` for `billing`."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from stream_nb.errors import quote

from .service import Config

_PATIENCE = 1000  # labels; until then a class may only be rare


class AbsentClasses:
    """A watch for classes that the config names but no label has, which are likely misspelt."""

    def __init__(self, config: Config) -> None:
        priors = config.model.priors
        named: dict[str, Iterable[str]] = {
            "output.routes": config.output.routes,
            "decisions.thresholds": config.decisions.thresholds,
            "decisions.costs": config.decisions.costs,
            "goal.find": [config.goal.find] if config.goal.find else [],
            "model.priors": priors if isinstance(priors, dict) else {},
        }
        for feature, derivation in config.feature_schema.of_history.items():
            if derivation.derive == "label_share" and derivation.of:
                named[f"label_share feature {quote(feature)}"] = [derivation.of]
        self._allowed = config.model.classes
        self._constants = _constant_labels(config)
        self._unseen = [(key, name) for key, names in named.items() for name in names]

    def take_warnings(
        self, classes: Collection[str], labels: int = 0, *, ended: bool = False
    ) -> list[str]:
        """Return new warnings of configured classes that are not among the `classes` seen so far.

        Each is given once. A name that differs only in case, or is outside `model.classes`, is
        warned of at once. Any other may only be rare, so it waits for many `labels`, or until the
        input has `ended`.
        """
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


def _constant_labels(config: Config) -> list[str]:
    """List the labels that [labels] gives by itself, which count as seen before any record."""
    if not config.labels:
        return []
    given = [config.labels.otherwise, *(source.value for source in config.labels.sources)]
    return [label for label in given if label]
