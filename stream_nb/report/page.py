"""A replay's results as one HTML file, with no script and no outside asset."""

import math

from jinja2 import Environment, PackageLoader, StrictUndefined

from stream_nb.evaluation.results import OTHER_CLASSES, Results
from stream_nb.report import charts, tables


def render_report(results: Results) -> str:
    environment = Environment(
        loader=PackageLoader("stream_nb.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        thousands="{:,.0f}".format, percent=_percent, decimal=_decimal, shorten=_shorten
    )
    environment.globals.update(charts=charts, tables=tables, OTHER_CLASSES=OTHER_CLASSES)
    lines = charts.assign_lines(
        results.model, results.majority, results.no_change, results.challengers
    )
    return environment.get_template("report.html").render(
        results=results, metrics=results.leading(results.model), lines=lines
    )


def _percent(share: float | None) -> str:
    return _format(share, ".1%")


def _decimal(value: float | None) -> str:
    return _format(value, "z.3f")


def _format(value: float | None, spec: str) -> str:
    return "\N{EN DASH}" if value is None or math.isnan(value) else format(value, spec)


def _shorten(text: str, limit: int) -> str:
    """Cuts the middle, because long names often differ only at one end."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}…{text[-(limit // 2 - 1) :]}"
