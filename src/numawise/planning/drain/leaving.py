"""Which pods go when nodes are drained or lost, and what comes in their place."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from numawise.cluster.gangs import Gang, Key, gang_key, lost_with, roles_of
from numawise.cluster.view import NodeView, without
from numawise.model.pod import Pod
from numawise.model.resources import NO_RESOURCES
from numawise.placement.constraints import CORDON
from numawise.planning.defrag.steps import recreated
from numawise.planning.drain.stranded import Stranded, without_controller
from numawise.planning.drain.trial import Arrival
from numawise.planning.place import GANG_INCOMPLETE


class Leaving(Struct, frozen=True):
    evicted: tuple[Pod, ...]
    restarted: tuple[Pod, ...]
    """The pods on other nodes whose gang falls below its minimum."""
    arrivals: tuple[Arrival, ...]
    unreplaced: tuple[Stranded, ...]
    """The pods that would not run again, whatever room there is."""


def leaving(pods: Sequence[Pod], gangs: Mapping[Key, Gang], seated: Collection[str]) -> Leaving:
    """`pods` are all that run on the nodes. `seated` has the waiting pods with room on others."""

    def gang_of(pod: Pod) -> Gang | None:
        return gangs.get(key) if (key := gang_key(pod)) else None

    evicted = tuple(pod for pod in pods if not (pod.belongs_to_node or pod.terminating))
    restarted = tuple(pod for pod in lost_with(evicted, gang_of)[len(evicted) :] if pod.controller)
    arrivals: list[Arrival] = []
    unreplaced: list[Stranded] = []
    members: dict[Key, list[Pod]] = {}
    for pod in (*evicted, *restarted):
        gang = gang_of(pod)
        if not pod.controller:
            unreplaced.append(without_controller(pod))
        elif gang and not gang.minimum:
            message = f"gang {gang.name} may have to restart whole, but {gang.fault}"
            unreplaced.append(Stranded(pod, GANG_INCOMPLETE, message, unknown=True))
        elif gang and gang.fault:
            message = f"gang {gang.name} is incomplete, so a replacement waits: {gang.fault}"
            unreplaced.append(Stranded(pod, GANG_INCOMPLETE, message, unknown=True))
        elif gang:
            members.setdefault(gang.key, []).append(pod)
        else:
            arrivals.append((recreated(pod),))
    for key, own in members.items():
        arrivals += _gang_arrivals(gangs[key], own, seated)
    return Leaving(evicted, restarted, tuple(arrivals), tuple(unreplaced))


def _gang_arrivals(gang: Gang, gone: list[Pod], seated: Collection[str]) -> list[Arrival]:
    """What the minimum lacks comes at once, and any further member by itself."""
    together, spares = gang.needed_without(gone).split(map(recreated, gone))
    # A gang that is below its minimum already also needs members that wait.
    lacking = gang.needed.less(roles_of(pod for pod in gang.waiting if pod.key in seated))
    together += lacking.split(pod for pod in gang.waiting if pod.key not in seated)[0]
    singly: list[Arrival] = [(pod,) for pod in spares]
    return [tuple(together), *singly] if together else singly


def closed(view: NodeView, gone: Collection[Pod]) -> NodeView:
    """Return the node cordoned and without these pods. It is still a domain for topology spread.

    It offers nothing, so that not even a pod that tolerates the cordon is placed there.
    """
    node = view.node
    taints = node.taints if CORDON in node.taints else (*node.taints, CORDON)
    node = replace(node, cordoned=True, taints=taints, allocatable=NO_RESOURCES)
    return replace(without(view, gone), node=node, dra=None, headroom=None)
