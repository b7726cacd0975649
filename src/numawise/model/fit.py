"""The verdict on one pod for one node."""

from msgspec import Struct

from numawise.model.decision import UNKNOWN, Decision, RandomPicks, Shortfall
from numawise.model.dra import Claimed
from numawise.model.idset import EMPTY, IdSet

UNKNOWN_TOPOLOGY = "UnknownTopology"


class Fit(Struct, frozen=True, kw_only=True):
    fits: bool
    reason: str | None = None
    """The kubelet's reason for a refusal, or Katalyst's for headroom; None if the pod fits."""
    message: str
    aligned: bool | None = None
    """Whether the pod would be aligned; None if that is unknown, or the pod does not fit."""
    numa: IdSet = EMPTY
    """The NUMA nodes that the pod would use; the widest outcome if there are several."""
    permanent: bool = False
    """Whether the refusal would remain even if other pods left."""
    certain: bool = True
    """Whether a refusal is the only thing that the kubelet may do."""
    approximate: bool = False
    shortfalls: tuple[Shortfall, ...] = ()
    decision: Decision | None = None
    """The admission engine's decision, if it was asked."""
    landings: tuple[IdSet, ...] = ()
    """The sets of NUMA nodes that the pod may land on, the likeliest first. Empty if too many."""
    outcomes: tuple[Decision, ...] = ()
    """The engine's outcomes in the node's first state, if the pod fits."""
    pins_aligned: bool | None = None
    """As `aligned`, but for what is pinned alone. Nodes are ranked by this."""
    unpinned: str = ""
    """The cause and the fix, if the pod looks meant for pinning but gets no CPUs of its own."""
    random_picks: RandomPicks = ()
    claims: tuple[Claimed, ...] = ()
    """The DRA devices that the pod has or would get."""

    @property
    def is_unknown(self) -> bool:
        """Whether the pod is kept off only because nobody can tell what the kubelet would do."""
        return self.reason in (UNKNOWN, UNKNOWN_TOPOLOGY)
