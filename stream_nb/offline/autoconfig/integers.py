"""Telling measurements, codes and counters apart by their whole numbers alone, without labels."""

from dataclasses import replace

import numpy as np

from stream_nb.offline.autoconfig.infer import Inference
from stream_nb.offline.autoconfig.kinds import Assessment, distinct_numbers
from stream_nb.offline.autoconfig.sample import SampledField, thin
from stream_nb.offline.autoconfig.times import in_order
from stream_nb.records.columns import Field

_MIN_WHOLE_SHARE = 0.99  # a spreadsheet may have spoiled a few long codes
_COMMONEST = 20
_MIN_SPIKES = 3
_MIN_SHARE_OF_SPIKES = 0.3  # among the commonest values


def whole_numbers(found: Inference) -> list[str]:
    """Return the gaussian features whose numbers are whole, and so may be codes."""
    return [
        name
        for name, kind in found.features.items()
        if kind == "gaussian"
        and found.fields[name].is_scalar
        and (distinct_numbers(found.fields[name]) % 1 > 0).mean() <= 1 - _MIN_WHOLE_SHARE
    ]


def with_likeliest_readings(found: Inference) -> Inference:
    """Return the inference with each field of whole numbers read as its values alone suggest."""
    for name in whole_numbers(found):
        found = found.assessing(name, _likeliest_reading(found, name))
    return found


def _likeliest_reading(found: Inference, name: str) -> Assessment:
    """Assess a field of whole numbers as a counter, as codes, or else as a measurement."""
    field = found.fields[name]
    assessment = found.assessments[name]
    if found.time and in_order(Field(name, list(thin(field.values)), {}).numbers()):
        return replace(assessment, objection="a counter: it rises with the records' time")
    is_signed = np.nanmin(distinct_numbers(field)) < -1  # -1 may be the code for "none"
    return as_codes(assessment, field) if _has_spikes(field) and not is_signed else assessment


def as_codes(measurement: Assessment, field: SampledField) -> Assessment:
    """Return the assessment of whole numbers as categories."""
    return replace(
        measurement, kind="categorical", seen=f"{len(field.counts):,} codes: {measurement.seen}"
    )


def _has_spikes(field: SampledField) -> bool:
    """Tell whether many of the commonest numbers are far commoner than their neighbours.

    Shop 17 may be ten times as busy as shop 18, but age 17 is about as common as age 18. Round
    numbers and prices such as 1999 do not count, since people favour those in amounts too.
    """
    counts = dict(zip(distinct_numbers(field).tolist(), field.counts.values(), strict=True))
    commonest = np.array(sorted(counts, key=lambda number: -counts[number])[:_COMMONEST])
    count = np.vectorize(lambda number: counts.get(number, 0))
    # Also two away, since an instrument may give only even numbers.
    steps = np.array([[1], [2]])
    below = count(commonest - steps)
    above = count(commonest + steps)
    # Among neighbours that do occur, a count of 0 is only chance.
    least = min(float(np.mean([below, above])), 1)
    beside = np.sqrt((below + least) * (above + least)).max(axis=0)
    # A count's root has a standard error of 0.5, and the largest of many counts is a lucky one.
    luck = np.sqrt(np.log(len(counts)) / 2) + 0.3
    own = count(commonest)
    # A rounded measurement is jagged too, but its commonest values are level, and among others.
    if least == 1 and len(own) == _COMMONEST and own[0] < 2 * own[-1]:
        return False
    favoured = (commonest % 5 == 0) | (commonest % 100 == 99)
    spikes = (own > 2 * beside) & (np.sqrt(own) > np.sqrt(beside) + luck) & ~favoured
    could_be_spikes = np.sqrt(own) > np.sqrt(least) + luck
    return bool(spikes.sum() >= max(_MIN_SPIKES, _MIN_SHARE_OF_SPIKES * could_be_spikes.sum()))
