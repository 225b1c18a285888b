"""A replay's results as one HTML file, with no script and no outside asset."""

import math
from collections.abc import Iterator

import regex
from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from stream_nb.offline.backtest import thresholds
from stream_nb.offline.backtest.results import Results
from stream_nb.offline.report import charts, goal, tables
from stream_nb.scoring.names import NO_PREDICTION, OTHER_CLASSES, count_of, short_names, shorten

# Letters that are written from right to left, with the marks, digits and spaces that follow them.
_RIGHT_TO_LEFT = regex.compile(
    r"([\p{bc=R}\p{bc=AL}](?:[ _-]*[\p{bc=R}\p{bc=AL}\p{bc=AN}\p{bc=NSM}\p{bc=BN}])*)"
)


def render_report(results: Results) -> str:
    """Return the report's HTML. Users' text in it is escaped."""
    environment = Environment(
        loader=ChoiceLoader(
            [PackageLoader("stream_nb.offline.report"), PackageLoader("stream_nb", "")]
        ),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        thousands="{:,.0f}".format,
        percent=_percent,
        decimal=_decimal,
        number=_format,
        rate=_rate,
        isolated=_isolated,
        shorten=shorten,
        count_of=count_of,
        short=short_names(_names(results)).__getitem__,
    )
    environment.globals.update(
        charts=charts,
        goal=goal,
        tables=tables,
        thresholds=thresholds,
        OTHER_CLASSES=OTHER_CLASSES,
        NO_PREDICTION=NO_PREDICTION,
    )
    lines = charts.assign_lines(
        results.model, results.majority, results.no_change, results.challengers
    )
    return environment.get_template("report.html").render(
        results=results,
        conditions=results.conditions,
        metrics=results.leading(results.model),
        lines=lines,
    )


def _names(results: Results) -> Iterator[str]:
    """Yield every name that the page may shorten, so that their short forms stay apart."""
    yield from results.model.metrics.classes
    contenders = results.model, results.majority, results.no_change, *results.challengers
    yield from (contender.name for contender in contenders)
    yield from (mark.feature for mark in results.drift if mark.feature)
    yield from results.derived_features
    if sought := results.judgement.verdict.sought:
        yield sought
    for field, segments in results.judgement.segments.items():
        yield field
        yield from segments
    for term in results.telling_features:
        yield from term.split(" & ", 1)
    for name, values in results.telling_values.items():
        yield name
        for value in values:
            yield from (value["feature"], value["value"])


def _isolated(text: str) -> Markup:
    """Escape text, and isolate its right-to-left words, which would reorder what is around them."""
    pieces = _RIGHT_TO_LEFT.split(text)  # the odd ones are the matches
    return Markup().join(
        Markup("<bdi>{}</bdi>").format(piece) if at % 2 else piece
        for at, piece in enumerate(pieces)
    )


def _rate(value: float) -> str:
    """Write a number a day: whole if it is large, and else to two significant digits."""
    return format(value, ",.0f" if value >= 10 else ".2g")


def _percent(share: float | None) -> str:
    return _format(share, ".1%")


def _decimal(value: float | None) -> str:
    return _format(value, "z.3f")


def _format(value: float | None, spec: str) -> str:
    """Write a number, or a dash where there is none."""
    return "\N{EN DASH}" if value is None or math.isnan(value) else format(value, spec)
