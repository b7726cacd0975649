"""The extra metrics of manage mode."""

from prometheus_client import Histogram

from numawise.agent.metrics import Metrics

_BUCKETS = 0.001, 0.002, 0.005, 0.01, 0.05, 0.2, 0.5, 1, 2


class ManageMetrics(Metrics):
    def __init__(self) -> None:
        super().__init__()
        gauge, counter = self._gauge, self._counter
        self.connected = gauge("runtime_connected", "1 while the runtime asks the agent.")
        self.refused = gauge("refused_pods", "Pods that cannot be placed or resized at present.")
        self.unsaved = gauge("checkpoint_failing", "1 while the checkpoint cannot be written.")
        self.denials = counter("denials", "Creations, starts and resizes that the agent failed.")
        self.drift = counter("drift_repairs", "Cgroups that were right, changed, and were mended.")
        self.cgroup_failures = counter("cgroup_failures", "Failed attempts to set a cgroup.")
        self.seconds = Histogram(
            "numawise_agent_request_seconds",
            "Time to answer the runtime.",
            ["call"],
            registry=self.registry,
            buckets=_BUCKETS,
        )
