"""What an import would do, or did, that its user may not have meant, with the remedy."""

from collections.abc import Iterator

from stream_nb.errors import InputError, quote
from stream_nb.model.model import Model
from stream_nb.warm_up import FEWEST_LEARNED

from ..config.renaming import renamed_config
from ..config.service import Config
from .ledger import Ledger
from .stored_model import Replacement


def refuse_large_loss(model: Model, served_version: int) -> None:
    """Refuse a file that has learned under half as many labels as the model that it replaces."""
    if served_version >= FEWEST_LEARNED and 2 * model.version < served_version:
        raise InputError(
            f"the served model has learned {served_version:,} labels and the file only"
            f" {model.version:,}, so most of what was learned would be lost. Nothing was imported."
            " To import it all the same, add --discard-learned."
        )


def import_warnings(config: Config, learned_to: Ledger, replaced: Replacement) -> Iterator[str]:
    """Yield a warning for each way in which an imported file does not fit the service."""
    config = renamed_config(config, replaced.ledger.edits)
    model = replaced.model
    if lacking := [name for name in model.schema.specs if name not in config.features]:
        yield (
            f"the config lacks {len(lacking):,} of the file's features, {quote(lacking)}, so a"
            " worker on it drops what they learned. To keep them, add them to [features], import"
            " again, and restart the workers on that config."
        )
    goal = config.goal.held_goal
    kept = model.threshold and goal and model.threshold.goal.find == goal.find
    if goal and not goal.is_budget and not kept:
        yield (
            f"the file has no served scores for the goal, {goal.describe()}, so the threshold"
            " starts cautiously and waits for labels. To hold the goal at once, save the file with"
            " `stream-nb replay -c` on this config."
        )
    yield from _foreign_classes(config, model, replaced)
    if replaced.former_config and (misfit := replaced.former_config.misfit_with(model)):
        yield (
            f"workers on the former config now stop: {misfit}. Restart them on this config; the"
            " input waits for them."
        )
    if replaced.carried:
        yield from _uncarried_labels(replaced.carried.surplus)
    else:
        yield from _other_offsets(config, learned_to, replaced.ledger)


def _uncarried_labels(surplus: int) -> Iterator[str]:
    """Warn if a promoted candidate has more or fewer labels than the service had."""
    if surplus:
        more, fate = ("more", "learned twice") if surplus > 0 else ("fewer", "lost")
        yield (
            f"the model now has {abs(surplus):,} {more} labels than the one that it replaces."
            " Unless the candidate started cold or learned other records, they were on their way"
            f" at the export, and were {fate}."
        )


def _other_offsets(config: Config, learned_to: Ledger, served: Ledger) -> Iterator[str]:
    """Warn if the file has read further than the service, or less far."""
    learned = learned_to.offsets_within(served.topic_ids)
    passed = 0
    for partition, offset in served.offsets.items():
        if partition.topic in (*config.inputs, config.events_topic):
            passed += max(0, offset - learned.get(partition, offset))
        if offset < learned.get(partition, 0):
            yield (
                f"the file has learned {partition} up to offset {learned[partition]}, and the"
                f" service is at {offset}. It will learn the records in between again."
            )
    if passed:
        yield (
            f"the service has read {passed:,} offsets more than the file, and what it learned from"
            " those is now lost. If that is too much, import a newer file."
        )


def _foreign_classes(config: Config, model: Model, replaced: Replacement) -> Iterator[str]:
    """Warn of classes in the file that this service's labels never name."""
    constants = [label for _, label in config.constant_labels]
    own = list(config.model.classes or dict.fromkeys([*replaced.former_classes, *constants]))
    foreign = [name for name in model.classes if name not in own]
    # The config's constant labels alone may be only some of the classes.
    complete = config.model.classes or replaced.former_classes
    if own and foreign and (complete or foreign == model.classes):
        yield (
            f"the file has the classes {quote(foreign)}, and this service's labels are"
            f" {quote(own)}. The model will predict both sorts. If they are other names for the"
            " same, roll back, and train the file on the service's names. If they are junk,"
            " remove them with `stream-nb model drop-class`."
        )
