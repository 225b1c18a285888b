"""A replay's results as one HTML file, with no script and no outside asset."""

import math
from collections.abc import Iterator

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from stream_nb.offline.backtest import thresholds
from stream_nb.offline.backtest.results import Results
from stream_nb.offline.report import charts, tables
from stream_nb.scoring.names import OTHER_CLASSES, count_of, short_names, shorten


def render_report(results: Results) -> str:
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
        shorten=shorten,
        count_of=count_of,
        short=short_names(_names(results)).__getitem__,
    )
    environment.globals.update(
        charts=charts, tables=tables, thresholds=thresholds, OTHER_CLASSES=OTHER_CLASSES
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
    """All that the page may shorten, and must keep apart."""
    yield from results.model.metrics.classes
    contenders = results.model, results.majority, results.no_change, *results.challengers
    yield from (contender.name for contender in contenders)
    yield from (mark.feature for mark in results.drift if mark.feature)
    for term in results.telling_features:
        yield from term.split(" & ", 1)
    for name, values in results.telling_values.items():
        yield name
        for value in values:
            yield from (value["feature"], value["value"])


def _percent(share: float | None) -> str:
    return _format(share, ".1%")


def _decimal(value: float | None) -> str:
    return _format(value, "z.3f")


def _format(value: float | None, spec: str) -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else format(value, spec)
