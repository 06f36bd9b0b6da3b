"""The ledger's figures for API traffic, in Prometheus's format."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from warmline.sdk.metrics import FIGURES
from warmline.store.api_traffic import api_totals
from warmline.store.database import reading


class _Figures(Collector):
    def __init__(self, held_bytes: int) -> None:
        self._held_bytes = held_bytes

    def collect(self) -> Iterator[Metric]:
        with reading() as db:
            totals = api_totals(db)
        for figure in FIGURES:
            kind = CounterMetricFamily if figure.label else GaugeMetricFamily
            names = [figure.label] if figure.label else []
            family = kind(f"warmline_{figure.name}", figure.about, labels=names)
            for labels, value in figure.values(totals):
                family.add_metric(list(labels.values()), value)
            yield family
        about = "Requests that this proxy keeps in memory."
        yield GaugeMetricFamily("warmline_held_bytes", about, self._held_bytes)


def render_metrics(held_bytes: int) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Figures(held_bytes))
    return generate_latest(registry)
