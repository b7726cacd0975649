"""Nodes and pods, as a scheduler sees them."""

from enum import StrEnum
from typing import TypeVar

from msgspec import Struct

from numawise.model.headroom import Headroom
from numawise.model.idset import EMPTY, IdSet
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES, Resources
from numawise.model.selector import Requirement
from numawise.model.state import NodeState

T = TypeVar("T")

MANAGED_BY = {"app.kubernetes.io/managed-by": "numawise"}
"""The label on what our agent writes."""
# A label or taint that has a meaning must outlast renaming: see formats/snapshot/objects.py.
HOSTNAME = "kubernetes.io/hostname"
OPERATING_SYSTEM, WINDOWS = "kubernetes.io/os", "windows"
JOB_UID = "batch.kubernetes.io/controller-uid"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
POOL_LABELS = (
    "numawise.io/pool",
    "karpenter.sh/nodepool",
    "cloud.google.com/gke-nodepool",
    "eks.amazonaws.com/nodegroup",
    "kubernetes.azure.com/agentpool",
    INSTANCE_TYPE,
)
"""A node belongs to the pool that the first of these labels names."""
CLOSING_TAINTS = {
    "node.kubernetes.io/unreachable": "unreachable",
    "node.kubernetes.io/not-ready": "not ready",
    "node.kubernetes.io/out-of-service": "out of service",
    "node.kubernetes.io/unschedulable": "cordoned",
    "node.kubernetes.io/disk-pressure": "disk pressure",
    "node.kubernetes.io/pid-pressure": "PID pressure",
    "node.kubernetes.io/network-unavailable": "no network",
}
"""Kubernetes' taints for a node that ordinary pods stay off. Others may just dedicate a pool."""
AILING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node.cilium.io/agent-not-ready",
    "karpenter.sh/",
    "ToBeDeletedByClusterAutoscaler",
)
"""How the keys of taints begin that mark a node as broken, not ready yet or about to go."""


class ReportKind(StrEnum):
    """The kinds of node report, the most exact first."""

    NODE_TOPOLOGY = "NodeTopology"
    NUMATOPOLOGY = "Numatopology"
    CUSTOM_NODE_RESOURCE = "CustomNodeResource"
    NODE_RESOURCE_TOPOLOGY = "NodeResourceTopology"


class Fingerprint(Struct, frozen=True):
    """A digest of the names of the pods that a report reflects."""

    digest: str
    exclusive_only: bool = False
    """Whether the digest covers only pods with exclusive resources."""


class Doubt(Struct, frozen=True):
    """CPUs or devices that may be taken, although a report shows them as free."""

    reason: str
    resource: str
    count: int
    numa: IdSet = EMPTY
    """The NUMA nodes that they are on; empty if that makes no difference."""
    cpus: IdSet = EMPTY
    """The CPUs in question, if it is known which."""
    owner: str = ""
    """The key of the pod that may hold them, if any."""


class Report(Struct, frozen=True):
    """What one node report says is held, before bound pods are reconciled with it."""

    kind: ReportKind
    node_name: str
    state: NodeState
    """The reported state. Allocations have no `requests`; allocatable is the sum over zones."""
    fingerprint: Fingerprint | None = None
    holders: tuple[tuple[str, str], ...] = ()
    """The key and `namespace/name` of each pod that the report names."""
    version: str = ""
    """The object's resourceVersion, where it comes from a watch."""
    headroom: Headroom | None = None
    has_cpu_ids: bool = False
    """Whether another project's report gives the machine's real CPU ids."""
    omits: frozenset[str] = frozenset()
    """The resources that a pod may hold without the report ever showing it."""
    doubts: tuple[Doubt, ...] = ()
    assumed: tuple[str, ...] = ()
    """What is taken to be so because the report does not say. Each follows "assumed: "."""
    lacks: str = ""
    """What the report leaves out that no answer can do without."""
    approximation: str = ""
    """Why a report of our own kind is not exact, if no agent wrote it."""
    slots_changing: bool = False
    """Whether our agent is about to change its GPU slots, or the kubelet has yet to follow."""

    @property
    def is_exact(self) -> bool:
        return self.kind is ReportKind.NODE_TOPOLOGY

    @property
    def has_zones(self) -> bool:
        """Whether the report has NUMA zones. One with only headroom has an empty state."""
        return bool(self.state.setup.machine.numa_nodes)


class Taint(Struct, frozen=True):
    key: str
    effect: str
    value: str = ""


class Node(Struct, frozen=True, kw_only=True):
    name: str
    allocatable: Resources
    labels: tuple[tuple[str, str], ...] = ()
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    ready: bool | None = True
    """The Ready condition; None if the kubelet is unreachable. Pods are kept off by taints."""
    kubelet_version: str = ""
    uid: str = ""
    capacity: Resources = NO_RESOURCES
    silenced: frozenset[str] = frozenset()
    """The audit rules that an annotation switches off for the node."""


class DisruptionBudget(Struct, frozen=True):
    name: str
    namespace: str
    selector: tuple[Requirement, ...] | None
    """The label selector. None selects no pod, and an empty one all pods of the namespace."""
    allowed: int
    spare: int = 0
    """How many disruptions it would allow if all its pods were ready."""
    has_status: bool = True

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"


class Cluster(Struct, frozen=True):
    """A snapshot of a cluster's objects, in input order."""

    nodes: tuple[Node, ...] = ()
    pods: tuple[Pod, ...] = ()
    reports: tuple[Report, ...] = ()
    warnings: tuple[str, ...] = ()
    others: tuple[object, ...] = ()
    """The decoded objects of all other kinds, such as disruption budgets."""

    def all(self, wanted: type[T]) -> list[T]:
        return [one for one in self.others if isinstance(one, wanted)]
