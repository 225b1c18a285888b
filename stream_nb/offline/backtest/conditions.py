"""What a replay was asked to do, which its scores mean nothing without."""

import json
from dataclasses import dataclass, field
from typing import Any

from stream_nb.scoring.names import count_of


@dataclass(frozen=True)
class Delay:
    """How long after its record a label arrives."""

    amount: int = 0
    by_time: bool = False  # whether `amount` is in milliseconds of record time, or in records
    text: str = ""  # such as "7d" or "100 records"

    def __bool__(self) -> bool:
        return self.amount > 0


@dataclass(frozen=True)
class Conditions:
    """The source, the model and the options of a replay."""

    source: str
    label: str
    mode: str
    delay: Delay = field(default_factory=Delay)
    config: str | None = None
    from_topics: bool = False
    start: str | None = None  # --from and --to, as they were given
    end: str | None = None
    resumed: bool = False  # whether topics were read from the saved model's offsets
    saved_model: str | None = None
    learning: bool = True
    joining: bool = False  # with [labels]
    seed: int | None = None  # of a shuffle
    sorted_by_time: bool = False
    decisions: dict[str, Any] = field(default_factory=dict)  # those that change a prediction
    holds_goal: bool = False  # whether [goal] moves the threshold

    @property
    def skipped(self) -> int:
        """The number of a file's records before the first that was read."""
        return 0 if self.from_topics else int(self.start or 0)

    def facts(self, records: int) -> dict[str, str]:
        """Describe the run in words, by heading, for the summary and the report."""
        settings = self.config or ("the saved model's" if self.saved_model else "inferred")
        rules = (
            f"{k} = {json.dumps(v, ensure_ascii=False, separators=(', ', ' = '))}"
            for k, v in self.decisions.items()
        )
        otherwise = "a threshold that holds the goal" if self.holds_goal else "the likeliest class"
        return {
            "Label": self.label,
            "Range": self._range(records),
            "Config": settings,
            "Model": self._model(),
            "Delay": self._delay(),
            "Decisions": "; ".join(rules) or otherwise,
        }

    @property
    def threshold_caveats(self) -> list[str]:
        """Sentences on what the counts behind a suggested threshold cannot tell."""
        said = ["The thresholds were picked on these same records, so new ones may score lower."]
        if self.decisions:
            names = " and ".join(self.decisions)
            said.append(
                f"The config already has {names} in [decisions], which these figures ignore. They"
                " hold if the line takes the place of that; replay to see any combination."
            )
        if self.learning and self.delay:
            said.append(
                f"They hold for labels that come {self.delay.text} late. Another delay gives other"
                " probabilities, and needs a replay of its own."
            )
        elif self.learning and not self.joining:
            said.append(
                "They hold for labels that are learned at once. If yours come later, replay with"
                " --label-delay and choose again."
            )
        if self.joining:
            said.append("Events that got no label are not counted.")
        return said

    def _range(self, records: int) -> str:
        """Say which records were read, and in what order."""
        given = [("--from", self.start), ("--to", self.end)]
        bounds = " ".join(f"{option} {value}" for option, value in given if value is not None)
        if self.from_topics:
            resumed = "from where the saved model left off" if self.resumed else ""
            where = filter(None, [resumed, bounds])
            return f"{', '.join(where) or 'all that the topics hold'}; numbered as read, from 1"
        text = f"the whole file, {count_of(records, 'record')}"
        if bounds:
            span = f"records {self.skipped + 1:,} to {self.skipped + records:,} of the file"
            text = f"{span if records else 'no records'} ({bounds})"
        if self.sorted_by_time:
            return f"{text}, sorted by time"
        return text if self.seed is None else f"{text}, shuffled with seed {self.seed}"

    def _model(self) -> str:
        """Say what the model started from, and whether it learned."""
        if not self.saved_model:
            return f"{self.mode} mode, starting empty"
        how = "learning on" if self.learning else "learning nothing (--no-learn)"
        seen = "" if self.resumed else "; records that it had already learned flatter it"
        return f"{self.mode} mode, starting from {self.saved_model} and {how}{seen}"

    def _delay(self) -> str:
        """Say how late the labels came."""
        if self.delay:
            route = ", through [labels]" if self.joining else ""
            return f"labels {self.delay.text} late{route}"
        if self.joining:
            return "none added; labels that come apart are joined through [labels]"
        return "none; each label came with its record"
