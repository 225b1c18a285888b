"""A monitor's reading as Prometheus metrics."""

from collections.abc import Iterator

from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.utils import floatToGoString

from .catalogue import CATALOGUE, PREFIX
from .monitor import Monitor


class Collector:
    """What prometheus_client asks for the metrics at each scrape."""

    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        """Yield every metric of the catalogue from one reading, with the label `model`."""
        reading = self._monitor.read()
        model = reading.config.name
        for metric in CATALOGUE:
            name = PREFIX + metric.name
            label_names = ["model", *metric.labels]
            if metric.type == "histogram":
                histogram = HistogramMetricFamily(name, metric.help, labels=label_names)
                if durations := reading.histograms.get(metric.name):
                    bounds = [*map(floatToGoString, durations.bounds), "+Inf"]
                    buckets = list(zip(bounds, durations.counts.cumsum().tolist(), strict=True))
                    histogram.add_metric([model], buckets, durations.seconds)
                yield histogram
                continue
            make = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
            family = make(name, metric.help, labels=label_names)
            for labels, value in reading.series[metric.name].items():
                family.add_metric([model, *labels], value)
            yield family
