"""The records on which `init` tries features, with labels as late as they will be."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from stream_nb.offline.autoconfig.dates import read_times
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.sample import Row
from stream_nb.offline.autoconfig.screening import interleaved
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.records.batch import Batch, Floats, Indices, Mask
from stream_nb.records.columns import Coded, Field
from stream_nb.records.fields import field_values
from stream_nb.records.schema import Schema
from stream_nb.records.sources import read_batch
from stream_nb.records.times import TimeReaders

if TYPE_CHECKING:
    from stream_nb.offline.backtest.label_delay import LabelDelay

Key = tuple[str, ...]  # one field, or two

MIN_LABELS = 30  # of a class, to score it
MAX_SCORED_CLASSES = 8
MAX_SHARED_CLASSES = 3
_MAX_SCREENED = 200_000  # rows times scored classes
_LEAST_PROBABILITY = 1e-6


class TrialRecords:
    """A stream's first records, from which any feature can be read or derived."""

    def __init__(
        self, found: Inference, rows: list[Row], delay: Delay, now: int, *, sorting: bool = False
    ) -> None:
        """Keep the rows that have a time, if the stream has one. `now` is in milliseconds."""
        labels = _labels(found, rows)
        self._time_format = found.time_format
        times = np.zeros(len(rows))
        if found.time:
            times = read_times(field_values(rows, found.time), found.time_format)
        timed = np.flatnonzero(~np.isnan(times))
        if sorting:
            timed = timed[times[timed].argsort(kind="stable")]
        rows = [rows[at] for at in timed.tolist()]
        self.column = cache(partial(field_values, rows))
        self.key_codes = cache(self._key_codes)
        self._times = times[timed].astype(np.int64)
        self.labels, self._classes = Field("", [labels[at] for at in timed.tolist()], {}).names()
        self._delay = delay
        self._now = now
        self.timing = f"labels {delay.text} late" if delay else "labels arriving at once"

        # Label shares begin after one delay, are counted after two, and are weighed after three.
        lag = self._count_waiting()
        self.judges_shares = 3 * lag < len(self)
        self.shortens_delay = 2 * lag > len(self)
        judged = self.labels >= 0
        judged[: lag if self.judges_shares else 0] = False
        sizes = np.bincount(self.labels[judged], minlength=len(self._classes))
        ranked = [at for at in np.argsort(-sizes, kind="stable") if sizes[at] >= MIN_LABELS]
        # A share of the commonest class is what the others' leave.
        shared = ranked[1 : 1 + MAX_SHARED_CLASSES] if self.judges_shares else []
        self.shared_classes = [self._classes[at] for at in shared]
        scored = ranked[:MAX_SCORED_CLASSES] if len(ranked) > 2 else ranked[1:]
        # The rows that the stand-in is fitted to, and which of them have each scored class.
        self.screened = _thinned(self.labels, judged, _MAX_SCREENED // max(len(scored), 1))
        if not found.time:  # a table may be sorted or pieced together, so mix its halves
            self.screened = interleaved(self.screened)
        self.targets: Mask = self.labels[self.screened] == np.array(scored).reshape(-1, 1)
        warm_up = int(np.clip(3 * lag, len(self) // 4, 3 * len(self) // 4))
        self.checked = warm_up + np.flatnonzero(self.labels[warm_up:] >= 0)  # by the real model

    def __len__(self) -> int:
        return len(self.labels)

    def count_keys(self, key: Key) -> int:
        """Return how many different values a key has."""
        return int(self.key_codes(key).max(initial=-1)) + 1

    def usual_gap(self, key: Key) -> float:
        """Return the median of the seconds between consecutive records with the same key."""
        codes = self.key_codes(key)
        order = np.argsort(codes, kind="stable")[(codes < 0).sum() :]
        gaps = np.diff(self._times[order])[np.diff(codes[order]) == 0]
        return float(np.median(gaps[gaps > 0])) / 1000 if (gaps > 0).any() else 0.0

    def batch(self, specs: Mapping[str, object]) -> Batch:
        """Return the records with these features. A value that cannot be read is missing."""
        schema = Schema.parse(specs)
        labels = Coded(self.labels % (len(self._classes) + 1), [*self._classes, None])
        readers = TimeReaders(self._time_format)
        batch, _ = read_batch(schema, self.column, self._times, None, readers, labels=labels)
        if schema.of_history:
            from stream_nb.features.history import History  # numba is slow to import

            if self._delay:
                _delayed_model(schema, self._delay).derive(History(schema), batch, self._now)
            else:
                History(schema).derive(batch, self._now)
        return replace(batch, raw={})

    def model_losses(self, batch: Batch, features: list[str]) -> Floats:
        """Run the real model on some of a batch's features. Return the `checked` rows' log losses.

        A delay that is long for so few records is shortened, or the model would learn nothing. The
        batch's label shares stay as late as they really are.
        """
        from stream_nb.model.model import Model
        from stream_nb.model.settings import ModelSettings

        schema = Schema.parse({name: batch.schema.specs[name] for name in features})
        delay = Delay(len(self) // 2) if self.shortens_delay else self._delay
        model = _delayed_model(schema, delay) if delay else Model(schema, ModelSettings())
        scores = model.start(batch.with_schema(schema))()
        rows = self.checked
        places = {name: at for at, name in enumerate(scores.classes)}
        own = np.array([places.get(name, -1) for name in batch.classes])[batch.labels[rows]]
        chances = np.where(own >= 0, scores.probabilities[rows, own], 0)
        return np.asarray(-np.log(np.fmax(chances, _LEAST_PROBABILITY)))

    def _count_waiting(self) -> int:
        """Return how many records usually pass before a label comes."""
        if not (self._delay.by_time and len(self)):
            return self._delay.amount
        times = np.sort(self._times)
        waiting = np.arange(len(times)) - times.searchsorted(times - self._delay.amount)
        return int(np.median(waiting[len(times) // 2 :]))

    def _key_codes(self, key: Key) -> Indices:
        """Number a key's values from 0. A record that lacks one of its fields gets -1."""
        if len(key) == 1:
            return Field("", self.column(key[0]), {}).names()[0].astype(np.int64)
        one, other = (self.key_codes((name,)) for name in key)
        present = (one >= 0) & (other >= 0)
        codes = np.full(len(self), -1)
        codes[present] = np.unique((one * len(self) + other)[present], return_inverse=True)[1]
        return codes


def _labels(found: Inference, rows: list[Row]) -> list[Any]:
    """Return each row's label, counting one that came alone with an id as its record's."""
    labels = field_values(rows, found.label)
    if not found.has_late_labels or found.id is None:
        return labels
    ids = list(map(str, field_values(rows, found.id)))
    late = {id: label for id, label in zip(ids, labels, strict=True) if label is not None}
    late.pop(str(None), None)
    return [late.get(id, label) for id, label in zip(ids, labels, strict=True)]


def _thinned(labels: Any, rows: Mask, limit: int) -> Indices:
    """Return about `limit` of these rows at most. A rare class keeps all of its own."""
    sizes = np.bincount(labels[rows], minlength=1)
    kept = min(1, limit / max(sizes.sum(), 1))
    shares = np.where(sizes * 20 < limit, 1, kept)
    draws = np.random.default_rng(0).random(len(rows))
    return np.flatnonzero(rows & (draws < shares.take(labels, mode="clip")))


def _delayed_model(schema: Schema, delay: Delay) -> "LabelDelay":
    """Return a new model that learns each label only after the delay."""
    from stream_nb.model.classifier import DecidingModel
    from stream_nb.model.model import Model
    from stream_nb.model.settings import ModelSettings
    from stream_nb.offline.backtest.label_delay import LabelDelay

    return LabelDelay(DecidingModel(Model(schema, ModelSettings())), delay.amount, delay.by_time)
