"""The agent's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from numawise.model.headroom import Headroom
from numawise.model.idset import IdSet
from numawise.model.state import NodeState


class _Registered:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.registry = registry

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(f"numawise_agent_{name}", text, labels, registry=self.registry)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(f"numawise_agent_{name}", text, labels, registry=self.registry)


class Metrics(_Registered):
    def __init__(self) -> None:
        super().__init__(CollectorRegistry())
        ProcessCollector(registry=self.registry)
        gauge, counter = self._gauge, self._counter
        self.current = gauge("report_current", "1 while the published report can be trusted.")
        self.foreign = gauge("foreign_report", "1 if another writer has the object.", "kind")
        self.writes = counter("writes", "Objects written, by kind.", "kind")
        self.failures = counter("write_failures", "Failed attempts to write, by kind.", "kind")
        self._holders = gauge("holders", "Pods that hold CPUs, pinned memory or devices.")
        self._free_cpus = gauge("free_cpus", "CPUs neither reserved nor exclusive.", "numa")

    def show(self, state: NodeState) -> None:
        self._holders.set(len(state.pods))
        for node in state.setup.machine.numa_nodes:
            self._free_cpus.labels(node.id).set(len(node.cpus & state.free_cpus))


class ReclaimMetrics(_Registered):
    def __init__(self, registry: CollectorRegistry, *, dry_run: bool = False) -> None:
        super().__init__(registry)
        gauge, counter = self._gauge, self._counter
        self._dry_run = dry_run
        # Under a name of its own, so that no sum over a fleet takes it for a real offer.
        self._offer = (
            gauge("would_offer", "What a dry run would offer.", "resource", "numa")
            if dry_run
            else gauge("headroom", "Millicores or bytes on offer.", "resource", "numa")
        )
        self._stale = gauge("headroom_stale", "1 while usage cannot be measured.")
        self._lent = gauge("batch_cpus", "CPUs that the shared pool has lent to reclaimed pods.")
        self.evictions = counter(
            "evictions", "Reclaimed pods picked for eviction.", "reason", "result"
        )

    def show(self, headroom: Headroom, lent: IdSet) -> None:
        self._stale.set(headroom.stale)
        self._lent.set(0 if self._dry_run else len(lent))
        for node, offer in headroom.by_numa:
            for resource, amount in offer.items():
                self._offer.labels(resource.partition("/")[2], node).set(amount)
