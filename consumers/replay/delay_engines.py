"""The choice between `--label-delay`'s two engines, for a config with [labels].

`LabelDelay` places each label among the rows of one large batch. It is exact to the row, needs no
ids, and is many times as fast, so it serves wherever the join would only hand each label to its
record. `WithheldLabels` sends them through the real join, where that has more to decide.
"""

from dataclasses import replace
from pathlib import Path

from stream_nb.errors import InputError
from stream_nb.formats.ids import Id
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.offline.backtest.results import Results

from ..config.loading import load_config
from ..config.service import Config
from .replayed_model import names_config
from .source import Source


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
    ids: list[Id] = []
    for piece in source.first_pieces():
        decoded = decoder.decode(piece.messages)
        if decoded.late.ids:
            return True
        ids += decoded.ids
    given = [id for id in ids if id is not None]
    if len(set(given)) < len(given):  # the join learns an id once
        return True
    if len(given) < len(ids):
        warnings.append(
            f"{len(ids) - len(given):,} of the first {len(ids):,} records have no id. Their labels"
            " count here, but a worker joins a label only by record.id or by the message's key"
        )
    return False


def as_if_joined(results: Results, labels: int) -> Results:
    """Count the delayed labels as joined, or refuse a source that needed the join after all."""
    if late := results.rejections.get("late_label"):
        raise InputError(
            f"the source has late labels of its own ({late:,}), though none among its first"
            " records. Replay it without --label-delay, or begin nearer to them with --from"
        )
    return replace(
        results, late_labels={"joined": labels, "events_waiting": 0, "labels_waiting": 0}
    )
