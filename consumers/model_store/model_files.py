"""Model files that also say how far they have learned each input partition."""

from pathlib import Path

import msgspec

from stream_nb.errors import InputError
from stream_nb.model.file import read_model, write_model
from stream_nb.model.model import Model

from ..kafka.port import Offsets
from .learning_log import StoredOffsets, load_offsets, store_offsets


def save_with_offsets(path: Path, model: Model, offsets: Offsets) -> None:
    write_model(path, model, {"offsets": store_offsets(offsets)})


def read_with_offsets(path: Path) -> tuple[Model, Offsets]:
    model, extra = read_model(path)
    try:
        return model, load_offsets(msgspec.convert(extra.get("offsets", []), StoredOffsets))
    except msgspec.ValidationError as error:
        raise InputError(f"{path}: the model file's offsets are not valid: {error}") from None
