"""The choice between `--label-delay`'s two engines, for a config with [labels].

`LabelDelay` places each label among the rows of one large batch. It is exact to the row, needs no
ids, and is many times as fast, so it serves wherever the join would only hand each label to its
record. `WithheldLabels` sends them through the real join, where that has more to decide.
"""

from array import array
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from stream_nb.formats.ids import Id
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.offline.backtest.results import Results

from ..config.loading import load_config
from ..config.service import Config
from .replayed_model import names_config
from .source import Source


class JoinNeededError(Exception):
    """A source that was replayed without the join turned out to need it."""


class SeenIds:
    """The records' ids so far, at 8 bytes each. Two with one hash only cost a needless join."""

    def __init__(self) -> None:
        self._hashes = array("q")

    def add(self, ids: Iterable[Id]) -> None:
        self._hashes.extend(hash(str(id)) for id in ids if id is not None)

    def __len__(self) -> int:
        return len(self._hashes)

    def any_repeats(self) -> bool:
        """Tell whether an id came twice, which the join would learn only once."""
        return not np.diff(np.sort(self._hashes)).all()


def needs_join(
    config: Config, delay: Delay, source: Source, compare: list[str], warnings: list[str]
) -> bool:
    """Tell whether the replay must run the join. It may sample the source, and add `warnings`."""
    if not (config.labels and delay):
        return bool(config.labels)
    if config.labels.otherwise or config.labels.unknown or config.record.envelope:
        return True
    registry_url = config.registry.url if config.registry else None
    rivals = (load_config(Path(other), registry_url) for other in compare if names_config(other))
    if any(rival.labels and rival.labels.otherwise for rival in rivals):
        return True
    if config.label_shapes.keys() & set(source.topics):
        return True
    decoder = config.decoder(source.schemas)
    ids = SeenIds()
    records = 0
    for piece in source.first_pieces():
        decoded = decoder.decode(piece.messages)
        if decoded.late.ids:
            return True
        ids.add(decoded.ids)
        records += len(decoded.ids)
    if ids.any_repeats():
        return True
    if len(ids) < records:
        warnings.append(
            f"{records - len(ids):,} of the first {records:,} records have no id. Their labels"
            " count here, but a worker joins a label only by record.id or by the message's key"
        )
    return False


def as_if_joined(results: Results, ids: SeenIds, labels: int) -> Results:
    """Count the delayed labels as joined, or raise JoinNeededError if the join would differ."""
    if results.rejections.get("late_label") or ids.any_repeats():
        raise JoinNeededError("the source has late labels or repeated ids after its first records")
    return replace(
        results, late_labels={"joined": labels, "events_waiting": 0, "labels_waiting": 0}
    )
