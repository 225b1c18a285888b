"""What only the report shows: the most telling features and values, and what derived ones mean."""

import numpy as np

from stream_nb.model.model import Model
from stream_nb.model.telling import CountedRows, TellingValue, telling_values
from stream_nb.model.terms import term_name
from stream_nb.records.batch import Batch, Floats, Indices, Mask, concatenate, recode
from stream_nb.records.schema import Schema
from stream_nb.scoring.judge import FEWEST_LABELS
from stream_nb.scoring.names import class_key

_RECENT_ROWS = 2000
_MAX_CONTRIBUTIONS = 2**23
_MAX_LEAD = 50  # in log odds; classic mode can give one row a lead that would swamp all others
_MAX_KEPT_NUMBERS = 2**22
_GOLDEN_RATIO = 0.6180339887498949

_FADING = "with a half-life of {half_life}"
_MEANINGS = {
    "count": "The number of earlier records with the same {by}, " + _FADING,
    "sum": "The sum of {of} over earlier records with the same {by}, " + _FADING,
    "mean": "The mean of {of} over earlier records with the same {by}, " + _FADING,
    "ratio": "This record's {of} over its earlier mean for the same {by}, " + _FADING,
    "trend": "The mean of {of} for the same {by} " + _FADING + ", over that with one of {against}",
    "since_last": "The seconds since the last record with the same {by}",
    "is_new": "True if no earlier record with the same {by} had this {of}",
    "label_share": "The share of the class {of} in the labels of the same {by}, "
    + _FADING
    + " labels",
    "hour": "The hour of {of}, in {zone}",
    "weekday": "The weekday of {of}, in {zone}",
    "between": "The seconds from {since} to {of}",
}


class _LabelledNumbers:
    """The numbers of every labelled row, or of an even sample once they outgrow their room."""

    def __init__(self) -> None:
        self._classes: dict[str, int] = {}
        self._parts: list[Floats] = []  # columns: ordinal, class, weight, then the numbers
        self._size = 0
        self._seen = 0
        self._stride = 1

    def add(self, batch: Batch) -> None:
        """Keep the batch's labelled rows that belong to the sample."""
        labelled = np.flatnonzero(batch.labelled)
        ordinals = self._seen + np.arange(len(labelled))
        self._seen += len(labelled)
        sampled = self._is_sampled(ordinals)
        rows = labelled[sampled]
        if not len(rows) or not batch.schema.numeric:
            return
        slots = [self._classes.setdefault(name, len(self._classes)) for name in batch.classes]
        classes = recode(batch.labels[rows], slots)
        columns = ordinals[sampled], classes, batch.weights[rows], batch.numbers[rows]
        self._parts.append(np.column_stack(columns))
        self._size += self._parts[-1].size
        if self._size > _MAX_KEPT_NUMBERS:
            self._stride *= 2
            self._parts = [part[self._is_sampled(part[:, 0])] for part in self._parts]
            self._size = sum(part.size for part in self._parts)

    def rows(self, model: Model) -> CountedRows:
        """Return the kept rows of the model's classes."""
        numeric = model.schema.numeric
        table = np.concatenate([np.empty((0, 3 + len(numeric))), *self._parts])
        slots = {name: slot for slot, name in enumerate(model.classes)}
        labels = recode(table[:, 1].astype(np.int32), [slots.get(n, -1) for n in self._classes])
        known = labels >= 0
        numbers = {feature.name: table[known, 3 + at] for at, feature in enumerate(numeric)}
        return CountedRows(numbers, labels[known], table[known, 2], complete=self._stride == 1)

    def _is_sampled(self, ordinals: Indices | Floats) -> Mask:
        """Pick one row in `stride`, by multiples of the golden ratio, which follow no cycle."""
        sampled: Mask = ordinals * _GOLDEN_RATIO % 1 < 1 / self._stride
        return sampled


class Insights:
    """Keeps what it takes to say, at the end of a replay, which features and values told most."""

    def __init__(self) -> None:
        self._recent: list[Batch] = []
        self._labelled = _LabelledNumbers()

    def add(self, batch: Batch) -> None:
        """Take a step's rows."""
        rows = concatenate([*self._recent, batch])
        self._recent = [rows.take(np.arange(len(rows))[-_RECENT_ROWS:])]
        self._labelled.add(batch)

    def telling_features(self, model: Model) -> dict[str, float]:
        """Return each term's mean effect on the likeliest class's lead lately, largest first."""
        if len(model.classes) < 2 or model.version < FEWEST_LABELS or not any(self._recent):
            return {}
        (recent,) = self._recent
        cells = np.cumsum(model.explained_terms(recent)[::-1]) * len(model.classes)
        batch = recent.take(np.arange(len(recent))[-1 - cells.searchsorted(_MAX_CONTRIBUTIONS) :])
        scores = model.predict(batch, explain=True)
        assert scores.contributions is not None
        assert scores.terms is not None
        rows = np.arange(len(batch))
        first, second = np.argsort(-scores.probabilities)[:, :2].T
        with np.errstate(invalid="ignore"):
            leads = scores.contributions[rows, :, first] - scores.contributions[rows, :, second]
        sizes = np.minimum(np.abs(np.nan_to_num(leads)), _MAX_LEAD)
        # The prior and the calibration curve are terms too, but no features.
        told = (scores.terms > 0) & (scores.terms != 1 + len(model.schema.features))
        numbers, codes = np.unique(scores.terms[told], return_inverse=True)
        means = np.bincount(codes, sizes[told]) / len(batch)
        order = np.argsort(-means, kind="stable").tolist()
        return {term_name(model.schema, numbers.item(at)): means.item(at) for at in order}

    def telling_values(self, model: Model) -> dict[str, list[TellingValue]]:
        """Return each class's most telling values, with ranges counted in the replay's rows."""
        if model.version < FEWEST_LABELS:
            return {}
        found = telling_values(model.statistics(), self._labelled.rows(model))
        return {class_key(name): values for name, values in found.items() if values}

    @staticmethod
    def derived_features(schema: Schema) -> dict[str, str]:
        """Return, for each derived feature, a sentence that says what it is."""
        meanings = {}
        for feature in schema.features:
            if derivation := feature.derivation:
                by = " and ".join(map(repr, derivation.by))
                options = {"zone": "UTC", **derivation.spec, "by": by}
                for option, field in (("of", derivation.of), ("since", derivation.since)):
                    options[option] = repr(field) if field else "the record's time"
                meanings[feature.name] = _MEANINGS[derivation.derive].format(**options) + "."
        return meanings
