"""The one judge of a model: which measure counts, and whether the model beats guessing on it.

    judge = Judge(config.goal, config.decisions)     # the live page adds standard_errors=3
    verdict = judge.verdict(tally)                   # any Tally: a window, or a sum over workers
    verdict.measure, verdict.sought, verdict.value, verdict.baseline
    verdict.standing, verdict.sentence, verdict.held
    judge.scores(tally, judge.aim(tally))            # the goal's scores by name

| the config has                           | the measure         | the baseline                    |
|------------------------------------------|---------------------|---------------------------------|
| `goal.find`, `thresholds`, a rare class  | `average_precision` | the class's share               |
| `costs`                                  | `cost`, a record    | the cheapest fixed answer       |
| `goal.accuracy`, `abstain_below`         | `answered`, a share | the commonest class, on those   |
| none of these                            | `accuracy`          | the majority, the last label    |

[goal] comes before [decisions], and a rare class counts only if neither says anything.
"""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from msgspec import Struct

from stream_nb.model.decisions import DecisionSettings
from stream_nb.scoring.class_codes import RARE
from stream_nb.scoring.goal import GoalSettings, parse_alerts
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, class_key, count_of, shorten
from stream_nb.scoring.ranking import Ranks
from stream_nb.scoring.tally import Tally
from stream_nb.scoring.uncertainty import (
    Comparison,
    Sample,
    compare,
    compare_paired,
    wilson_interval,
)

Measure = Literal["accuracy", "average_precision", "cost", "answered"]
# "unknown": too few labels. "misses": it catches next to nothing of the class that it should find.
Standing = Literal["unknown", "beats", "ties", "loses", "misses"]

FEWEST_LABELS = 100
FEWEST_OF_CLASS = 10  # labels of the class to find
FEWEST_ANSWERS = 30
RARE_RATIO = 10  # a class is rare if the commonest has over this many times its records
LOWEST_USEFUL_RECALL = 0.1  # where the user has not chosen the cut-off
# How far below its target a held score may lie, since a moving threshold lags the stream.
HELD_TOLERANCE = {"accuracy": 0.02, "precision": 0.05, "recall": 0.05}
ALERTS_TOLERANCE = 0.15  # of the budget
BASELINE_NAMES = {"majority": "majority class", "no_change": "last label"}
_VERBS = {"beats": "beats", "ties": "is not clearly better than", "loses": "does NOT beat"}


class Aim(NamedTuple):
    """The measure that counts, and the class that it is about, by `class_key`."""

    measure: Measure
    sought: str | None = None  # for `cost`, the costliest class to miss


class Held(Struct, frozen=True):
    """What a held goal yielded. `met` is False only if it clearly missed its target."""

    key: str  # precision, recall, accuracy, or alerts as a share
    target: float
    value: float
    low: float
    high: float
    met: bool


class Verdict(Struct, frozen=True):
    """The judge's conclusion. Only the standing "beats" says that the model is of use."""

    measure: Measure
    sought: str | None
    standing: Standing
    sentence: str
    value: float | None = None  # of the measure
    # What guessing scores. For `answered` it is an accuracy, to set against that of the answers.
    baseline: float | None = None
    held: Held | None = None


@dataclass(frozen=True)
class Judge:
    """Draws verdicts from tallies, by the goal that a config states or implies."""

    goal: GoalSettings = GoalSettings()  # noqa: RUF009
    decisions: DecisionSettings = DecisionSettings()  # noqa: RUF009
    standard_errors: float = 2  # that a lead must exceed; take 3 to ask again and again

    @property
    def named_classes(self) -> list[str]:
        """The classes that the config singles out, which a tally must never pool with others."""
        found = [self.goal.find] if self.goal.find else []
        return list(dict.fromkeys([*found, *self.decisions.thresholds, *self.decisions.costs]))

    @property
    def stated_measure(self) -> Measure | None:
        """The measure that the config asks for, or None if it depends on the classes."""
        if self.goal.find:
            return "average_precision"
        if self.goal.accuracy:
            return "answered"
        if self.decisions.thresholds:
            return "average_precision"
        if self.decisions.costs:
            return "cost"
        return "answered" if self.decisions.abstain_below else None

    @property
    def costs(self) -> dict[str, float]:
        """The cost of missing each class, by `class_key`. Any other class costs 1."""
        return {class_key(name): cost for name, cost in self.decisions.costs.items()}

    def aim(self, tally: Tally) -> Aim:
        """Choose the measure and its class, from the config and the classes seen."""
        measure = self.stated_measure
        supports = tally.supports
        if self.goal.find:
            return Aim("average_precision", class_key(self.goal.find))
        if measure == "average_precision":
            listed = map(class_key, self.decisions.thresholds)
            return Aim(measure, min(listed, key=lambda name: supports[name] or math.inf))
        if measure == "cost":
            costliest = max(self.costs, key=self.costs.__getitem__)
            return Aim(measure, costliest if self.costs[costliest] > 1 else None)
        if measure:
            return Aim(measure)
        rare = _rare_class(tally)
        return Aim("average_precision", rare) if rare else Aim("accuracy")

    def value(self, tally: Tally, aim: Aim) -> float | None:
        """Return the measure's value, or None if there is nothing to compute it from."""
        if not tally.confusion:
            return None
        if aim.measure == "average_precision":
            ranks = tally.ranks(aim.sought or "")
            return ranks.average_precision if ranks else None
        if aim.measure == "cost":
            return self.cost(tally).mean if tally.answered else None
        return tally.answered / tally.labelled if aim.measure == "answered" else tally.accuracy

    def scores(self, tally: Tally, aim: Aim) -> dict[str, float | None]:
        """Return the measure and the scores that go with it, by name."""
        scores = {"labelled": tally.labelled, "accuracy": tally.accuracy}
        scores[aim.measure] = self.value(tally, aim)
        if aim.measure == "answered":
            scores["answered_accuracy"] = tally.answered_accuracy
        if aim.sought:
            support, caught, flagged = catches(tally, aim.sought)
            scores |= {
                "support": support,
                "caught": caught,
                "false_alarms": flagged - caught,
                "precision": caught / flagged if flagged else None,
                "recall": caught / support if support else None,
            }
        return scores

    def cost(self, tally: Tally) -> Sample:
        """Sum up the cost of each answered record: its class's if it was wrong, and else 0."""
        costs = self.costs
        wrong = [
            (costs.get(name, 1.0), answered - tally.hits.get(name, 0))
            for name, answered in tally.answered_supports.items()
        ]
        return Sample.of([(0.0, tally.right), *wrong])

    def verdict(self, tally: Tally, aim: Aim | None = None) -> Verdict:
        """Judge the model against guessing. Give `aim` if a longer tally has chosen it."""
        aim = aim or self.aim(tally)
        value = self.value(tally, aim)
        if lack := _lack_of_labels(tally, aim):
            return Verdict(*aim, "unknown", lack, value)
        baseline: float | None
        if aim.measure == "average_precision":
            standing, sentence, baseline = self._on_finding(tally, aim.sought or "")
        elif aim.measure == "cost":
            standing, sentence, baseline = self._on_cost(tally, aim.sought)
        elif aim.measure == "answered":
            standing, sentence, baseline = self._on_answers(tally)
        else:
            standing, sentence, baseline = self._on_accuracy(tally)
        return Verdict(*aim, standing, sentence, value, baseline, self.held(tally))

    def against_baselines(self, tally: Tally) -> dict[str, Comparison]:
        """Compare the model's accuracy with each baseline's. A lead must show at one decimal."""
        comparisons: dict[str, Comparison] = {}
        for name, counts in tally.baselines.items():
            won = counts.only_model_right
            lost = won + counts.right - tally.right
            shows = f"{tally.accuracy:.1%}" != f"{counts.right / tally.labelled:.1%}"
            comparisons[name] = compare_paired(won, lost, self.standard_errors) if shows else "ties"
        return comparisons

    def held(self, tally: Tally) -> Held | None:
        """Return what a held goal yielded. A budget in time gives None: a tally has no clock."""
        goal = self.goal
        _, caught, flagged = found = catches(tally, class_key(goal.find or ""))
        if goal.accuracy:
            key, target, part, whole = "accuracy", goal.accuracy, tally.right, tally.answered
        elif goal.precision:
            key, target, part, whole = "precision", goal.precision, caught, flagged
        elif goal.recall:
            key, target, part, whole = "recall", goal.recall, caught, found.support
        elif goal.alerts and (budget := parse_alerts(goal.alerts).share):
            key, target, part, whole = "alerts", budget, flagged, tally.labelled
        else:
            return None
        if not whole:
            return Held(key, target, 0.0, 0.0, 0.0, met=False)
        low, high = wilson_interval(part / whole, whole, self.standard_errors)
        return Held(key, target, part / whole, low, high, meets(key, target, low, high))

    def _on_accuracy(self, tally: Tally) -> tuple[Standing, str, float | None]:
        """Judge by accuracy, against each baseline that the tally has."""
        model = f"The model ({tally.accuracy:.1%})"
        if not tally.baselines:
            return "unknown", f"{model} has no baseline to be compared with.", None
        shares = {name: each.right / tally.labelled for name, each in tally.baselines.items()}
        comparisons = self.against_baselines(tally)
        unbeaten = [name for name, result in comparisons.items() if result != "beats"]
        level = [name for name in unbeaten if tally.baselines[name].right >= tally.right]
        listed = " or the ".join(
            f"{BASELINE_NAMES[name]} ({shares[name]:.1%})" for name in level or unbeaten or shares
        )
        best = max(shares.values())
        if not unbeaten:
            beaten = "both baselines" if len(shares) > 1 else f"guessing the {listed}"
            return "beats", f"{model} beats {beaten}.", best
        standing: Standing = "loses" if "loses" in comparisons.values() else "ties"
        return (
            standing,
            f"{model} {_VERBS['loses' if level else 'ties']} guessing the {listed}.",
            best,
        )

    def _on_finding(self, tally: Tally, sought: str) -> tuple[Standing, str, float]:
        """Judge by how the class is ranked, and by whether the cut-off catches any of it."""
        support, caught, flagged = catches(tally, sought)
        share = support / tally.labelled
        ranks = tally.ranks(sought)
        standing: Standing
        if ranks and ranks.average_precision is not None:
            standing = self._ranking_against_chance(ranks)
            score = f"average precision ({ranks.average_precision:.3f})"
        else:
            low, high = wilson_interval(
                caught / max(flagged, 1), flagged or 1, self.standard_errors
            )
            standing = compare((low + high) / 2 - share, (high - low) / 2)
            score = f"precision ({caught / max(flagged, 1):.3f})"
        sentence = f"The model {_catching(tally, sought)}. Its {score} {_VERBS[standing]} guessing"
        sentence += f" ({share:.3f})"
        chose_cut_off = self.goal.held or self.decisions.thresholds
        if caught and (chose_cut_off or caught >= LOWEST_USEFUL_RECALL * support):
            return standing, f"{sentence}.", share
        if standing == "beats":
            remedy = "loosen it" if chose_cut_off else "set one with goal.recall or goal.alerts"
            sentence += (
                f", but at this cut-off it misses {'nearly ' if caught else ''}all: {remedy}"
            )
        return "misses", f"{sentence}.", share

    def _ranking_against_chance(self, ranks: Ranks) -> Comparison:
        """Test a ranking against a random one, at its top and as a whole.

        The top is tested by Wilson's interval of the average precision, and the whole by the
        Mann-Whitney test of the ROC AUC.
        """
        own = int(ranks.hits.sum())
        rest = int(ranks.records.sum()) - own
        if ranks.average_precision is None or ranks.roc_auc is None:
            return "ties"
        share = own / (own + rest)
        low, _ = wilson_interval(ranks.average_precision, own, self.standard_errors)
        error = math.sqrt((own + rest + 1) / (12 * own * rest))
        whole = compare(ranks.roc_auc - 0.5, self.standard_errors * error)
        if ranks.average_precision <= share:
            return "loses" if whole == "loses" else "ties"
        return "beats" if low > share or whole == "beats" else "ties"

    def _on_cost(self, tally: Tally, sought: str | None) -> tuple[Standing, str, float]:
        """Judge by cost, against the class that is cheapest to predict for every record."""
        costs = self.costs
        supports = tally.answered_supports
        stakes = {name: costs.get(name, 1.0) * count for name, count in supports.items()}
        fixed = max(stakes, key=lambda name: (name != OTHER_CLASSES, stakes[name], name))
        # The model gains on its hits of other classes, and loses on its misses of that one.
        gains = [(costs.get(name, 1.0), n) for name, n in tally.hits.items() if name != fixed]
        loss = -costs.get(fixed, 1.0), supports[fixed] - tally.hits.get(fixed, 0)
        savings = Sample.of([*gains, loss])
        standing = compare(savings.total, self.standard_errors * math.sqrt(savings.squares))
        cost = self.cost(tally).mean
        baseline = cost + savings.total / tally.answered
        sentence = (
            f"The model's cost ({cost:.3g} a record) {_verb(standing, savings.total)} always"
            f" answering {shorten(fixed)!r} ({baseline:.3g})."
        )
        if sought:
            sentence += f" It {_catching(tally, sought)}."
        if self.decisions.abstain_below:
            sentence += f" Costs cover the {tally.answered / tally.labelled:.1%} that it answers."
        return standing, sentence, baseline

    def _on_answers(self, tally: Tally) -> tuple[Standing, str, float | None]:
        """Judge the records that got a prediction, against the commonest class on the same ones."""
        answered = tally.answered
        if answered < FEWEST_ANSWERS:
            sentence = f"The model answers only {answered:,} of {tally.labelled:,} records."
            had_probabilities = sum(tally.informed.values()) >= FEWEST_LABELS
            return "misses" if had_probabilities else "unknown", sentence, None
        supports = tally.supports
        commonest = max(supports, key=lambda name: (name != OTHER_CLASSES, supports[name], name))
        guessed = tally.answered_supports[commonest]
        shared = tally.hits.get(commonest, 0)
        standing = compare_paired(tally.right - shared, guessed - shared, self.standard_errors)
        accuracy = tally.right / answered
        baseline = guessed / answered
        where = "on those"
        # Picking out the sure records of the commonest class is a skill too.
        overall = supports[commonest] / tally.labelled
        low, _ = wilson_interval(accuracy, answered, self.standard_errors)
        if standing == "ties" and 1 - low < (1 - overall) / 2:
            standing = "beats"
            baseline = overall
            where = "on all"
        sentence = (
            f"The model answers {answered / tally.labelled:.1%} of records, and {accuracy:.1%} of"
            f" those rightly. That {_verb(standing, accuracy - baseline)} guessing the commonest"
            f" class ({baseline:.1%} {where})."
        )
        return standing, sentence, baseline


class Catches(NamedTuple):
    """One class at the cut-off in force."""

    support: int  # its labels
    caught: int
    flagged: int  # the records that were predicted as it


def catches(tally: Tally, name: str) -> Catches:
    flagged = sum(row.get(name, 0) for row in tally.confusion.values())
    return Catches(sum(tally.confusion.get(name, {}).values()), tally.hits.get(name, 0), flagged)


def meets(key: str, target: float, low: float, high: float) -> bool:
    """Return False if a held score's whole range lies too far from its target."""
    if key == "alerts":
        return low <= target * (1 + ALERTS_TOLERANCE) and high >= target * (1 - ALERTS_TOLERANCE)
    return high >= target - HELD_TOLERANCE[key]


def _rare_class(tally: Tally) -> str | None:
    """Return the second commonest class, if all but the commonest are rare even together.

    Accuracy then says next to nothing. Among many small classes it still does.
    """
    supports = tally.supports
    if len(supports) < 2:
        return None
    (_, most), (second, count) = sorted(supports.items(), key=lambda item: (-item[1], item[0]))[:2]
    rare_together = (supports.total() - most) * RARE_RATIO < most
    return second if rare_together and count > RARE and second != OTHER_CLASSES else None


def _lack_of_labels(tally: Tally, aim: Aim) -> str | None:
    """Say why the tally allows no verdict, if it does not."""
    labelled = tally.labelled
    if not labelled:
        return "No record had a label, so nothing was scored."
    if labelled < FEWEST_LABELS:
        return (
            f"The model got {tally.right} of {labelled} right. That is too few labels for a"
            f" verdict, which takes {FEWEST_LABELS}."
        )
    if aim.measure != "answered" and tally.predictions[NO_PREDICTION] == labelled:
        return f"None of the {labelled:,} labelled records got a prediction."
    if aim.measure == "average_precision" and aim.sought:
        support = tally.supports[aim.sought]
        if support < FEWEST_OF_CLASS:
            return (
                f"The model {_catching(tally, aim.sought)}. That is too few of them for a verdict,"
                f" which takes {FEWEST_OF_CLASS}."
            )
    return None


def _catching(tally: Tally, name: str) -> str:
    """Say how much of a class the model catches, and with how many false alarms."""
    support, caught, flagged = catches(tally, name)
    recall = f" ({caught / support:.1%})" if caught else ""
    false_alarms = count_of(flagged - caught, "false alarm")
    return f"catches {caught:,} of {support:,} {shorten(name)!r}{recall}, with {false_alarms}"


def _verb(comparison: Comparison, lead: float) -> str:
    return _VERBS[comparison if lead > 0 else "loses"]
