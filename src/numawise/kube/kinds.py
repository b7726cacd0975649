"""The kinds of object that numawise reads or writes, and where the API server keeps them."""

from urllib.parse import quote

from msgspec import Struct

AGENT_NAMESPACE = "numawise"
"""The default namespace of the agents' Leases, each named after its node."""
SCHEDULER_NAME = "numawise"
"""What pods give as `schedulerName`, and the name of that kube-scheduler's Lease."""
ELECTION_NAMESPACE = "kube-system"


class Kind(Struct, frozen=True):
    group: str
    version: str
    plural: str
    kind: str

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def path(self, namespace: str = "", name: str = "", subresource: str = "") -> str:
        parts = ["/apis" if self.group else "/api", self.api_version]
        if namespace:
            parts += "namespaces", quote(namespace, safe="")
        parts += self.plural, quote(name, safe=""), subresource
        return "/".join(filter(None, parts))

    def reference(self, namespace: str, name: str, uid: str) -> dict[str, str]:
        """How an Event names one of its objects."""
        where = {"namespace": namespace} if namespace else {}
        return {
            "apiVersion": self.api_version,
            "kind": self.kind,
            **where,
            "name": name,
            "uid": uid,
        }


PODS = Kind("", "v1", "pods", "Pod")
NODES = Kind("", "v1", "nodes", "Node")
EVENTS = Kind("", "v1", "events", "Event")
LEASES = Kind("coordination.k8s.io", "v1", "leases", "Lease")
DISRUPTION_BUDGETS = Kind("policy", "v1", "poddisruptionbudgets", "PodDisruptionBudget")
PRIORITY_CLASSES = Kind("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass")
NODE_TOPOLOGIES = Kind("numawise.io", "v1alpha1", "nodetopologies", "NodeTopology")
NODE_RESOURCE_TOPOLOGIES = Kind(
    "topology.node.k8s.io", "v1alpha2", "noderesourcetopologies", "NodeResourceTopology"
)
CUSTOM_NODE_RESOURCES = Kind(
    "node.katalyst.kubewharf.io", "v1alpha1", "customnoderesources", "CustomNodeResource"
)
NUMATOPOLOGIES = Kind("nodeinfo.volcano.sh", "v1alpha1", "numatopologies", "Numatopology")
REPORT_KINDS = (NODE_TOPOLOGIES, NUMATOPOLOGIES, CUSTOM_NODE_RESOURCES, NODE_RESOURCE_TOPOLOGIES)
