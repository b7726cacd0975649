"""The gauges of unknown nodes, which the scheduler and the monitor both export."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from numawise.cluster.unknown import Cause


class UnknownNodes(Collector):
    def __init__(self) -> None:
        self.read: Callable[[], Iterable[tuple[Cause, bool]]] = tuple
        """Gives each unknown node's cause, and whether it is silenced. Every scrape calls it."""

    def collect(self) -> Iterator[GaugeMetricFamily]:
        counts = Counter(self.read())
        meaning = "Nodes for which there is no answer"
        yield GaugeMetricFamily("numawise_unknown_nodes", f"{meaning}.", counts.total())
        by_cause = GaugeMetricFamily(
            "numawise_unknown_nodes_by_cause", f"{meaning}, by cause.", labels=["cause", "silenced"]
        )
        for cause in Cause:
            for silenced in (False, True):
                by_cause.add_metric([cause, str(silenced).lower()], counts[cause, silenced])
        yield by_cause
