"""A cache of the admission engine's decisions.

One pod is tried on one state when it is filtered, reserved, bound and replayed, and a cluster has
many equal pods and nodes. A verdict mostly depends on what is taken, but not by whom.
"""

from functools import lru_cache

from msgspec.structs import replace

from numawise.admission import engine
from numawise.admission.kubelet.totals import out_of
from numawise.admission.managed.placing import heeds_holders
from numawise.model.decision import Admitted, Decision, Refused
from numawise.model.pod import Pod
from numawise.model.shape import PodShape
from numawise.model.state import NodeState


def outcomes(state: NodeState, pod: Pod) -> tuple[Decision, ...]:
    """Return `engine.outcomes`, from the cache where possible."""
    key = pod.key
    # Our agent may look at the other pods, and a kubelet at what the pod itself holds.
    if state.allocation(key) or (state.setup.managed and heeds_holders(state, pod)):
        return engine.outcomes(state, pod)
    taken = state.without_holders()
    if out_of(state.setup, state.requested, pod.shape):  # only then do the others' requests matter
        taken = replace(taken, requested=state.requested)
    return tuple([_named(decision, state, key) for decision in _by_shape(taken, pod.shape)])


@lru_cache(maxsize=2048)
def _by_shape(state: NodeState, shape: PodShape) -> tuple[Decision, ...]:
    return engine.outcomes(state, Pod(name="", shape=shape))


def _named(decision: Decision, before: NodeState, key: str) -> Decision:
    if isinstance(decision, Refused):
        return replace(
            decision, state=replace(decision.state, pods=before.pods, requested=before.requested)
        )
    if not isinstance(decision, Admitted):
        return decision
    state = starting = _with_pods(decision.state, before, key)
    if decision.starting_state is not decision.state:
        starting = _with_pods(decision.starting_state, before, key)
    placement = replace(decision.placement, key=key)
    return replace(decision, placement=placement, state=state, starting_state=starting)


def _with_pods(after: NodeState, before: NodeState, key: str) -> NodeState:
    own = replace(after.pods[0], key=key)
    return replace(after, pods=(*before.pods, own), requested=before.requested + own.requests)
