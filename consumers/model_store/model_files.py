"""Model files that also say how far they have learned each input partition."""

from pathlib import Path

import msgspec

from stream_nb.errors import InputError
from stream_nb.model.file import read_model, write_model
from stream_nb.model.model import Model

from .learning_log import StoredOffsets, TopicIds, load_offsets, store_offsets
from .ledger import Ledger


def save_with_offsets(path: Path, model: Model, learned_to: Ledger) -> None:
    """Write a model file with its input offsets, so that a service can go on from there."""
    ids = {topic: id for topic, id in learned_to.topic_ids.items() if topic in learned_to.topics}
    extra = {"offsets": store_offsets(learned_to.offsets), "topic_ids": ids}
    origin = {
        "last_erasure": learned_to.edits.last_erasure,
        "candidate_of": learned_to.candidate_of,
    }
    write_model(path, model, extra | origin)


def read_with_offsets(path: Path) -> tuple[Model, Ledger]:
    """Read a model file, and how far it has learned each partition, if it says."""
    model, extra = read_model(path)
    try:
        offsets = load_offsets(msgspec.convert(extra.get("offsets", []), StoredOffsets))
        ids = msgspec.convert(extra.get("topic_ids", {}), TopicIds)
        erasure = msgspec.convert(extra.get("last_erasure", 0), int)
        live = msgspec.convert(extra.get("candidate_of"), str | None)
        return model, Ledger(offsets, ids, file_erasure=erasure, candidate_of=live)
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: the model file's offsets are not valid: {error}") from None
