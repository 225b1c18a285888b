"""Standard errors and intervals, so that a verdict claims only what its labels show."""

import math
from collections.abc import Iterable
from typing import Literal, NamedTuple

Comparison = Literal["beats", "ties", "loses"]


class Sample(NamedTuple):
    """The count, sum and sum of squares of some numbers, from which their mean's error follows."""

    size: float
    total: float
    squares: float

    @classmethod
    def of(cls, values: Iterable[tuple[float, float]]) -> "Sample":
        """Sum up pairs of a value and how often it occurred."""
        pairs = list(values)
        return cls(
            sum(count for _, count in pairs),
            sum(value * count for value, count in pairs),
            sum(value * value * count for value, count in pairs),
        )

    @classmethod
    def of_share(cls, part: float, whole: float) -> "Sample":
        """Sum up `whole` numbers of which `part` are 1, and the others 0."""
        return cls(whole, part, part)

    @property
    def mean(self) -> float:
        return self.total / self.size

    @property
    def variance(self) -> float:
        return max(self.squares / self.size - self.mean**2, 0.0)

    def without(self, part: "Sample") -> "Sample":
        return Sample(self.size - part.size, self.total - part.total, self.squares - part.squares)


def compare(lead: float, margin: float) -> Comparison:
    """Call a lead a win or a loss only if it is beyond the margin that chance could give."""
    if abs(lead) <= margin:
        return "ties"
    return "beats" if lead > 0 else "loses"


def compare_paired(won: float, lost: float, standard_errors: float) -> Comparison:
    """Apply McNemar's test to the labels that only one of two predictors got right.

    >>> compare_paired(30, 10, 2), compare_paired(22, 18, 2)
    ('beats', 'ties')
    """
    return compare(won - lost, standard_errors * math.sqrt(won + lost))


def wilson_interval(share: float, size: float, standard_errors: float) -> tuple[float, float]:
    """Return the range of true shares that could well give this share of `size` trials.

    >>> [round(bound, 3) for bound in wilson_interval(0.5, 100, 1.96)]
    [0.404, 0.596]
    """
    pull = standard_errors**2 / size
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return max(centre - reach, 0.0), min(centre + reach, 1.0)
