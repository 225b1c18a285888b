"""Warnings of classes that the config names and no label does, such as `Billing` for `billing`."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches

from stream_nb.errors import quote

from .service import Config

_PATIENCE = 1000  # labels; until then a class may only be rare


class AbsentClasses:
    def __init__(self, config: Config) -> None:
        priors = config.model.priors
        named: dict[str, Iterable[str]] = {
            "output.routes": config.output.routes,
            "decisions.thresholds": config.decisions.thresholds,
            "decisions.costs": config.decisions.costs,
            "model.priors": priors if isinstance(priors, dict) else {},
        }
        for feature, derivation in config.feature_schema.of_history.items():
            if derivation.derive == "label_share" and derivation.of:
                named[f"label_share feature {quote(feature)}"] = [derivation.of]
        self._allowed = config.model.classes
        self._constants = _constant_labels(config)
        self._awaited = [(key, name) for key, names in named.items() for name in names]

    def take_warnings(
        self, classes: Collection[str], labels: int = 0, *, ended: bool = False
    ) -> list[str]:
        """Hold the config against the `classes` of so many `labels`.

        Each warning is given once: early for a plain slip, else after many labels or at the end.
        """
        if not self._awaited:
            return []
        seen = [*classes, *self._constants]
        allowed = self._allowed
        by_folded = {name.casefold(): name for name in allowed or seen}
        overdue = bool(classes) and (ended or labels >= _PATIENCE)
        warnings = []
        awaited = self._awaited
        self._awaited = []
        for key, name in awaited:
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
                self._awaited.append((key, name))
        return warnings


def _constant_labels(config: Config) -> list[str]:
    if not config.labels:
        return []
    given = [config.labels.otherwise, *(source.value for source in config.labels.sources)]
    return [label for label in given if label]
