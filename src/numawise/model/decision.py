"""The results of admission."""

from collections.abc import Iterable

from msgspec import Struct

from numawise.model.idset import EMPTY, IdSet
from numawise.model.resources import describe_amount
from numawise.model.state import NodeState, PodAllocation

TOPOLOGY_AFFINITY_ERROR = "TopologyAffinityError"
SMT_ALIGNMENT_ERROR = "SMTAlignmentError"
UNEXPECTED_ADMISSION_ERROR = "UnexpectedAdmissionError"
EMPTY_POD_SHARED_POOL_ERROR = "EmptyPodSharedPoolError"
POD_LEVEL_NOT_SUPPORTED = "PodLevelResourcesNotSupported"
REFUSALS = (
    *(TOPOLOGY_AFFINITY_ERROR, SMT_ALIGNMENT_ERROR, UNEXPECTED_ADMISSION_ERROR, "OutOf"),
    *(EMPTY_POD_SHARED_POOL_ERROR, POD_LEVEL_NOT_SUPPORTED),
)
"""How the reasons begin that the engine can give."""
UNKNOWN = "Unknown"
_NUMA_NODES_SHOWN = 8

RandomPicks = tuple[tuple[str, IdSet], ...]
"""The resources whose devices the kubelet picks at random, and the NUMA nodes they may be on."""


class Shortfall(Struct, frozen=True):
    """The needed and free amounts of one resource that has a part in a refusal."""

    resource: str
    need: int
    free: int
    """The free amount on the whole node."""
    free_by_numa: tuple[tuple[int, int], ...] = ()
    """The free amount by NUMA node id; empty where only the total matters."""
    allocatable_by_numa: tuple[tuple[int, int], ...] = ()
    """The allocatable amount by NUMA node id, given only for a permanent refusal."""

    def __str__(self) -> str:
        parts = [f"{self.resource}: need {describe_amount(self.resource, self.need)}"]
        if self.allocatable_by_numa:
            parts.append(f"allocatable {self._on_each(self.allocatable_by_numa)}")
        if not self.free_by_numa:
            parts.append(f"free {describe_amount(self.resource, self.free)}")
        elif self.free_by_numa != self.allocatable_by_numa:
            parts.append(f"free {self._on_each(self.free_by_numa)}")
        return ", ".join(parts)

    def _on_each(self, by_numa: tuple[tuple[int, int], ...]) -> str:
        roomiest = sorted(by_numa, key=lambda pair: -pair[1])
        shown = sorted(roomiest[:_NUMA_NODES_SHOWN])
        parts = [f"{describe_amount(self.resource, size)} on NUMA {node}" for node, size in shown]
        if rest := roomiest[_NUMA_NODES_SHOWN:]:
            parts.append(f"at most {describe_amount(self.resource, rest[0][1])} on each other")
        return ", ".join(parts)


class Rejection(Struct, frozen=True):
    """A provider's or a check's refusal, which the engine completes to a `Refused`."""

    reason: str
    cause: str
    """The end of the sentence "container app ..."."""
    shortfalls: tuple[Shortfall, ...] = ()


class Admitted(Struct, frozen=True):
    placement: PodAllocation
    """What each container is started with."""
    state: NodeState
    """The node once the pod's init containers have exited."""
    starting_state: NodeState
    """The node while the pod's init containers still hold their memory."""
    aligned: bool | None
    """Whether what is pinned shares the fewest NUMA nodes possible; None if that is unknown.

    It is False for a pod that is `unpinned`, unless the machine has only one NUMA node.
    """
    certain: bool = True
    """Whether this is the only outcome. The kubelet may pick at random among unlike devices."""
    warnings: tuple[str, ...] = ()
    unpinned: str = ""
    """The cause and the fix, if the pod looks meant for pinning but gets no CPUs of its own."""
    pins_aligned: bool | None = None
    """As `aligned`, but for what is pinned alone. Nodes are ranked by this."""
    random_picks: RandomPicks = ()
    claimed_numa: tuple[tuple[str, IdSet], ...] = ()
    """By container, where the decision takes the pod's DRA devices to be."""


def merged_picks(outcomes: Iterable[Admitted]) -> RandomPicks:
    """Return each resource that is picked at random once, with all of its NUMA nodes."""
    reach: dict[str, IdSet] = {}
    for outcome in outcomes:
        for resource, numa in outcome.random_picks:
            reach[resource] = reach.get(resource, EMPTY) | numa
    return tuple(reach.items())


class Refused(Struct, frozen=True):
    reason: str
    """The kubelet's own reason, such as TopologyAffinityError or OutOfcpu."""
    cause: str
    container: str | None
    """The refused container, or None if the pod is refused as a whole."""
    shortfalls: tuple[Shortfall, ...]
    permanent: bool
    """Whether the answer is "never on this machine", with these settings, or only "not now"."""
    state: NodeState
    """The node after its kubelet has failed the pod, which can leave traces in its accounting."""

    @property
    def message(self) -> str:
        when = "never on this machine" if self.permanent else "not now"
        who = f"container {self.container}" if self.container else "the pod"
        numbers = "; ".join(map(str, self.shortfalls))
        return f"{when}: {who} {self.cause}" + (f" ({numbers})" if numbers else "")


class Unknown(Struct, frozen=True):
    """No prediction: the search ran past its work budget, or the kubelet would not answer."""

    message: str


Decision = Admitted | Refused | Unknown
