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
    def __init__(self, monitor: Monitor) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        reading = self._monitor.read()
        for metric in CATALOGUE:
            name, label_names = PREFIX + metric.name, ["model", *metric.labels]
            if metric.type == "histogram":
                histogram = HistogramMetricFamily(name, metric.help, labels=label_names)
                if durations := reading.histograms.get(metric.name):
                    bounds = [*map(floatToGoString, durations.bounds), "+Inf"]
                    buckets = list(zip(bounds, durations.counts.cumsum().tolist(), strict=True))
                    histogram.add_metric([reading.model_name], buckets, durations.seconds)
                yield histogram
                continue
            make = CounterMetricFamily if metric.type == "counter" else GaugeMetricFamily
            family = make(name, metric.help, labels=label_names)
            for labels, value in reading.series[metric.name].items():
                family.add_metric([reading.model_name, *labels], value)
            yield family
