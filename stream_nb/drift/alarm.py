"""What the drift detectors report."""

from typing import Literal, NamedTuple


class Alarm(NamedTuple):
    """A change that was found, with one measure of it before and after."""

    row: int  # of the batch that completed the evidence
    kind: Literal["concept", "feature", "prediction"]
    feature: str | None
    measure: str  # what changed, such as "the median of 'amount'"
    before: float
    after: float
    unit: Literal["share", "value"] = "share"
    label: str | None = None  # the class whose errors rose, if it was one class's

    @property
    def message(self) -> str:
        """The change in words, such as "the error rate rose from 2.0% to 31.2%"."""
        spec = ".1%" if self.unit == "share" else ".4g"
        verb = "rose" if self.after > self.before else "fell"
        return f"{self.measure} {verb} from {self.before:{spec}} to {self.after:{spec}}"


class FeatureScore(NamedTuple):
    """How far a feature has moved from its reference."""

    score: float  # 1 is the alarm level
    psi: float  # the population stability index
