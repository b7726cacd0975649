"""A pod: its identity, its requests and its scheduling constraints."""

from msgspec import Struct

from numawise.model.decision import REFUSALS
from numawise.model.dra import Need, PodClaim
from numawise.model.gang import Affiliation
from numawise.model.kubelet import TopologyPolicy
from numawise.model.peers import PeerRules, Peers
from numawise.model.prediction import Prediction
from numawise.model.selector import SelectorTerm
from numawise.model.shape import PodShape
from numawise.model.volumes import Volume

DEFAULT_SCHEDULER = "default-scheduler"
GATES = "schedulingGates"
"""What `Constraints.unevaluated` has while no scheduler may look at the pod."""
ALIGNMENT = "numawise.io/alignment"
"""The annotation with which a pod asks to wait until it would land aligned."""


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""


class Constraints(Struct, frozen=True, kw_only=True, cache_hash=True):
    """What limits the choice of node, besides resources."""

    node_selector: tuple[tuple[str, str], ...] = ()
    node_affinity: tuple[SelectorTerm, ...] | None = None
    """The required terms, of which one must match; None if there is no such rule."""
    tolerations: tuple[Toleration, ...] = ()
    topology_policy: TopologyPolicy | None = None
    """The policy that Volcano's annotation demands of the node."""
    requires_alignment: bool = False
    """Whether the pod may go only where it is sure to land aligned."""
    unevaluated: tuple[str, ...] = ()
    """Constraints that only kube-scheduler evaluates, by field name, such as `podAntiAffinity`."""
    claims: tuple[Need, ...] = ()
    """The pod's DRA claims, once they have been looked up."""
    peers: Peers | None = None
    """None until it has been looked up, and if no rule concerns the pod."""
    volumes: tuple[Volume, ...] = ()
    """The bound volumes that only some nodes can reach, once they have been looked up."""
    unusable_claim: str = ""
    """Why one of a waiting pod's volume claims keeps it off every node."""
    invalid: str = ""
    """Why a live pod's constraints are invalid. It then fits nowhere, but counts if bound."""

    @property
    def has_preferences(self) -> bool:
        return any(name.startswith(("preferred", "topologySpread")) for name in self.unevaluated)

    @property
    def has_unevaluated_rules(self) -> bool:
        """Whether kube-scheduler may bar a node that numawise would allow."""
        return any(not name.startswith(("preferred", "runtimeClass")) for name in self.unevaluated)


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    name: str
    shape: PodShape
    namespace: str = "default"
    uid: str = ""
    constraints: Constraints = Constraints()
    priority: int = 0
    node_name: str = ""
    finished: bool = False
    """Whether the pod has Succeeded or Failed, and so holds nothing."""
    terminating: bool = False
    initializing: bool = False
    """Whether the pod has init containers that have yet to exit."""
    created: str = ""
    """The creation time as RFC 3339 in UTC, so that it sorts; empty if unknown."""
    labels: tuple[tuple[str, str], ...] = ()
    controller: str = ""
    """The kind of the pod's controller."""
    controller_uid: str = ""
    mirror: bool = False
    """Whether this is the mirror of a static pod, which cannot be evicted."""
    opted_out: bool = False
    """Whether an annotation asks that the pod not be moved."""
    scheduler_name: str = ""
    may_preempt: bool = True
    nominated_node: str = ""
    prediction: Prediction | None = None
    failure: str = ""
    """The kubelet's reason, if it failed the pod."""
    networks: tuple[str, ...] = ()
    """The Multus networks of a pod not yet created, whose VFs a webhook may add to its requests."""
    volume_fault: str = ""
    """What kube-scheduler says of a volume claim that keeps the pod off every node."""
    failure_message: str = ""
    started: str = ""
    """When the kubelet admitted or refused the pod, written as `created` is."""
    ended: str = ""
    """When the last container of a finished pod exited."""
    succeeded: bool = False
    gang: Affiliation | None = None
    claims: tuple[PodClaim, ...] = ()
    peer_rules: PeerRules | None = None
    """As they are written. The live scheduler leaves them to kube-scheduler."""
    volume_claims: tuple[str, ...] = ()
    """The names of its PersistentVolumeClaims. An empty one is unknown."""
    ephemeral_volumes: int = 0
    declines_slots: bool = False
    """Whether an annotation, or the name of a third scheduler, keeps GPU slots off the pod."""

    @property
    def is_over(self) -> bool:
        return self.finished or self.terminating

    @property
    def is_waiting(self) -> bool:
        return not (self.node_name or self.is_over)

    @property
    def likeness(self) -> tuple[PodShape, Constraints]:
        """What is equal for pods that fit the same places."""
        return self.shape, self.constraints

    @property
    def was_refused(self) -> bool:
        """Whether a kubelet failed it at admission, and not by eviction, say."""
        return self.failure.startswith(REFUSALS)

    @property
    def unreadable(self) -> bool:
        """Whether this is a live pod with unreadable requests. `constraints.invalid` says why."""
        return bool(self.constraints.invalid) and not self.shape.containers

    @property
    def belongs_to_node(self) -> bool:
        """Whether this is a static pod or a DaemonSet's, which comes back if it is deleted."""
        return self.mirror or self.controller in ("Node", "DaemonSet")

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def key(self) -> str:
        """The key of the pod's allocation: its UID, or its full name if a file gives no UID."""
        return self.uid or self.full_name
