"""Finding label leaks: fields that tell the label, or very nearly, by more than chance."""

import math
from collections import Counter

import numpy as np

from stream_nb.errors import quote
from stream_nb.offline.autoconfig.kinds import distinct_numbers
from stream_nb.offline.autoconfig.label import RowClasses
from stream_nb.offline.autoconfig.sample import SampledField, thin
from stream_nb.records.batch import Floats, Indices
from stream_nb.records.schema import Kind
from stream_nb.scoring.ranking import Ranks

# The logarithm of the highest probability at which a match is not put down to chance.
LOG_CHANCE = math.log(1e-7)
MIN_ROWS_PER_VALUE = 10
MAX_VALUES = 50
MAX_EXCEPTIONS = 0.01  # as a share of the records; one is always allowed
_SUSPECT_AUC = 0.95
_MIN_RANKED = 30  # records of each class
RANGES_APART = "its ranges for the classes do not overlap"


def find_leak(field: SampledField, kind: Kind, classes: RowClasses) -> str | None:
    """Return how the field gives the label away in every sampled record, or None if it does not."""
    if name := _only_class_with(field, classes):
        return f"it is filled in exactly when the label is {quote(name)}"
    # Text that tells the class is doing its job, unless it is the class's name in other words.
    if not field.is_scalar or (kind == "multinomial" and len(field.counts) > len(classes.names)):
        return None
    labels = classes.of_row[field.rows]
    if _determines(field, labels, classes):
        return "each of its values goes with one class"
    if kind == "gaussian" and _separates(field, labels):
        return RANGES_APART
    return None


def suspect_leak(field: SampledField, classes: RowClasses) -> str | None:
    """Return how the field gives the label away in all but a few records, or None.

    Either its being filled in or its value may do so. Such a field earns only a warning.
    """
    labels = classes.of_row[field.rows]
    sizes = np.bincount(classes.of_row[classes.of_row >= 0])
    filled = np.bincount(labels[labels >= 0], minlength=len(sizes))
    for state, counts in (("filled in", filled), ("empty", sizes - filled)):
        code = _nearly_only_class(counts, sizes)
        if code is not None:
            own = counts[code]
            size = sizes[code]
            name = quote(classes.names[code])
            return (
                f"it is {state} for {own:,} of the {size:,} records labelled {name}, and for"
                f" {counts.sum() - own:,} of the other {sizes.sum() - size:,}"
            )
    if not field.is_scalar or len(field.counts) > min(MAX_VALUES, len(labels) / MIN_ROWS_PER_VALUE):
        return None
    codes = {value: code for code, value in enumerate(field.counts)}
    values = np.fromiter(map(codes.__getitem__, field.values), np.int64)
    table = np.zeros((len(codes), len(sizes)), np.int64)
    np.add.at(table, (values[labels >= 0], labels[labels >= 0]), 1)
    count = filled.sum()
    wrong = count - table.max(axis=1, initial=0).sum()  # if each value names its commonest class
    # With a rare class, naming the commonest one is nearly always right too.
    wrong_without = count - filled.max(initial=0)
    if 0 < wrong <= min(max(MAX_EXCEPTIONS * count, 1), wrong_without / 10):
        return f"its value tells the label in all but {wrong:,} of {count:,} records"
    return None


def suspect_ranking(field: SampledField, classes: RowClasses) -> str | None:
    """Return how well a number alone ranks one of two classes first, if that is nearly perfect."""
    if len(classes.names) != 2 or not (field.values and field.is_scalar):
        return None
    numbers, labels = _labelled_numbers(field, classes.of_row[field.rows])
    if np.bincount(labels, minlength=2).min() < _MIN_RANKED:
        return None
    levels = np.unique(numbers, return_inverse=True)[1]
    auc = Ranks(np.bincount(levels, labels).astype(np.int64), np.bincount(levels)).roc_auc
    assert auc is not None
    auc = max(auc, 1 - auc)
    return (
        f"it alone ranks the classes with a ROC AUC of {auc:.3f}" if auc >= _SUSPECT_AUC else None
    )


def _nearly_only_class(counts: Indices, sizes: Indices) -> int | None:
    """Return the class that some property marks: most of its records have it, and few others do.

    Of each class's `sizes` records, `counts` have the property. The match must be too close for
    chance, by a bound on the tail of the hypergeometric distribution, as in Fisher's exact test.
    """
    if not counts.any():
        return None
    code = int(counts.argmax())
    own = int(counts[code])
    size = int(sizes[code])
    strays = int(counts.sum()) - own
    others = int(sizes.sum()) - size
    if 2 * own < size or strays > min(max(MAX_EXCEPTIONS * others, 1), own / 3, others / 3):
        return None
    ways = _log_choices(size, own) + _log_choices(others, strays) + math.log(strays + 1)
    return code if ways - _log_choices(size + others, own + strays) < LOG_CHANCE else None


def _log_choices(among: int, chosen: int) -> float:
    """Return the logarithm of the binomial coefficient, which itself would overflow a float."""
    return math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(among - chosen + 1)


def _only_class_with(field: SampledField, classes: RowClasses) -> str | None:
    """Return the class whose records, and no others, have this field, beyond chance."""
    labels = classes.of_row[field.rows]
    labels = labels[labels >= 0]
    if not len(labels) or (labels != labels[0]).any():
        return None
    size = (classes.of_row == labels[0]).sum()
    labelled = (classes.of_row >= 0).sum()
    if len(labels) == size and _log_chance_of_order([size, labelled - size]) < LOG_CHANCE:
        return classes.names[int(labels[0])]
    return None


def _determines(field: SampledField, labels: Indices, classes: RowClasses) -> bool:
    """Tell whether each of the field's values goes with only one class, beyond chance."""
    # Nearly every field fails on a few rows, which spares counting them all.
    for values, codes in (
        (thin(field.values), thin(labels.tolist())),
        (field.values, labels.tolist()),
    ):
        pairs = Counter(pair for pair in zip(values, codes, strict=True) if pair[1] >= 0)
        if len(pairs) != len({value for value, _ in pairs}):
            return False
    sizes = np.bincount(labels[labels >= 0])
    class_count = int(np.count_nonzero(sizes))
    if class_count < 2:
        return False
    # Words such as "spam" do not equal the label by chance, in however few rows.
    if all(value == classes.names[code] and not value.isdecimal() for value, code in pairs):
        return True
    # A customer's or device's records often share a class, and that is fair to learn.
    if len(pairs) > max(min(pairs.total() / MIN_ROWS_PER_VALUE, MAX_VALUES), class_count):
        return False
    # The first record of each value is free to have any class; the rest must agree with it.
    shares = sizes / sizes.sum()
    chance = sum((times - 1) * math.log(shares[code]) for (_, code), times in pairs.items())
    return chance < LOG_CHANCE


def _labelled_numbers(field: SampledField, labels: Indices) -> tuple[Floats, Indices]:
    """Return the field's values that are numbers and have a label, and those labels."""
    if field.types <= {int, float} and not np.isnan(distinct_numbers(field)).any():
        numbers = np.array(field.values, np.float64)
    else:
        number_of = dict(zip(field.counts, distinct_numbers(field).tolist(), strict=True))
        numbers = np.array([number_of[value] for value in field.values])
    known = (labels >= 0) & ~np.isnan(numbers)
    return numbers[known], labels[known]


def _separates(field: SampledField, labels: Indices) -> bool:
    """Tell whether the classes' ranges of this number do not overlap at all, beyond chance."""
    numbers, labels = _labelled_numbers(field, labels)
    sizes = np.bincount(labels)
    lows = np.full(len(sizes), np.inf)
    highs = np.full(len(sizes), -np.inf)
    np.minimum.at(lows, labels, numbers)
    np.maximum.at(highs, labels, numbers)
    order = np.argsort(lows)[: np.count_nonzero(sizes)]
    apart = (highs[order][:-1] < lows[order][1:]).all()
    return bool(apart) and _log_chance_of_order(sizes[order].tolist()) < LOG_CHANCE


def _log_chance_of_order(sizes: list[int]) -> float:
    """Return the log probability that shuffled records fall into one unbroken run for each class.

    For k classes of n_1 to n_k records, and n in all, the probability is k! n_1! ... n_k! / n!.
    """
    arrangements = math.lgamma(len(sizes) + 1) + sum(math.lgamma(size + 1) for size in sizes)
    return arrangements - math.lgamma(sum(sizes) + 1)
