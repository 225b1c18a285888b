"""What the drift detectors report."""

from typing import Literal, NamedTuple


class Alarm(NamedTuple):
    row: int  # of the batch that completed the evidence
    kind: Literal["concept", "feature", "prediction"]
    feature: str | None
    measure: str  # what changed, such as "the median of 'amount'"
    before: float
    after: float
    unit: Literal["share", "value"] = "share"

    @property
    def message(self) -> str:
        spec = ".1%" if self.unit == "share" else ".4g"
        verb = "rose" if self.after > self.before else "fell"
        return f"{self.measure} {verb} from {self.before:{spec}} to {self.after:{spec}}"


class FeatureScore(NamedTuple):
    score: float  # 1 is the alarm level
    psi: float
