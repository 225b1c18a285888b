"""The tables that `stream-nb model show` and `compare` print."""

from typing import TYPE_CHECKING, Any, TextIO

from stream_nb.model.telling import TellingValue

from ..runtime.logs import printable
from .tables import print_table

if TYPE_CHECKING:
    from ..served.comparing import Comparison

_SHOWN_TERMS = 3


def print_model(described: dict[str, Any]) -> None:
    """Print the model's version, its classes' counts, and each feature's statistics by class."""
    print(f"{described['mode']} mode, model_version {described['model_version']:,}")
    counts = described["class_counts"]
    if not counts:
        return
    total = sum(counts.values())
    print_table(
        ["class", "count", "share"],
        ((name, f"{count:,.10g}", f"{count / total:.1%}") for name, count in counts.items()),
    )
    print_table(
        ["feature", "kind", "class", "statistics"],
        (
            (name, feature["kind"], label, _summary(statistics))
            for name, feature in described["features"].items()
            for label, statistics in feature["classes"].items()
        ),
    )


def print_telling_values(by_class: dict[str, list[TellingValue]]) -> None:
    """Print the feature values that speak most strongly for each class, if there are any."""
    rows = [
        (
            name,
            v["feature"],
            v["value"],
            "" if v["estimated"] else f"{v['count']:,.6g}",
            f"{v['share']:.1%}",
            f"{v['log_odds']:.2f}",
        )
        for name, values in by_class.items()
        for v in values
    ]
    if rows:
        print_table(
            ["class", "feature", "telling value", "count", "share in class", "log odds"], rows
        )


def print_snapshots(snapshots: list[dict[str, Any]], file: TextIO) -> None:
    """Print the snapshots that the model can be rolled back to, or say that there is none."""
    if snapshots:
        print_table(["snapshot", *list(snapshots[0])[1:]], ([*s.values()] for s in snapshots), file)
    else:
        print("\nNo snapshot to roll back to yet.", file=file)


def print_comparison(comparison: "Comparison") -> None:
    """Print what two services were compared on, their scores, and the verdict."""
    print(
        f"Both served {comparison.both_served:,} records. {comparison.labelled:,} are scored, and"
        f" {comparison.warm_up:,} more with a label fell in the candidate's warm-up."
    )
    if comparison.labelled:
        first, *_ = comparison.scores.values()
        shown = [key for key in first if key not in ("labelled", "support")]
        print_table(
            ["model", *(key.replace("_", " ") for key in shown)],
            (
                [name, *(_score(scores[key]) for key in shown)]
                for name, scores in comparison.scores.items()
            ),
        )
    print(f"\n{printable(comparison.verdict)}")


def _score(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:.3f}"


def _summary(statistics: dict[str, Any]) -> str:
    """Return a class's statistics in a few words: mean and deviation, or the commonest values."""
    if statistics.get("weight"):
        return f"mean {statistics['mean']:.6g}, sd {statistics['variance'] ** 0.5:.6g}"
    terms = list((statistics.get("counts") or statistics.get("top_tokens") or {}).items())
    shares = (f"{term} {count / statistics['total']:.0%}" for term, count in terms[:_SHOWN_TERMS])
    return ", ".join(shares) or "never seen"
