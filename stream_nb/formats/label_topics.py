"""The messages of a topic of `labels.sources`, parsed as columns."""

from collections.abc import Collection

import numpy as np

from stream_nb.formats.parsed import Parsed
from stream_nb.formats.parser import Parser, Schemas
from stream_nb.formats.record_fields import LabelShape, RecordFields
from stream_nb.records.blobs import NULL, Blobs
from stream_nb.records.columns import Coded, Column
from stream_nb.records.messages import Messages


class LabelParser:
    """Parses a label topic's messages as if they were records with only an id and a label."""

    def __init__(
        self,
        shape: LabelShape,
        fields: RecordFields,
        numeric: Collection[str],
        schemas: Schemas | None,
    ) -> None:
        """`numeric` names the records' fields that are parsed into floats."""
        self._shape = shape
        self._fields = fields
        self._numeric = numeric
        names = [shape.id] if shape.value else [shape.id, shape.label]
        self._parser = Parser(names, schemas=schemas, id=shape.id)

    def parse(self, messages: Messages) -> Parsed:
        """Return columns under the records' names. All but the id and the label are empty."""
        shape = self._shape
        parsed = self._parser.parse(messages)

        def column(name: str) -> Column:
            if name == self._fields.label and shape.value:
                labelled = Blobs.of(messages.values).sizes != NULL
                labelled[list(parsed.rejections)] = False
                return Coded(labelled.astype(np.int32), [None, shape.value])
            if name == self._fields.label:
                return parsed.column(shape.label)
            if name == self._fields.id:
                return parsed.column(shape.id)
            if name in self._numeric:
                return np.full(len(messages), np.nan)
            return Coded(np.zeros(len(messages), np.int32), [None])

        return parsed._replace(column=column)
