"""Which pod each step of a stored plan is about. The scheduler and `--apply` both go by this."""

from collections.abc import Collection, Iterable, Iterator

from msgspec.structs import replace

from numawise.model.plan import Cutoff, DefragPlan, PlanStep, Replacement
from numawise.model.pod import Pod
from numawise.planning.defrag.steps import Steps


def plan_of(steps: Steps, seconds: int) -> DefragPlan:
    def replacement(pod: Pod) -> Replacement:
        return Replacement(pod.controller_uid, pod.shape.requests, pod.controller == "StatefulSet")

    stored = (
        PlanStep(step.node, pod.namespace, pod.name, pod.uid, replacement(pod) if evicts else None)
        for step in steps
        for pod, evicts in [(step.pod, step.evicts)]
    )
    return DefragPlan(tuple(stored), max(step.pod.priority for step in steps), seconds)


def about_to_evict(plan: DefragPlan, index: int, pods: Iterable[Pod]) -> DefragPlan:
    """Return the plan with the cutoff of this eviction: no pod that exists now can replace it."""
    step = plan.steps[index]
    assert step.replacement
    own = [pod for pod in pods if _is_sibling(pod, step)]
    created = max((pod.created for pod in own), default="")
    after = Cutoff(created, tuple(sorted(pod.uid for pod in own if pod.created == created)))
    step = replace(step, replacement=replace(step.replacement, after=after))
    return replace(plan, steps=(*plan.steps[:index], step, *plan.steps[index + 1 :]))


def pods_of(plan: DefragPlan, pods: Collection[Pod]) -> list[Pod | None]:
    """Return each step's pod: None for one that has gone, or a replacement yet to be made."""
    by_uid = {pod.uid: pod for pod in pods}
    evictions = {step.uid: step for step in plan.steps if step.evicts}
    nodes = {s.uid: s.node for s in plan.steps if s.uid in evictions and not s.evicts}
    found: dict[str, Pod] = {}
    taken = {step.uid for step in plan.steps}

    def take(uid: str, node: str | None) -> None:
        """Take the oldest candidate on this node: "" for an unbound one, None for any."""
        for pod in () if uid in found else _candidates(evictions[uid], pods):
            if pod.uid not in taken and node in (None, pod.node_name):
                found[uid] = pod
                taken.add(pod.uid)
                return

    # Those that are in place go first, so that a later pod cannot undo a step.
    for uid, node in nodes.items():
        take(uid, node)
    for where in ("", None):
        for uid in evictions:
            take(uid, where)
    return [
        found.get(step.uid) if step.uid in evictions and not step.evicts else by_uid.get(step.uid)
        for step in plan.steps
    ]


def _candidates(step: PlanStep, pods: Iterable[Pod]) -> Iterator[Pod]:
    wanted = step.replacement
    if wanted is None or (after := wanted.after) is None:
        return
    siblings = (pod for pod in pods if _is_sibling(pod, step))
    for pod in sorted(siblings, key=lambda pod: (pod.created, pod.name)):
        if (
            pod.created >= after.created
            and pod.uid not in after.uids
            and pod.shape.requests == wanted.requests
            and (pod.name == step.name or not wanted.keeps_name)
            and (pod.node_name or not pod.is_over)
        ):
            yield pod


def _is_sibling(pod: Pod, step: PlanStep) -> bool:
    own = step.replacement and step.replacement.controller_uid
    return bool(own) and (pod.namespace, pod.controller_uid) == (step.namespace, own)
