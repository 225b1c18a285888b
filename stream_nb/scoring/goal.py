"""What the user wants of the model: a config's [goal] section."""

from typing import Annotated, NamedTuple, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from stream_nb.errors import quote
from stream_nb.model.threshold_rules import HeldGoal
from stream_nb.records.times import parse_duration
from stream_nb.records.values import as_name

MAX_SEGMENT_FIELDS = 8

_Share = Annotated[float, Field(gt=0, lt=1)]


class AlertBudget(NamedTuple):
    """How many records to flag: so many a second of record time, or else a share of all."""

    per_second: float | None
    share: float | None


def parse_alerts(text: str) -> AlertBudget:
    """Read `goal.alerts`.

    >>> parse_alerts("2%")
    AlertBudget(per_second=None, share=0.02)
    >>> parse_alerts("30/m")
    AlertBudget(per_second=0.5, share=None)
    """
    count, _, period = text.replace(" ", "").partition("/")
    try:
        if not period and count.endswith("%") and 0 < float(count[:-1]) < 100:
            return AlertBudget(None, float(count[:-1]) / 100)
        seconds = _seconds(period)
        if seconds > 0 and 0 < float(count) < float("inf"):
            return AlertBudget(float(count) / seconds, None)
    except ValueError:
        pass
    raise ValueError(f'{quote(text)} is neither a rate such as "50/d" nor a share such as "1%"')


def _seconds(period: str) -> float:
    """Read the period of a rate, such as `d` or `7d`."""
    return parse_duration(period if period[:1].isdigit() else f"1{period}")


class GoalSettings(BaseModel):
    """The class to find or the accuracy to keep, and the fields to break scores down by."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    find: Annotated[str | None, BeforeValidator(as_name)] = None
    """The class that matters."""
    precision: _Share | None = None
    """With `find`: flag as many records as possible at this precision."""
    recall: _Share | None = None
    """With `find`: catch this share, with as few alerts as possible."""
    alerts: str | None = None
    """With `find`: flag about this many, as a rate ("50/d") or a share ("1%")."""
    accuracy: _Share | None = None
    """In place of `find`: answer as many records as possible at this accuracy."""
    segments: list[str] = Field(default=[], max_length=MAX_SEGMENT_FIELDS)
    """Up to 8 fields to break the scores down by. They need not be features."""

    @property
    def held(self) -> list[str]:
        """The keys that ask the service to move its own threshold. There is at most one."""
        keys = ("precision", "recall", "alerts", "accuracy")
        return [key for key in keys if getattr(self, key) is not None]

    @property
    def held_goal(self) -> HeldGoal | None:
        """What the model's threshold is moved to hold, if anything."""
        if self.precision:
            return HeldGoal("precision", self.precision, self.find)
        if self.recall:
            return HeldGoal("recall", self.recall, self.find)
        if self.accuracy:
            return HeldGoal("accuracy", self.accuracy)
        if self.alerts is None:
            return None
        per_second, share = parse_alerts(self.alerts)
        if share:
            return HeldGoal("alert_share", share, self.find)
        assert per_second
        period = _seconds(self.alerts.replace(" ", "").partition("/")[2])
        return HeldGoal("alert_rate", per_second, self.find, period)

    @property
    def needs_time(self) -> bool:
        """True for an alert budget in record time."""
        return self.alerts is not None and parse_alerts(self.alerts).share is None

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.alerts is not None:
            parse_alerts(self.alerts)
        if len(self.held) > 1:
            raise ValueError(f"give only one of {' and '.join(self.held)}")
        if self.accuracy and self.find:
            raise ValueError("give `find` or `accuracy`, not both")
        if self.held and not (self.accuracy or self.find):
            raise ValueError(f"`{self.held[0]}` needs `find`, the class that it is about")
        return self
