"""The throughput table as a picture."""

from statistics import median

from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

_OURS, _PEER, _CEILING, _INK, _NOTE = "#2563a8", "#8d99a6", "#d9dee3", "#1f2933", "#5f6b78"


def draw(path, rates, accuracies, method):
    """`rates` holds each contender's rounds, in the order of the bars."""
    figure = Figure(figsize=(9, 5.6), dpi=100)
    axes = figure.add_axes((0.41, 0.11, 0.56, 0.79))
    beside = {"transform": axes.get_yaxis_transform(), "ha": "right"}
    for row, (contender, values) in enumerate(rates.items()):
        ours, accuracy = contender.name == "stream-nb", accuracies.get(contender)
        font = {"color": _INK, "size": 9.5, "weight": "bold" if ours else "normal"}
        middle = median(values)
        axes.barh(row, middle, 0.62, color=_OURS if ours else _PEER if accuracy else _CEILING)
        axes.plot([min(values), max(values)], [row, row], color=_INK, linewidth=1)
        axes.annotate(
            f"{middle:,.0f}",
            (max(values), row),
            (5, 0),
            textcoords="offset points",
            va="center",
            **font,
        )
        note = f"{accuracy} right, {contender.guarantee}" if accuracy else contender.guarantee
        axes.text(-0.02, row, str(contender), va="bottom", **font, **beside)
        axes.text(-0.02, row + 0.06, note, va="top", color=_NOTE, size=8.5, **beside)
    axes.set(xlim=(0, 1.17 * max(map(max, rates.values()))), ylim=(len(rates) - 0.4, -0.6))
    axes.set_yticks([])
    axes.locator_params(axis="x", nbins=5)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.tick_params(colors=_NOTE, labelsize=8.5, length=0)
    axes.set_axisbelow(True)
    axes.grid(axis="x", color="#eceff2")
    axes.spines[:].set_visible(False)
    title = "Labelled records a second through one worker, from Kafka to Kafka"
    figure.text(0.02, 0.94, title, color=_INK, size=12, weight="bold")
    figure.text(0.02, 0.02, method, color=_NOTE, size=8.5)
    figure.savefig(path)
