"""Whether our scheduler can carry a plan out, and whether the rest of one still holds."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from msgspec.structs import replace

from numawise.cluster.dra.lookups import looked_up
from numawise.cluster.gangs import Gang
from numawise.cluster.view import NodeView, node_views
from numawise.model.cluster import Cluster
from numawise.model.idset import IdSet
from numawise.model.plan import DefragPlan
from numawise.model.pod import DEFAULT_SCHEDULER, Pod
from numawise.planning.apply.progress import pods_of
from numawise.planning.defrag.goals import whole_zones
from numawise.planning.defrag.rules import Rules
from numawise.planning.defrag.steps import Step, Steps, carried_out, moved, replayed
from numawise.planning.holds import hold_on


def obstacle(steps: Steps, scheduler: str) -> str:
    """Say why a pod of the plan would not follow it, or return ""."""
    for step in steps:
        pod = step.pod
        if pod.scheduler_name != scheduler:
            other = pod.scheduler_name or DEFAULT_SCHEDULER
            return f"{pod.full_name} uses the scheduler {other}, and only {scheduler} keeps room"
        if hold := hold_on(pod):
            return f"{pod.full_name} would wait in any case, as {hold.message}"
    return ""


def with_gangs_whole(
    views: Sequence[NodeView], steps: Steps, gangs: Collection[Gang]
) -> Steps | None:
    """Order the steps so that each gang's bindings are adjacent, or return None if none works."""
    by_name = {view.node.name: view for view in views}
    for gang in (gang for gang in gangs if not gang.is_open):
        keys = {pod.key for pod in gang.waiting}
        if not (places := [n for n, step in enumerate(steps) if step.pod.key in keys]):
            continue
        head, span, tail = steps[: places[0]], steps[places[0] : places[-1] + 1], places[-1] + 1
        members = [step for step in span if step.pod.key in keys]
        others = [step for step in span if step.pod.key not in keys]
        for first in (others, _independent(span, keys), [s for s in others if s.evicts]):
            order = (*head, *first, *members, *(s for s in others if s not in first), *steps[tail:])
            if replayed(by_name, order) is not None:
                steps = order
                break
        else:
            return None
    return steps


def _independent(steps: Steps, members: Collection[str]) -> list[Step]:
    """Return the evictions, and the bindings that follow no member's on their node."""
    begun: set[str] = set()
    found = []
    for step in steps:
        if step.pod.key in members:
            begun.add(step.node)
        elif step.evicts or step.node not in begun:
            found.append(step)
    return found


def what_changed(
    cluster: Cluster, rules: Rules, plan: DefragPlan, steps: Steps, freed: Mapping[str, IdSet]
) -> str:
    """Say why the rest of the plan does not hold in this cluster, or return "" if it does.

    `steps` are the plan's as they were found. `freed` has the NUMA nodes that it must leave whole.
    """
    views = {view.node.name: view for view in node_views(cluster)}
    if lost := plan.nodes - views.keys():
        return f"the node {min(lost)} has gone"
    rest: dict[int, Step] = {}
    leaving: dict[str, Pod] = {}
    for index, pod in list(enumerate(pods_of(plan, cluster.pods)))[plan.done :]:
        step, own = steps[index], plan.steps[index].replacement
        is_to_go = bool(own and own.after is None)
        if why := _lost(step, pod, rules if is_to_go else None, step.pod.uid in plan.waiting):
            return why
        if step.evicts and pod and not pod.finished:
            rest[index] = Step(pod, step.node, evicts=True)
            leaving |= {pod.uid: pod} if is_to_go else {}
        elif like := leaving.get(step.pod.uid):  # other pods' rules may select it by now
            rest[index] = Step(replace(step.pod, constraints=like.constraints), step.node)
        elif not (step.evicts or (pod and pod.node_name)):
            rest[index] = Step(_with_claims(cluster, pod), step.node) if pod else step
    if len(leaving) == len(moved(steps)) and _fit_unaided(views, plan, rest.values()):
        return "no move is needed any more"
    if not rules.allow(leaving.values()):
        return "a disruption budget or a gang no longer allows all the moves that are left"
    if (final := replayed(views, tuple(rest.values()))) is None:
        return _first_refusal(views, rest)
    for node, zones in freed.items():
        if not zones <= whole_zones(final.get(node) or views[node]):
            return f"NUMA {zones} of {node} would no longer be left whole"
    return ""


def _fit_unaided(views: Mapping[str, NodeView], plan: DefragPlan, rest: Iterable[Step]) -> bool:
    """Tell whether all the pods to let in are bound, or fit on their nodes as these are."""
    waiting = plan.waiting
    own = tuple(step for step in rest if step.pod.uid in waiting)
    return bool(waiting) and replayed(views, own) is not None


def _lost(step: Step, pod: Pod | None, rules: Rules | None, is_waiting: bool) -> str:
    """Say why the step's pod is no longer fit for it. `rules` come with one yet to be evicted."""
    name, is_over = step.pod.full_name, pod is None or pod.is_over
    if rules and is_over:
        return f"{name} has ended by itself"
    if rules and pod and (why := rules.why_fixed(pod)):
        return f"{name} may no longer move: {why}"
    if pod and pod.node_name not in ("", step.node):
        return f"{pod.full_name} was bound to {pod.node_name}, not to {step.node}"
    return f"{name} no longer waits" * (is_waiting and is_over and not (pod and pod.node_name))


def _with_claims(cluster: Cluster, pod: Pod) -> Pod:
    (found,), _ = looked_up(cluster, [pod])
    return found


def _first_refusal(views: Mapping[str, NodeView], rest: Mapping[int, Step]) -> str:
    before: dict[str, NodeView] = {}
    steps: Steps = ()
    for index, step in rest.items():
        if (after := replayed(views, steps := (*steps, step))) is None:
            _, found = carried_out(before.get(step.node) or views[step.node], step)
            why = found.message if found and not found.fits else "pod affinity or spread bars it"
            return f"step {index + 1} no longer fits on {step.node}: {why}"
        before = after
    raise AssertionError("the steps were refused together")
