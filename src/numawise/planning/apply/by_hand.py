"""The cordons and waits that make a plan work under a scheduler that does not know it."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from numawise.cluster.gangs import Gang, Key
from numawise.cluster.view import NodeView
from numawise.model.errors import first_few
from numawise.model.pod import Pod
from numawise.placement.constraints import tolerates_cordon, unmet_constraint
from numawise.placement.fit import fit
from numawise.planning.defrag.steps import Steps, carried_out, moved, recreated
from numawise.planning.holds import hold_on
from numawise.planning.ranking import waiting


class Cordon(Struct, frozen=True):
    nodes: tuple[str, ...]
    lift: bool = False


class Evict(Struct, frozen=True):
    """Evict the pod, and wait until it has gone."""

    pod: Pod


class Bind(Struct, frozen=True):
    """Bind a waiting pod without a scheduler, to a node that stays cordoned."""

    pod: Pod
    node: str


class Await(Struct, frozen=True):
    pod: Pod
    node: str
    alike: int = 0
    """For a pod whose name is not known, how many with its labels must then run on the node."""


Action = Cordon | Evict | Bind | Await


class ByHand(Struct, frozen=True):
    actions: tuple[Action, ...] = ()
    cordoned: tuple[str, ...] = ()
    """The nodes to uncordon at the end, however far the actions got."""
    caveats: tuple[str, ...] = ()


def by_hand(
    views: Sequence[NodeView],
    steps: Steps,
    pods: Sequence[Pod],
    gangs: Sequence[Gang],
    scheduler: str,
) -> ByHand:
    """`pods` are the cluster's, `gangs` the waiting pods', and `scheduler` the one that aligns."""
    if not (movers := {pod.key for pod in moved(steps)}):
        return ByHand()
    if held := [step.pod.full_name for step in steps if hold_on(step.pod)]:
        why = f"{first_few(held)} would still wait after the evictions"
        return ByHand(caveats=(f"No commands are given, as {why}.",))
    now = {view.node.name: view for view in views}
    planned = {step.pod.key: recreated(step.pod) for step in steps}
    cordoned = _to_cordon(views, steps, scheduler)
    together = {pod.key: gang.key for gang in gangs if not gang.is_open for pod in gang.waiting}
    last = {together[s.pod.key]: n for n, s in enumerate(steps, 1) if s.pod.key in together}
    put_off: dict[Key, dict[int, Await]] = {key: {} for key in last}
    pending = {pod.key: pod for pod in waiting(pods) if pod.key not in planned}
    pending |= {key: pod for key, pod in planned.items() if key not in movers}
    actions: list[Action] = [Cordon(cordoned)] if cordoned else []
    caveats = list(_caveats(list(planned.values()), movers, {pod.key for pod in pods}))
    for number, step in enumerate(steps, 1):
        pod, node, view = planned[step.pod.key], step.node, now[step.node]
        after, _ = carried_out(view, step)
        assert after
        now[node] = after
        if step.evicts:
            pending[pod.key] = pod
            actions.append(Evict(step.pod))
            continue
        del pending[pod.key]
        is_named = pod.key not in movers and bool(pod.uid)
        alike = 0 if is_named else sum(_is_alike(one, pod) for one in after.pods)
        twins = set() if is_named else _twins(after, pod, steps[number:], movers, scheduler)
        others = (one for one in pending.values() if one.key not in twins)
        rivals = [one.full_name for one in others if _may_take(view, one, scheduler)]
        # Only a scheduler allocates claims and provisions volumes.
        is_plain = not (pod.claims or pod.constraints.has_unevaluated_rules)
        gang = together.get(pod.key)
        waits: dict[int, Await] = {}
        if (rivals or gang) and is_named and is_plain:
            actions += Bind(pod, node), Await(pod, node)
        elif gang:
            put_off[gang][number] = Await(pod, node, alike)
        else:
            waits = {number: Await(pod, node, alike)}
            if rivals:
                caveats.append(
                    f"Cordons cannot force step {number}: once {node} is open, a scheduler may"
                    f" put {first_few(rivals)} there before {pod.full_name}."
                )
        # No member is bound until the nodes of all are open.
        if gang and number == last[gang] and (waits := put_off[gang]):
            which = f"step{'s' * (len(waits) > 1)} {first_few(list(map(str, waits)), 8)}"
            caveats.append(f"Cordons cannot force {which}: a gang is bound only together.")
        opened = tuple(dict.fromkeys(w.node for w in waits.values() if w.node in cordoned))
        actions += [Cordon(opened, lift=True)] * bool(opened)
        actions += waits.values()
        actions += [Cordon(opened)] * bool(opened and number < len(steps))
    return ByHand(tuple(actions), cordoned, tuple(caveats))


def _to_cordon(views: Sequence[NodeView], steps: Steps, scheduler: str) -> tuple[str, ...]:
    """Return the plan's nodes and all that would take one of its pods, if they are open."""
    kinds = {(s.pod.likeness, s.pod.scheduler_name): s.pod for s in steps}
    pods, own = list(map(recreated, kinds.values())), {step.node for step in steps}
    return tuple(
        view.node.name
        for view in views
        if not view.node.cordoned
        if view.node.name in own or any(_may_take(view, pod, scheduler) for pod in pods)
    )


def _may_take(view: NodeView, pod: Pod, scheduler: str) -> bool:
    """Tell whether the pod's scheduler might put it here. Any but ours goes by totals."""
    if pod.scheduler_name == scheduler:
        return fit(view, pod).fits
    return view.has_totals_for(pod.shape) and not unmet_constraint(view.node, pod.constraints)


def _twins(view: NodeView, pod: Pod, rest: Steps, movers: set[str], scheduler: str) -> set[str]:
    """Return the plan's pods that may stand in for this one, which was just bound to the node.

    There are none if the node could take more of them than the next steps send there.
    """
    own = (step.pod for step in rest if not step.evicts)
    unnamed = (one for one in own if one.key in movers or not one.uid)
    keys = {one.key for one in unnamed if one.likeness == pod.likeness and _is_alike(one, pod)}
    left = set(keys)
    for step in rest:
        if step.evicts or step.pod.key not in keys or step.node != view.node.name:
            break
        view = carried_out(view, step)[0] or view
        left.remove(step.pod.key)
    return set() if left and _may_take(view, pod, scheduler) else keys


def _is_alike(pod: Pod, like: Pod) -> bool:
    """A terminating pod does not count, or the wait would never end once it has gone."""
    is_near = pod.namespace == like.namespace and not pod.terminating
    return is_near and set(like.labels) <= set(pod.labels)


def _caveats(pods: Sequence[Pod], movers: set[str], existing: set[str]) -> Iterator[str]:
    if names := [pod.full_name for pod in pods if tolerates_cordon(pod.constraints)]:
        yield f"Cordons cannot steer {first_few(names)}, because of a toleration."
    if names := [pod.full_name for pod in pods if pod.key not in movers | existing]:
        yield f"Create {first_few(names)} after the first command, and not before."
