"""Charts as inline SVG. They hold no user's text: names and legends are the page's, in HTML."""

import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from markupsafe import Markup
from matplotlib import rc_context, style
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from stream_nb.offline.backtest.results import (
    DRIFT_KINDS,
    Contender,
    DriftMark,
    Reliability,
    Results,
)
from stream_nb.offline.backtest.thresholds import FEWEST_FOUND, AnswerChoice, Choice, Curve
from stream_nb.offline.report.goal import Ratio
from stream_nb.records.batch import Floats, Indices

# Okabe and Ito's colours, which stay apart under each kind of colour blindness.
BLUE = "#0072b2"
VERMILION = "#d55e00"
CHALLENGER_COLOURS = ("#e69f00", "#009e73", "#cc79a7", "#56b4e9")
INK = "#1f2933"
GREY = "#616e7c"
PALE = "#e4e7eb"
# On the page each gives way to the style sheet's property, so that the charts follow the theme.
PROPERTIES = dict(
    zip(
        (BLUE, VERMILION, *CHALLENGER_COLOURS, INK, GREY, PALE),
        ("blue", "vermilion", "orange", "green", "pink", "sky", "ink", "grey", "pale"),
        strict=True,
    )
)
WIDTHS = {"wide": 9, "narrow": 4}  # inches, by the class that the style sheet shows or hides
POINTS_PER_INCH = 7
FEWEST_LABELS_PER_POINT = 50
MOST_MARKS_PER_LANE = 600
_DAY_MS = 86_400_000
_LAST_DATE_MS = 2 * 10**14  # in the year 8307; matplotlib draws no date past 9999
STYLE = {
    "svg.fonttype": "none",
    "font.size": 9,
    "text.color": INK,
    "axes.labelcolor": GREY,
    "axes.edgecolor": PALE,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": PALE,
    "grid.linewidth": 0.6,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "xtick.major.pad": 5,
    "figure.constrained_layout.use": True,
}


@dataclass(frozen=True)
class Line:
    """How one contender is drawn."""

    contender: Contender
    role: str
    colour: str
    width: float
    dashes: tuple[float, ...] = ()


@dataclass(frozen=True)
class Pen:
    """How one of the goal's scores is drawn."""

    colour: str
    width: float
    dashes: tuple[float, ...] = ()


RATIO_PENS = (Pen(BLUE, 2), Pen(VERMILION, 1.4, (4, 2)))


def assign_lines(
    model: Contender, majority: Contender, no_change: Contender, challengers: Sequence[Contender]
) -> list[Line]:
    """Give each contender a look of its own. Challengers get dashes once the colours run out."""
    lines = [Line(model, "model", BLUE, 2)]
    for index, challenger in enumerate(challengers):
        lap, colour = divmod(index, len(CHALLENGER_COLOURS))
        dashes = (3.0 * lap, 1.0) if lap else ()
        lines.append(Line(challenger, "challenger", CHALLENGER_COLOURS[colour], 1.2, dashes))
    return [
        *lines,
        Line(majority, "baseline", GREY, 1.2, (1, 2)),
        Line(no_change, "baseline", INK, 1, (5, 3)),
    ]


def accuracy_chart(lines: Sequence[Line], results: Results, inches: int) -> Markup:
    """Draw each contender's accuracy over the records, above a lane for each kind of alarm."""
    drift = results.drift
    records = results.records
    conditions = results.conditions
    reordered = conditions.seed is not None or conditions.sorted_by_time
    in_file_order = not (conditions.from_topics or reordered)
    skipped = conditions.skipped if in_file_order else 0
    kinds = [kind for kind in DRIFT_KINDS if any(mark.kind == kind for mark in drift)]
    lanes_height = 0.2 * len(kinds)
    with _figure(f"accuracy {inches}", inches, 2.9 + lanes_height) as figure:
        if kinds:
            axes, bottom = figure.subplots(2, sharex=True, height_ratios=[2.4, lanes_height])
            _draw_drift(bottom, drift, kinds, records)
        else:
            axes = bottom = figure.subplots()
        for line in reversed(lines):
            ends, accuracy = accuracy_over_time(line.contender, POINTS_PER_INCH * inches)
            _draw_line(axes, skipped + ends, accuracy, line)
        if results.settled_from:
            _shade(axes, skipped, skipped + results.settled_from - conditions.skipped)
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -0.01), min(high, 1 + (high - low) / 50))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        bottom.set_xlim(skipped, skipped + records * 1.01)
        bottom.set_xlabel("Record of the file" if in_file_order else "Records read")
        bottom.xaxis.set_major_locator(MaxNLocator(inches, integer=True, steps=[1, 2, 5, 10]))
        bottom.xaxis.set_major_formatter("{x:,.0f}")
        return _svg(figure)


def accuracy_over_time(contender: Contender, most_points: int) -> tuple[Floats, Floats]:
    """Return the records read by each point, and the accuracy since the point before."""
    last, accuracy = _pooled(contender.stretch_right, contender.stretch_labelled, most_points)
    return contender.stretch_ends[last].astype(np.float64), accuracy


def goal_chart(ratios: Sequence[Ratio], results: Results, inches: int) -> Markup:
    """Draw the goal's scores by date, or by the records read if they have no orderly times."""
    series = results.model.series
    assert series is not None
    with _figure(f"goal {inches}", inches, 2.6) as figure:
        axes = figure.subplots()
        if series.times is None or series.times[-1] > _LAST_DATE_MS:
            places = series.ends.astype(np.float64)
            axes.set_xlabel("Records read")
            axes.xaxis.set_major_locator(MaxNLocator(inches, integer=True, steps=[1, 2, 5, 10]))
            axes.xaxis.set_major_formatter("{x:,.0f}")
        else:
            places = series.times / _DAY_MS  # matplotlib's dates are days since 1970
            dates = AutoDateLocator(minticks=3, maxticks=max(inches, 6))  # type: ignore[no-untyped-call]
            axes.set_xlabel("Record time, in UTC")
            axes.xaxis.set_major_locator(dates)
            axes.xaxis.set_major_formatter(ConciseDateFormatter(dates))  # type: ignore[no-untyped-call]
        for ratio, pen in zip(ratios, RATIO_PENS, strict=True):
            last, shares = _pooled(ratio.parts, ratio.wholes, POINTS_PER_INCH * inches)
            _draw_line(axes, places[last], shares, pen)
        if results.settled_from:
            settled = results.settled_from - results.conditions.skipped
            _shade(axes, places[0], float(np.interp(settled, series.ends, places)))
        if places[-1] > places[0]:
            axes.set_xlim(places[0], places[-1] + (places[-1] - places[0]) / 100)
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(axis="y")
        return _svg(figure)


def _pooled(parts: Indices, wholes: Indices, most_points: int) -> tuple[Indices, Floats]:
    """Pool stretches into points of equally many labels, so that none is noise or a gap.

    Return each point's last stretch, and its ratio of parts to wholes.
    """
    so_far = np.cumsum(wholes)
    if not so_far.any():
        return np.empty(0, np.int64), np.empty(0)
    points = int(np.clip(so_far[-1] // FEWEST_LABELS_PER_POINT, 1, most_points))
    last = np.unique(np.searchsorted(so_far, np.linspace(0, so_far[-1], points + 1)[1:]))
    return last, np.diff(np.cumsum(parts)[last], prepend=0) / np.diff(so_far[last], prepend=0)


def reliability_chart(reliability: Reliability) -> Markup:
    """Draw how often the likeliest class was right against its stated probability."""
    filled = reliability.counts > 0
    confidence = reliability.confidence[filled]
    accuracy = reliability.accuracy[filled]
    share = reliability.counts[filled] / reliability.counts.sum()
    with _figure("reliability", 4, 3.4) as figure:
        axes = _unit_square(figure, "Stated probability", "Share that was right")
        axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, dashes=(4, 3))
        axes.plot(confidence, accuracy, color=BLUE, linewidth=1.2)
        axes.scatter(confidence, accuracy, 10 + 220 * share, color=BLUE, clip_on=False, zorder=3)
        return _svg(figure)


def threshold_chart(curve: Curve, support: int, rows: Sequence[Choice], number: int) -> Markup:
    """Draw a class's precision against its recall, with the thresholds of the table's rows."""
    with _figure(f"thresholds {number}", 4, 3.4) as figure:
        axes = _unit_square(figure, "Recall", "Precision")
        axes.plot(curve.found / support, curve.precision, color=BLUE, linewidth=1.6)
        axes.plot([r.recall for r in rows], [r.precision for r in rows], "o", color=BLUE, ms=3.5)
        named: list[tuple[float, float]] = []
        # From the middle outwards, leaving out a number that would cover another.
        for row in sorted(rows, key=lambda row: abs(row.threshold - 0.5)):
            point = (row.recall, row.precision)
            apart = all(abs(point[0] - x) > 0.15 or abs(point[1] - y) > 0.07 for x, y in named)
            if apart and len(repr(row.threshold)) <= 6:
                named.append(point)
                axes.annotate(repr(row.threshold), point, (4, 4), textcoords="offset points")
        return _svg(figure)


def answers_chart(curve: Curve, labelled: int, rows: Sequence[AnswerChoice]) -> Markup:
    """Draw the answers' accuracy against the share answered, with a dot for each of the rows."""
    sound = curve.found >= FEWEST_FOUND
    with _figure("answers", 4, 3.4) as figure:
        axes = _unit_square(figure, "Answered", "Right when answered")
        axes.plot(curve.said[sound] / labelled, curve.precision[sound], color=BLUE, linewidth=1.6)
        axes.plot([r.answered for r in rows], [r.accuracy for r in rows], "o", color=BLUE, ms=3.5)
        return _svg(figure)


def themed(colour: str) -> str:
    """Return the style sheet's property for a colour, which follows the light or dark theme."""
    return f"var(--{PROPERTIES[colour]})"


def _draw_line(axes: Axes, places: Floats | Indices, shares: Floats, pen: Line | Pen) -> None:
    """Draw a share over time. A line of few points gets dots, since one point would not show."""
    axes.plot(
        places,
        shares,
        color=pen.colour,
        linewidth=pen.width,
        dashes=pen.dashes,
        marker="o" if len(places) < 10 else "",
        markersize=3,
    )


def _shade(axes: Axes, start: float, end: float) -> None:
    """Shade the warm-up."""
    axes.axvspan(start, end, color=PALE, alpha=0.6, linewidth=0, zorder=0)


def _draw_drift(axes: Axes, drift: Sequence[DriftMark], kinds: list[str], records: int) -> None:
    """Draw a tick for each alarm, in its kind's lane."""
    step = max(1, records // MOST_MARKS_PER_LANE)
    for lane, kind in enumerate(kinds):
        places = np.unique([mark.record // step * step for mark in drift if mark.kind == kind])
        # One broken line makes far less SVG than a shape for each mark.
        heights = np.tile([lane - 0.32, lane + 0.32, np.nan], len(places))
        colour = VERMILION if kind == "concept" else GREY
        axes.plot(np.repeat(places, 3), heights, color=colour, linewidth=1, solid_capstyle="butt")
    axes.set_yticks(range(len(kinds)), kinds)
    axes.set_ylim(len(kinds) - 0.5, -0.5)
    axes.grid(axis="y")


def _unit_square(figure: Figure, across: str, up: str) -> Axes:
    """Return axes that both run from 0% to 100%."""
    axes = figure.subplots()
    axes.set(xlim=(-0.02, 1.04), ylim=(-0.02, 1.04), xlabel=across, ylabel=up)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    axes.grid()
    return axes


@contextmanager
def _figure(name: str, width: float, height: float) -> Iterator[Figure]:
    """Yield an empty figure in the report's style."""
    # The salt keeps each chart's ids its own; the reset ignores a user's matplotlibrc.
    with style.context(STYLE, after_reset=True), rc_context({"svg.hashsalt": name}):
        yield Figure(figsize=(width, height))


def _svg(figure: Figure) -> Markup:
    """Return a figure as an SVG element that can sit in the page beside others."""
    buffer = io.StringIO()
    no_metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
    figure.savefig(buffer, format="svg", metadata=no_metadata, transparent=True)
    document = buffer.getvalue()
    # Every chart numbers its groups alike, and a page's ids must differ.
    element = re.sub(r'<g id="[^"]*"', "<g", document[document.index("<svg") :])
    element = re.sub("|".join(PROPERTIES), lambda found: themed(found[0]), element)
    return Markup(re.sub(r"\s+", " ", element))
