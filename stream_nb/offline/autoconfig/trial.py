"""Trying derived features on a stream's first records, with labels as late as they will be."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from stream_nb.errors import quote
from stream_nb.features.history import History
from stream_nb.model.classifier import DecidingModel
from stream_nb.model.model import Model
from stream_nb.model.settings import ModelSettings
from stream_nb.offline.autoconfig.candidates import candidates
from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.sample import Row, SampledField
from stream_nb.offline.autoconfig.screening import screen
from stream_nb.offline.backtest.conditions import Delay
from stream_nb.offline.backtest.label_delay import LabelDelay
from stream_nb.records import columns
from stream_nb.records.batch import Batch, Mask
from stream_nb.records.fields import field_values
from stream_nb.records.schema import Schema
from stream_nb.records.sources import read_batch
from stream_nb.records.times import TimeReaders
from stream_nb.scoring.ranking import Ranks

MAX_CLASSES = 3
MIN_LABELS = 30  # of a class, to score it
_FIRST_RECORDS = 9  # whose median time is the start, since one may be absurdly dated
_MIN_GAIN = 1.02  # of the average precision


def try_derived(
    found: Inference,
    rows: list[Row],
    time: SampledField,
    keys: list[SampledField],
    delay: Delay,
    now: int,
) -> Inference:
    """Return `found` with the derived features that help, and a note on how they were tried.

    All candidates are derived and screened. The chosen ones are kept only if they raise the real
    model's average precision. `now` is in milliseconds.
    """
    notes = list(found.notes)
    labels = _labels(found, rows)
    classes = _classes_to_score(found.label, labels)
    tried = {_free_name(each.name, found): each for each in candidates(found, time, keys, classes)}
    schema = Schema.parse(found.features | {name: each.spec for name, each in tried.items()})
    batch, rejected = read_batch(
        schema,
        partial(field_values, rows),
        np.full(len(rows), -1),
        time.name,
        TimeReaders(found.time_format),
        labels=labels,
    )
    assert batch.times is not None
    usable = batch.times >= 0
    usable[list(rejected)] = False
    batch = batch.where(usable)

    elapsed = _elapsed(batch, delay)
    if delay and elapsed.max(initial=0) < 3 * delay.amount:
        notes.append(
            f"the {len(batch):,} records read span less than three times the label delay of"
            f" {delay.text}, so they cannot judge a label_share, and none was tried"
        )
        tried = {name: c for name, c in tried.items() if c.spec["derive"] != "label_share"}
        batch = batch.with_schema(_only(batch, [*found.features, *tried]))
        delay = Delay()
    # Shares begin after one delay. The model counts them after two, and weighs them after three.
    score_from = min(3 * delay.amount, max(elapsed.max(initial=0) - delay.amount, 0))
    screened = batch.labelled & (elapsed >= delay.amount)
    scored = batch.labelled & (elapsed >= score_from)
    classes = [name for name in classes if (_has(batch, name) & scored).sum() >= MIN_LABELS]
    if not classes:
        why = f"that needs two classes with {MIN_LABELS} labels each to score"
        note = f"the {len(batch):,} records read cannot judge derived features: {why}"
        return replace(found, notes=[*notes, note])

    if delay:
        _delayed(batch.schema, delay).derive(History(batch.schema), batch, now)
    else:
        History(batch.schema).derive(batch, now)
    batch = replace(batch, raw={})
    targets = np.array([_has(batch, name)[screened] for name in classes])
    chosen = screen(batch.where(screened), targets, list(tried))

    timing = f"labels {delay.text} late" if delay else "labels arriving at once"
    trial = f"{len(tried)} derived features were tried on {len(batch):,} records, with {timing}"
    score = partial(_average_precision, batch, delay, classes, scored)
    features = [*found.features, *chosen]
    before = score(list(found.features)) if chosen else 0.0
    after = score(features) if chosen else 0.0
    assessments = dict(found.assessments)
    for key in keys:  # its history may say all that its name did, with less noise
        if any(tried[name].spec.get("by") == key.name for name in chosen):
            others = [name for name in features if name != key.name]
            without = score(others)
            if without > after:
                features = others
                after = without
                objection = "a key: the sample scored better with its history alone"
                assessments[key.name] = replace(assessments[key.name], objection=objection)
    if after <= before * _MIN_GAIN:
        return replace(found, notes=[*notes, f"{trial}, and none helped"])
    notes.append(
        f"{trial}. Keeping {len(chosen)} took the average precision for"
        f" {', '.join(map(quote, classes))} from {before:.2f} to {after:.2f}"
        f" on the last {scored.sum():,} labelled ones. Check it on later records with `replay`"
    )
    derived = {}
    for name in chosen:
        _, spec, meaning = tried[name]
        if spec["derive"] == "label_share":
            meaning += f"; judged with {timing}"
        derived[name] = spec, meaning
    return replace(found, assessments=assessments, derived=derived, notes=notes)


def _classes_to_score(field: str, labels: list[Any]) -> list[str]:
    """Return the few commonest classes after the first, which is what is left without them."""
    codes, names = columns.Field(field, labels, {}).names()
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    return [names[at] for at in np.argsort(-sizes, kind="stable")[1 : 1 + MAX_CLASSES]]


def _free_name(name: str, found: Inference) -> str:
    """Return a derived feature's name, with a suffix if one of the records' fields has it."""
    while name in found.fields or name == found.label:
        name += "_derived"
    return name


def _labels(found: Inference, rows: list[Row]) -> list[Any]:
    """Return each row's label, counting one that came alone with an id as its record's."""
    labels = field_values(rows, found.label)
    if not found.has_late_labels or found.id is None:
        return labels
    ids = list(map(str, field_values(rows, found.id)))
    late = {id: label for id, label in zip(ids, labels, strict=True) if label is not None}
    late.pop(str(None), None)
    return [late.get(id, label) for id, label in zip(ids, labels, strict=True)]


def _elapsed(batch: Batch, delay: Delay) -> np.ndarray:
    """Return how far each record lies after the first, in the delay's unit: records or time."""
    assert batch.times is not None
    if not delay.by_time or not len(batch):
        return np.arange(len(batch))
    return np.asarray(batch.times - np.median(batch.times[:_FIRST_RECORDS]))


def _has(batch: Batch, name: str) -> Mask:
    """Return which rows are labelled with this class. A row without a label has the code -1."""
    return np.array([*(each == name for each in batch.classes), False])[batch.labels]


def _only(batch: Batch, features: list[str]) -> Schema:
    """Return the batch's schema with only these features."""
    return Schema.parse({name: batch.schema.specs[name] for name in features})


def _delayed(schema: Schema, delay: Delay) -> LabelDelay:
    """Return a new model that learns each label only after the delay."""
    return LabelDelay(DecidingModel(Model(schema, ModelSettings())), delay.amount, delay.by_time)


def _average_precision(
    batch: Batch, delay: Delay, classes: list[str], scored: Mask, features: list[str]
) -> float:
    """Run the real model on these features, test-then-train, and return its average precision.

    The result is the mean over `classes`, on the `scored` rows.
    """
    schema = _only(batch, features)
    model = _delayed(schema, delay) if delay else Model(schema, ModelSettings())
    scores = model.start(batch.with_schema(schema))()
    chances = dict(zip(scores.classes, scores.probabilities[scored].T, strict=True))
    never = np.zeros(scored.sum())
    ranks = [Ranks.exact(chances.get(name, never), _has(batch, name)[scored]) for name in classes]
    return float(np.mean([each.average_precision or 0 for each in ranks]))
