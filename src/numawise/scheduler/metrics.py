"""The scheduler's Prometheus metrics."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from numawise.service.unknown_nodes import UnknownNodes

_BUCKETS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *results: str) -> Counter:
            made = Counter(name, meaning, ["result"][: len(results)], "numawise", registry=registry)
            for result in results:
                made.labels(result)
            return made

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, namespace="numawise", registry=registry)

        self.predictions = counter(
            "predictions", "Bindings checked against the node.", "match", "mismatch", "refused"
        )
        self.bindings = counter("bindings", "Bind calls.", "bound", "declined", "failed")
        self.preemptions = counter("preemptions", "Pods for which others were evicted.")
        self.evictions = counter("preemption_victims", "Pods evicted to make room.")
        self.claims = counter("claims", "DRA claims that were written.", "allocated", "cleared")
        self.rivals = counter(
            "dra_rival_bindings", "DRA pods bound beside those of another scheduler."
        )
        self.gangs = counter(
            "gang_attempts", "Gangs for which room was found.", "bound", "released"
        )
        self.gangs_waiting = gauge("gangs_waiting", "Gangs whose minimum is not bound.")
        self.preventable = counter(
            "shadow_preventable", "Bindings by others that the kubelet is predicted to fail."
        )
        self.shadow_outcomes = counter(
            "shadow_outcomes", "Warnings against the kubelet.", "confirmed", "refuted", "missed"
        )
        self.failures = counter("admission_failures", "Pods that a kubelet failed at admission.")
        self.waiting = gauge("pods_waiting_on_numa", "Pods that fit by totals but not by NUMA.")
        self.reservations = gauge("holds", "Pods for which room is kept until they are bound.")
        self.placeholders = gauge("placeholders", "Pods that ask an autoscaler for a node.")
        self.placeholder_changes = counter(
            "placeholder_changes",
            "Placeholders created, and deleted for each reason.",
            *("created", "node_added", "bound", "not_needed", "failed"),
        )
        self.reviews = counter(
            "opt_in_reviews", "New pods that the webhook was shown.", "taken", "left", "malformed"
        )
        self.slot_reviews = counter(
            "gpu_slot_reviews",
            "New pods that the webhook for GPU slots was shown.",
            *("added", "left", "failed", "malformed"),
        )
        self.unknown_nodes = UnknownNodes()
        registry.register(self.unknown_nodes)
        self.leading = gauge("leader", "1 while this replica may bind.")
        self.seconds = Histogram(
            "extender_seconds",
            "Time to answer kube-scheduler.",
            ["verb"],
            "numawise",
            buckets=_BUCKETS,
            registry=registry,
        )
