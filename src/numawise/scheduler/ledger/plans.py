"""What a plan of `defrag --apply` holds: its further steps on each node, and whose turn it is."""

from collections.abc import Hashable, Mapping, Sequence

from msgspec import Struct

from numawise.cluster.gangs import Key, gang_key
from numawise.cluster.view import NodeView
from numawise.model.plan import DefragPlan
from numawise.model.pod import Pod
from numawise.placement.fit import bind, fit
from numawise.planning.defrag.goals import whole_zones
from numawise.planning.defrag.steps import Step, Steps, carried_out


class Order(Struct, frozen=True):
    """Where a plan puts an unbound pod."""

    plan: str
    step: int
    node: str
    """Empty for a further member of a planned gang, which waits for the planned ones."""
    is_due: bool

    @property
    def message(self) -> str:
        if not self.node:
            return f"the plan {self.plan} binds other members of its gang first"
        return f"the plan {self.plan} binds the pod to {self.node}, as its step {self.step}"


class Agenda(Struct, frozen=True, cache_hash=True):
    """The rest of a plan on one node. Other pods must not change how that turns out."""

    plan: str
    priority: int
    steps: Steps | None
    """None if one of its pods is not known, as after a restart. All room is then held."""
    frees_numa: bool


class Holding(Struct, frozen=True):
    orders: dict[str | Key, Order]
    """By the key of a pod, or of a gang for its other members."""
    agendas: dict[str, Agenda]


def holding(
    name: str, plan: DefragPlan, pods: Sequence[Pod | None], stand_ins: Mapping[str, Pod]
) -> Holding:
    """`pods` has each step's pod. `stand_ins` has the like of each replacement, by evicted UID."""
    waiting = plan.waiting
    orders: dict[str | Key, Order] = {}
    rest: dict[str, list[Step | None]] = {node: [] for node in plan.nodes if not waiting}
    ahead: set[Key | None] = set()  # the gang of each step that is not over, or None
    for number, (step, pod) in enumerate(zip(plan.steps, pods, strict=True), 1):
        is_replacement = not (step.evicts or step.uid in waiting)
        if number <= plan.done or not (pod or is_replacement):
            continue
        gang = gang_key(pod) if pod and step.uid in waiting else None
        if pod and pod.node_name and not step.evicts:
            if pod.initializing:  # the plan counts on what its init containers give back
                ahead.add(gang)
            continue
        if pod and not step.evicts:
            orders[pod.key] = Order(name, number, step.node, ahead <= {gang} - {None})
        if gang:
            orders[gang] = Order(name, len(plan.steps) + 1, "", False)
        like = pod or stand_ins.get(step.uid)
        rest.setdefault(step.node, []).append(Step(like, step.node, step.evicts) if like else None)
        ahead.add(gang)
    agendas = {
        node: Agenda(
            name, plan.priority, tuple(filter(None, steps)) if all(steps) else None, not waiting
        )
        for node, steps in rest.items()
    }
    return Holding(orders, agendas)


def spoils(agenda: Agenda, view: NodeView, pod: Pod) -> bool:
    """Tell whether the agenda might end otherwise, if this pod were bound to the node first."""
    if (planned := _outcome(agenda, view)) is None or not (found := fit(view, pod)).fits:
        return True
    return planned != _outcome(agenda, bind(view, pod, found, started=False))


def _outcome(agenda: Agenda, view: NodeView) -> Hashable:
    """Return where each pod lands and what is left whole, or None if that is not certain."""
    if agenda.steps is None:
        return None
    here, landings = {pod.key: pod for pod in view.pods}, []
    for step in agenda.steps:
        # A step may be over in the ledger before the watch says so.
        if (step.pod.key in here) == step.evicts:
            after, found = carried_out(view, step)
            if after is None:
                return None
            view = after
            here.pop(step.pod.key, None)
            landings.append(found and found.numa)
    return tuple(landings), agenda.frees_numa and whole_zones(view)
