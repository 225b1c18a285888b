"""The layout of the adaptive model's arrays, which lie beside the classic statistics.

The arrays use these terms:

- A *memory* is a half-life with which counts fade. The first, the *lasting* one, never fades.
- A *source* is the prior, a numeric feature's bins, a discrete feature, or a numeric feature's
  bell curve (a normal distribution).
- A *view* is one source at one memory. Its index is `source * MEMORIES + memory`.
- A *direct score* is a logistic regression coefficient of one bin, category or token for a class.
- An *accumulator* is AdaGrad's sum of squared gradients. Model files call it "energy".

Class-by-view arrays keep the views adjacent, to be read as SIMD lanes. An axis marked + is padded
to whole lanes.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_nb.records.batch import Floats, Indices

Singles = NDArray[np.float32]
Levels = NDArray[np.uint8]

HALF_LIVES = (np.inf, 500.0, 30.0, 2.0)  # of the memories, in labelled records
MEMORIES = len(HALF_LIVES)
DIRECT = 0  # a term's cell has its direct score here, then its counts at the fading memories
BINS = 32  # the most that a numeric feature has
SHARE_BINS = 16  # of those, the most that come from dividing the values evenly
RECENT_VALUES = 256  # of each numeric feature, kept to find the median at which a bin splits
KNOTS = 15  # of the calibration curve
GRIDS = 3  # on which a pair scores its two values: by bin, and by rank at two widths
PAIR_CELLS = 2048  # in the hash table of a pair in use; a power of 2
SCREENING_CELLS = 128  # in the hash table of a candidate pair; a power of 2

# The columns of `Pairs.stats`: a pair's weight, its accumulator, and the labels it trained on.
PAIR_WEIGHT, WEIGHT_ACCUMULATOR, AGE = range(3)
# The items of `Pairs.counters`: pairs in use, labels in this round of screening, rounds ended.
IN_USE, IN_ROUND, ROUNDS = range(3)
# The items of `Adaptive.bookkeeping`: the largest record weight since the last review, the records
# of dropped classes, and the running sum by which `kernel._sampling_weight` picks records.
HEAVIEST, DROPPED_ROWS, SAMPLING_CREDIT = range(3)
# The items of `Adaptive.trust`: the factor on the pairs' score, and its accumulator.
TRUST, TRUST_ACCUMULATOR = range(2)

# Up to this many classes, every term has a direct score for each, and a text is scored for each.
FEW_CLASSES = 8

SUMS = 3  # saved evidence has a byte for each view, then these; see late_labels.py
UNKNOWN_CLASS = 255  # in saved evidence: the model had not yet met that class

# Smaller counts are flushed to 0, since arithmetic on denormal numbers is very slow.
NEGLIGIBLE = 1e-20
# Added where a 0 would be divided by or have its logarithm taken. The first fits a float32.
TINY_SINGLE = 1e-30
TINY_DOUBLE = 1e-300

ACCUMULATOR_DECAY = 0.9999  # at each AdaGrad step; below 1, so that learning never stops

OLDEST = 2**14  # labels, after which every fading memory has faded to 0
# FADING[age, memory] = 2 ** (-age / half-life): what is left of a count after `age` labels.
FADING = np.exp2(-np.arange(OLDEST + 1)[:, None] / np.array(HALF_LIVES))
FADING[FADING < 1e-9] = 0
FADES = np.isfinite(HALF_LIVES) * 1.0  # by memory: 1 if it fades, 0 for the lasting one
ZEROS = np.zeros(16)  # to load lanes of 0 from


class Terms(NamedTuple):
    """The fading counts and direct scores of bins. A `TermTable` has those of other terms.

    A term's counts fade only when a row touches it, so a row costs what its own terms cost.
    """

    cells: Singles  # (terms, classes, MEMORIES)
    touched: Indices  # the model version at which the cells were current
    accumulator: Singles  # (terms,) of the direct scores


class Cuts(NamedTuple):
    """The search for supervised bin edges: those at which the classes differ.

    Each bin has one candidate edge on trial at a time.
    """

    trials: Floats  # (numeric features, BINS) the value on trial, or infinite
    sides: Singles  # (bins, classes, 2) records up to that value, and above it
    supervised: Indices  # (numeric features, BINS) 1 where a trial gave the bin's upper edge


class Pairs(NamedTuple):
    """The pairs of features in use, and those being screened. Text is in none."""

    members: Indices  # (budget, 2) features, numeric then categorical
    cells: Singles  # (budget, PAIR_CELLS, classes+) scores, by a hash of the grid coordinates
    accumulator: Singles  # (budget, PAIR_CELLS)
    stats: Floats  # (budget, 3) PAIR_WEIGHT, WEIGHT_ACCUMULATOR, AGE
    candidates: Indices  # (screened at once, 2)
    errors: Singles  # (candidates, SCREENING_CELLS, classes+) summed over the round
    agreement: Floats  # (candidates, 2) the sum and summed squares; see `screening.screen`
    counters: Indices  # pairs IN_USE, labels IN_ROUND, ROUNDS


class Adaptive(NamedTuple):
    """All that adaptive mode learns beyond the classic statistics.

    Sources come in this order: each numeric feature's bins, the discrete features, the prior, and
    each numeric feature's bell curve. All but the bell curves are *counted* sources.
    """

    mass: Floats  # (classes, counted views) faded weight seen
    means: Floats  # (classes, bell views)
    bins: Terms  # BINS for each numeric feature
    bin_counts: Floats  # (bins, classes), never fading
    edges: Floats  # (numeric features, BINS) upper edges; infinite from the last bin on
    recent: Floats  # (numeric features, RECENT_VALUES), a ring
    seen: Indices  # (numeric features,) values learned
    slopes: Floats  # (numeric features, classes) on the standardised value
    slope_accumulator: Floats  # (numeric features,)
    weights: Floats  # (views,), shared by all classes
    accumulator: Floats  # (views,) of the weights
    blend: Floats  # see blend.py
    class_rows: Floats  # (classes,) records, whatever their weights
    class_seen: Indices  # (classes,) the count of labels at each one's last record
    refused: Indices  # (discrete features,) new names that found no room since the last pruning
    bookkeeping: Floats  # HEAVIEST, DROPPED_ROWS, SAMPLING_CREDIT
    ranks: Floats  # (numeric features, BINS + 1) the share of values below each bin
    cuts: Cuts
    pairs: Pairs
    trust: Floats  # how far late labels have borne the pairs out: TRUST, TRUST_ACCUMULATOR
    curve: Floats  # (2, KNOTS); see calibration.py


class Scratch(NamedTuple):
    """Working space for one row's intermediate results, since a kernel cannot allocate."""

    bins: Indices  # (numeric features,) its slot in `bins`, or -1
    standard: Floats  # (numeric features,) the value's z-score, clipped
    present: Singles  # (views+,) 1 where the view gives evidence on this row, else 0
    in_textbook: Singles  # (views+,) 1 for the views that the textbook model has, else 0
    best: Singles  # (views+,) the highest log-likelihood of any class
    gradient: Singles  # (views+,) of the log loss, by each view's weight
    evidence: Singles  # (classes, views+) likelihoods, then their logarithms, then evidence
    textbook: Singles  # (classes, views+) that model's terms, unsoftened
    squares: Floats  # (classes, bell views) squared distances from the means, in variances
    lifts: Floats  # (classes, MEMORIES) a product over one text's tokens
    erring: Indices  # (classes,) those whose error is worth a cell in each of a feature's terms
    direct: Floats  # (features, classes+), numeric then discrete
    weighed: Floats  # (classes+,) the adaptive score
    plain: Floats  # (classes+,) the textbook score
    errors: Floats  # (classes+,) a sum of scores, then its softmax, then the loss's gradient
    centred: Floats  # (classes+,) the gradient that one feature or pair trains on
    coordinates: (
        Indices  # (features that may pair, GRIDS) its hashed coordinates; -1 first if missing
    )
    pair_scores: Floats  # (classes+,) of one pair
    paired: Floats  # (classes+,) the pairs' weighted sum


class EvidenceArrays(NamedTuple):
    """A `SavedEvidence` as the kernel reads it."""

    late: NDArray[np.bool_]  # (rows,) whether the row is a late label
    slots: Indices  # (rows,) into `levels`, or -1
    levels: Levels  # (slots, classes, views + SUMS); see late_labels.py
