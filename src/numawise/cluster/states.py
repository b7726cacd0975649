"""The states that one kubelet may be in, where more than one is possible."""

from collections.abc import Hashable, Iterable

from numawise.model.kubelet import TopologyPolicy
from numawise.model.state import NodeState

MAX_STATES = 32
_LENIENT = (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT)


def state_key(state: NodeState) -> Hashable:
    """Return all that a new pod's verdict depends on: what is taken, but not by whom."""
    return state.setup, state.requested, state.taken_cpus, state.taken_devices, state.memory


def possible_states(states: Iterable[NodeState]) -> tuple[NodeState, ...]:
    """Return the states that differ in what is taken, or none (unknown) if they are too many.

    A kubelet that never refuses for alignment admits alike in all of them, so a sample serves.
    """
    found = tuple(states)
    if len(found) < 2:
        return found
    distinct: dict[Hashable, NodeState] = {}
    for state in found:
        distinct.setdefault(state_key(state), state)
    lenient = found[0].setup.config.topology_policy in _LENIENT and not found[0].memory
    if len(distinct) > MAX_STATES and not lenient:
        return ()
    return tuple(distinct.values())[:MAX_STATES]
