"""The agent's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from numawise.model.state import NodeState


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"numawise_agent_{name}", text, labels, registry=registry)

        def counter(name: str, text: str) -> Counter:
            return Counter(f"numawise_agent_{name}", text, ["kind"], registry=registry)

        self.current = gauge("report_current", "1 while the published report can be trusted.")
        self.foreign = gauge("foreign_report", "1 if another writer has the object.", "kind")
        self.writes = counter("writes", "Objects written, by kind.")
        self.failures = counter("write_failures", "Failed attempts to write, by kind.")
        self._holders = gauge("holders", "Pods that hold CPUs, pinned memory or devices.")
        self._free_cpus = gauge("free_cpus", "CPUs neither reserved nor exclusive.", "numa")

    def show(self, state: NodeState) -> None:
        self._holders.set(len(state.pods))
        for node in state.setup.machine.numa_nodes:
            self._free_cpus.labels(node.id).set(len(node.cpus & state.free_cpus))
